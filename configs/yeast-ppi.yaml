# 5,115 yeast proteins with 156 GO labels: ESM2-8M and GAT with LD. Minutes on a CPU.
data:
  nodes: data/yeast_ppi/nodes.csv.gz
  edges: data/yeast_ppi/edges.csv.gz
  label: labels
  label_separator: " "
  edge_features: [activation, binding, catalysis, expression, inhibition, ptmod, reaction]
encoder: {name: facebook/esm2_t6_8M_UR50D, max_length: 130, dropout: 0}
pseudo_labels: {temperature: 1}
ld: {alpha: 0.2}
gnn: {name: gat, norm: batch, label_hops: [1, 2], whole_graph: true, lr: 0.005, patience: 15}
