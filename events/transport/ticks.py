"""Periodic work on common ticks. Waking costs an idle process more than such work does, so it wakes once for all."""

import asyncio
import time

_EARLY_S = 0.05  # a timer may fire too soon, on Windows by 16 ms


def until_tick_s(period_s: float) -> float:
    """How long it is until the monotonic clock is at the next multiple of the period."""
    return period_s + _EARLY_S - (time.monotonic() + _EARLY_S) % period_s


async def next_tick(period_s: float) -> None:
    await asyncio.sleep(until_tick_s(period_s))
