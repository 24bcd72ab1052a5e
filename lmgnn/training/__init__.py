"""Training on a worker: its models, the training loop, and batch loading."""
