"""Pages of jobs, of which the projector makes the next while the reader works on one."""

import asyncio
import time
from collections.abc import AsyncIterator

from msgspec.structs import replace

from jobtrail.client.link import Link
from jobtrail.events.queries import JobsPage, JobsQuery

_TURNS_TO_SEND = 3  # of the event loop, until nats-py has written a request. The reader may give it none
_STALE_S = 1.0


async def job_pages(link: Link, query: JobsQuery) -> AsyncIterator[JobsPage]:
    """As `link.pages`, but a page may not show what its reader did about the one before."""
    page = await link.ask(query, JobsPage)
    while page.next is not None:
        query = replace(query, selector=page.selector, after=page.next)
        ahead = asyncio.create_task(link.ask(query, JobsPage))
        try:
            for _ in range(_TURNS_TO_SEND):
                await asyncio.sleep(0)
            given_s = time.monotonic()
            yield page
            if time.monotonic() - given_s < _STALE_S:
                page = await ahead
                continue
        finally:
            ahead.cancel()
        page = await link.ask(query, JobsPage)  # behind a pager, the first request may have run out of time
    yield page
