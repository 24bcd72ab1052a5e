"""Training, validation and test splits, and the nodes and edges that each may see."""
