"""Published and generated datasets."""
