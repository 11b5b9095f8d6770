"""Keeps Python's collector of cycles from pausing the commit loop.

A collection takes time by the number of objects that it looks at, and the state and its compiled expressions can be
millions. They have no cycles. So the young generations are kept small, and the old one is collected only when a leader
steps down.
"""

import gc

_LONG_ROUND_S = 0.005  # less than any slice of a round, so that every round of paused work counts


def tune() -> None:
    gc.set_threshold(10_000, 2, 1_000_000)


def after_round(took_s: float) -> None:
    """Collects the young generations after a long round.

    Python counts the objects made less those freed, so it misses a round that replaces a great many.
    """
    if took_s > _LONG_ROUND_S:
        gc.collect(1)
