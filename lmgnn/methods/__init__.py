"""Ways to tune the encoder, the final blend, and training under distribution shift."""
