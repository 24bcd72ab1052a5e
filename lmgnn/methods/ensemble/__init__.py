"""The baselines, and the ensemble (the blend) that combines them with a model."""
