# A generated graph with the nodes and edges of ogbn-papers100M, and numbers in place of texts. For CPUs too.
data:
  name: synthetic
  node_features: features
  predict_for: labelled
  synthetic: {nodes: 111059956, edges: 1615685872, classes: 15, node_features: 16, homophily: 0.2, signal: 0.15,
              train: 0.0109, valid: 0.0011, test: 0.0019}
encoder: {name: none}
gnn: {name: sign, hops: 3, label_hops: [], epochs: 10, batch_size: 4096}
blend: false
workers: 1
