# Whether a graph has a house, which in training comes with a star nine times in ten: StableGNN. A minute on a CPU.
data: {name: house-star, bias: 0.9}
gnn: {name: gcn, layers: 3, hidden: 32, dropout: 0, batch_size: 128, lr: 3e-3, epochs: 30, patience: null}
debias: {name: stablegnn, steps: 20}
