"""Embedding, propagation and forward passes, shared out among the workers."""
