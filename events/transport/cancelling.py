"""Ends plain tasks that make requests on the bus."""

import asyncio
from collections.abc import Collection
from typing import Any


async def cancel_and_wait(tasks: "Collection[asyncio.Future[Any]]", again_s: float = 1.0) -> None:
    """Cancels them until they have ended. `again_s` is the time that each gets to tidy up.

    Once is not enough: a connect or a flush of nats-py's swallows a cancellation that comes together with its end.
    """
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=again_s)
