"""The decisions of a pool, with no I/O, clock or randomness. Each folder is one subject."""
