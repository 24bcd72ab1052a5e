"""What a worker does: the training loop, the two phases and inference."""
