# A generated graph of ogbn-products' size: tiny BERT and GAMLP with LD. For scaling runs, on CPUs too.
data:
  name: synthetic
  synthetic: {nodes: 2449029, edges: 61859140, classes: 47, homophily: 0.2, signal: 0.15, train: 0.08, valid: 0.016}
encoder:
  {name: google/bert_uncased_L-2_H-128_A-2, max_length: 16, top_layers: all,
   unlabelled_ratio: 1, batch_size: 512, micro_batch_size: 256, lr: 5e-4}
rounds: 1
gnn: {name: gamlp, hops: 3, hidden: 256, epochs: 10, batch_size: 4096}
workers: 2
