"""The baselines, and the blend of a model with them."""
