"""Plain torch modules: encoders, GNNs and heads. None of them uses Ray."""
