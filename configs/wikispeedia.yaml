# 4,597 Wikipedia articles whose links mislead: MiniLM and SIGN with LD. A minute or two on a CPU.
data: {nodes: data/wikispeedia/nodes.csv.gz, edges: data/wikispeedia/edges.csv.gz, unlabelled: -1}
