# Whether a graph has a house, which in training comes with a star nine times in ten: StableGNN. Seconds on a CPU.
data: {name: house-star, bias: 0.9}
gnn: {name: gcn, layers: 4, hidden: 32, pooling: max, dropout: 0, batch_size: 128, lr: 3e-3, epochs: 30, patience: null}
debias: {name: stablegnn, estimator: published, steps: 20}
