"""GNNs that compute an output for each node."""
