# Cora with titles and abstracts: MiniLM and SIGN with LD. A minute on a CPU.
data: {nodes: data/cora_text/nodes.csv.gz, edges: data/cora_text/edges.csv.gz}
