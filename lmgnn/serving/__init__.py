"""Inference with a saved run on new input, in Python and over HTTP."""
