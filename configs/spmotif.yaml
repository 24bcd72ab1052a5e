# Which motif a graph has, where its base and its features mislead in training: CIGA. A minute on a CPU.
data: {name: spmotif-mixed, bias: 0.9}
gnn: {name: gcn, layers: 3, hidden: 32, pooling: max, dropout: 0, batch_size: 32, lr: 0.01, epochs: 20, patience: null}
debias: {name: ciga, ratio: 0.8, alpha: 32, beta: 2}
