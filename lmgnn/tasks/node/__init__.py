"""Labels on nodes."""
