# The solubility of 1,128 molecules, split by scaffold. A minute on a CPU.
data: {name: ogbg-molesol}
gnn: {name: sage, hidden: 128, dropout: 0.1, batch_size: 32}
