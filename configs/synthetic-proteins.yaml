# A generated graph of ogbn-proteins' size: one GAT epoch on tiny BERT's embeddings. For scaling runs, on CPUs too.
data:
  name: synthetic
  synthetic: {nodes: 132534, edges: 39561252, classes: 8, labels: 112, edge_features: 8, train: 0.65, valid: 0.16}
  edge_features: [features]
encoder: {name: google/bert_uncased_L-2_H-128_A-2, max_length: 16}
gnn: {name: gat, layers: 3, heads: 4, hidden: 128, fanout: 16, eval_fanout: 16, batch_size: 8662, epochs: 1}
method: frozen
workers: 2
