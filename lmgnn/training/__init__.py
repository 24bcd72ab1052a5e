"""What a worker needs to train: its models, the one training loop, and the loading of batches."""
