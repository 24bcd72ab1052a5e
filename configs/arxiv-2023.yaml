# 33,868 arXiv titles and their citations: MiniLM and GraphSAGE with LD. Minutes on a CPU.
data: {nodes: data/arxiv_2023/nodes.csv.gz, edges: data/arxiv_2023/edges.csv.gz, split: random_split}
workers: 2
