"""Encoders and GNN backbones: plain modules that know nothing of Ray."""
