# Whether each of TU's 1,113 PROTEINS is an enzyme: GraphSAGE with DiffPool. A minute on a CPU.
data: {name: tu/PROTEINS, split_shares: [0.1, 0.1]}
gnn: {name: sage, layers: 3, hidden: 64, pooling: diffpool, epochs: 60, patience: 20}
