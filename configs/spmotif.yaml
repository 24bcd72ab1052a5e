# Which motif a graph has, where its base and its features mislead in training: CIGA. Minutes on a CPU.
data: {name: spmotif-mixed, bias: 0.9}
gnn: {name: gcn, layers: 3, hidden: 32, dropout: 0, batch_size: 128, lr: 3e-3, epochs: 20, patience: null}
debias: {name: ciga, ratio: 0.25, alpha: 4, beta: 2}
