# TU's NCI1, trained on its small molecules and tested on its largest: CIGA on a GCN. Seconds on a CPU.
data: {name: tu/NCI1, split_by: size}
gnn: {name: gcn, layers: 3, hidden: 32, dropout: 0.3, lr: 3e-3, epochs: 30, patience: null}
debias: {name: ciga, ratio: 0.6}
metric: mcc
