"""Sparse structure: CSR graphs, neighbour sampling and propagation."""
