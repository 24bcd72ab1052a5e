"""Labels on edges, and link prediction."""
