"""DAGs: which step may begin, what a failure leads to, and when the whole has ended."""
