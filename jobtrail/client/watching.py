"""Being told by the projector that jobs have changed, in place of asking again and again."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from math import inf

from nats.aio.msg import Msg

from jobtrail.client.link import Link
from jobtrail.events import limits, subjects
from jobtrail.events.errors import Refused
from jobtrail.events.queries import Watching, WatchQuery
from jobtrail.events.selector import Selector

RENEWAL_S = limits.WATCH_S / 3
"""Also the longest delay after a word was lost, or the projector has restarted."""
POLL_S = 0.5
"""Between looks, while the projector keeps no watch for us."""


class Watch:
    """Paces a loop that looks at jobs and then awaits `news`. No change between the two is missed."""

    def __init__(self, link: Link, *, progress: bool = False) -> None:
        self._link, self._progress = link, progress
        self._name = os.urandom(12).hex()
        self._is_told = asyncio.Event()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["Watch"]:
        async with self._link.listening(subjects.watch(self._link.profile.user, self._name), self._on_word):
            yield self

    async def news(self, selector: Selector, patience_s: float = inf) -> None:
        """Returns once the jobs may all be settled, or the time is up; with `progress`, once any may have changed.

        The selector has no `where`, and is the same each time.
        """
        clock = asyncio.get_running_loop().time
        until_s = clock() + patience_s
        while True:
            try:
                answer = await self._link.ask(WatchQuery(self._name, selector, self._progress), Watching)
            except Refused:  # it is an older one, or has no room. Any other cause will meet the next look too
                await asyncio.sleep(min(POLL_S, until_s - clock()))
                return
            if not (answer.is_new if self._progress else answer.job is None):
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(RENEWAL_S, until_s - clock())):
                        await self._is_told.wait()
                if answer.job and not self._is_told.is_set() and clock() < until_s:
                    continue
            self._is_told.clear()
            return

    async def _on_word(self, _: Msg) -> None:
        self._is_told.set()
