"""Checks a pool against its own log: the hash chain, the lifecycle, and the caches that were folded from it."""
