"""The GNNs that give each node an output."""
