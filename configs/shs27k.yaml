# Seven kinds of interaction between 1,690 human proteins: ESM2-8M and GraphSAGE. Minutes on a CPU.
task: edge
data:
  nodes: data/shs27k/nodes.csv.gz
  edges: data/shs27k/edges.csv.gz
  label: [activation, binding, catalysis, expression, inhibition, ptmod, reaction]
encoder: {name: facebook/esm2_t6_8M_UR50D, max_length: 512}
gnn: {symmetric: true, norm: batch, whole_graph: true, dropout: 0.2, input_dropout: 0, epochs: 150, patience: 30}
metric: micro_f1
