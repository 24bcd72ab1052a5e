"""GNNs for graph-level prediction."""
