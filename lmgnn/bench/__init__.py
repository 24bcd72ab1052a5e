"""Benchmarks of the real code path."""
