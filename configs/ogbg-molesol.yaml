# The solubility of 1,128 molecules, split by scaffold. A minute on a CPU.
data: {name: ogbg-molesol}
gnn: {pooling: sum}
