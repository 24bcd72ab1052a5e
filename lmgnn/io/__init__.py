"""Paths, files and arrays: atomic writes, locks, digests, the cache, downloads and sharded arrays."""
