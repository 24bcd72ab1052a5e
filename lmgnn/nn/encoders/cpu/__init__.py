"""Kernels that run an encoder on a CPU: attention without padding, and fused layers for inference."""
