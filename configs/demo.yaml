# MiniLM and GraphSAGE with LD, on a graph of the Python standard library. Needs no data.
data: {name: stdlib}
encoder: {name: sentence-transformers/all-MiniLM-L6-v2, max_length: 64, epochs: 3, lr: 3e-4}
gnn: {name: sage}
method: ld
pseudo_labels: {weight: 0.2}
workers: 2
