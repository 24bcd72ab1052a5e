# Which papers of Cora cite each other: MiniLM and GraphSAGE. A minute on a CPU.
task: link
data: {nodes: data/cora_text/nodes.csv.gz, edges: data/cora_text/edges.csv.gz}
gnn: {head: mlp}
