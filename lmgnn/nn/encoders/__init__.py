"""Pretrained transformers: loading, tokenising, pooling and the choice of tuned weights."""
