"""Long work on the event loop, in slices between which other queries go on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from time import perf_counter

SLICE_S = 0.002

_NEXT_TURN = partial(asyncio.sleep, 0)

give_way: ContextVar[Callable[[], Awaitable[None]]] = ContextVar("give_way", default=_NEXT_TURN)
"""What the current task does between two slices."""


class Pace:
    """The clock of one long loop, which awaits `step` for each item."""

    def __init__(self) -> None:
        self._slice_ends_s = perf_counter() + SLICE_S

    async def step(self) -> None:
        if perf_counter() > self._slice_ends_s:
            await give_way.get()()
            self._slice_ends_s = perf_counter() + SLICE_S
