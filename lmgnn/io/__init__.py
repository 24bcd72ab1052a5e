"""Paths, files and arrays: whole writes, locks, digests, the cache, downloads and sharded arrays."""
