# Whether 1,513 molecules inhibit BACE-1, split by scaffold. A minute on a CPU.
data: {name: ogbg-molbace}
gnn: {hidden: 64}
