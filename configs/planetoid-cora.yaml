# Planetoid's Cora with its 140 training labels: a plain GCN. Seconds on a CPU.
data: {name: cora}
gnn: {name: gcn, hidden: 64, norm: none, input_dropout: 0.5, optimizer: adam, lr: 0.01, weight_decay: 5e-4,
      fanout: 200, eval_fanout: 200, epochs: 200, patience: 100}
blend: false
