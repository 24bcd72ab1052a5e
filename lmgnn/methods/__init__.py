"""Methods for tuning the encoder, the final ensemble, and training under distribution shift."""
