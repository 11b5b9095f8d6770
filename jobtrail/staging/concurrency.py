"""Work on many items, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from jobtrail.events.transport.cancelling import cancel_and_wait

T = TypeVar("T")

AT_ONCE = 4  # enough to keep a disk, a hash and the bus busy together


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    """The first error ends the rest, and is raised as it is."""
    remaining = iter(items)

    async def take_turns() -> None:
        for item in remaining:
            await work(item)

    tasks = [asyncio.create_task(take_turns()) for _ in range(AT_ONCE)]
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel_and_wait(tasks)
        await asyncio.gather(*tasks, return_exceptions=True)
