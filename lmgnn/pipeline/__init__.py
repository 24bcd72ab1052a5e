"""The driver of a run, and its stages."""
