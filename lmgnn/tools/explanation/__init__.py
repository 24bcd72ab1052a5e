"""`lmgnn explain`: the edges behind a prediction."""
