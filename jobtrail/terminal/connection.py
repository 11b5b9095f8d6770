"""A subcommand's connection to the pool."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

from jobtrail.client.link import TIMEOUT_S, Link
from jobtrail.client.moments import is_time_of_day, past_moment
from jobtrail.events.ids import Position
from jobtrail.events.profile import find_profile
from jobtrail.terminal import output
from jobtrail.terminal.exit_codes import INTERRUPTED

T = TypeVar("T")


def with_pool(work: Callable[[Link], Awaitable[T]], at: str | None = None) -> T:
    async def connect_and_work() -> T:
        async with Link(find_profile(), TIMEOUT_S).opened() as link:
            moment = await past_moment(link, at)
            if at and isinstance(moment, Position) and is_time_of_day(at):
                output.note(f"this is as of the event at position {at}; for that time of day, write {at}:00")
            return await work(link.as_of(moment))

    # asyncio would put Ctrl-C off until the next await, which a long listing or a full pipe may never reach.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    return asyncio.run(connect_and_work())
