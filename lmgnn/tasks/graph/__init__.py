"""Labels on whole graphs."""
