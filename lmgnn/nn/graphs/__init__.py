"""The GNNs that give each whole graph an output."""
