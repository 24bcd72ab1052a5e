# 4,597 Wikipedia articles whose links mislead: MiniLM and GraphSAGE with LD. Minutes on a CPU.
data: {nodes: data/wikispeedia/nodes.csv.gz, edges: data/wikispeedia/edges.csv.gz, unlabelled: -1}
workers: 2
