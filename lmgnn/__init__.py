"""Train a pretrained encoder together with a GNN on large graphs."""
