"""Edge classification and regression, and link prediction."""
