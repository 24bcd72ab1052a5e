# The solubility of 1,128 molecules, split by scaffold. Seconds on a CPU.
data: {name: ogbg-molesol}
gnn: {name: gcn, hidden: 64, dropout: 0, batch_size: 32}
