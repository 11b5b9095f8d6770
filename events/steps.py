"""Work that can be paused, so that one user's large request does not hold up everybody.

Such work is a generator. Wherever it yields, whoever drives it may do other things first, so the state that it reads
may have changed when it goes on. It yields roughly how much it has done since the last time, in the steps by which
ClassAds are metered: some 5,000 make a millisecond.
"""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

Steps = Generator[int, None, T]

WORK_PER_RUN = 25
"""To look at one run of alike jobs."""


def finished(steps: Steps[T]) -> T:
    """The result, with no pause."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


def unpaused_for(work: int, steps: Steps[T]) -> Steps[T]:
    """The same steps, of which none pauses until this much work is done."""
    try:
        while work > 0:
            work -= next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
    return (yield from steps)
