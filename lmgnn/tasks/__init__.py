"""What is predicted: losses, predictions and metrics."""
