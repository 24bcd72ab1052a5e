# 33,868 arXiv titles and their citations: MiniLM and SIGN with LD. A few minutes on a CPU.
data: {nodes: data/arxiv_2023/nodes.csv.gz, edges: data/arxiv_2023/edges.csv.gz, split: random_split}
