"""Embedding, propagation and forward passes, distributed over the workers."""
