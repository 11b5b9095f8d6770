"""A pool whose log is a recorded one. The release runs this too, to record its answers."""

import asyncio
from contextlib import contextmanager

import nats

from tests.support.pool import Bus, LocalPool


@contextmanager
def pool_of(commits, folder):
    """It has a bus and a projector. A controller would add to the log, so whoever wants one starts it."""
    with LocalPool(folder) as pool, Bus(folder) as bus:
        asyncio.run(_store(bus.controller.log, commits))
        pool.start("serve", "projector")
        yield pool


async def _store(login, commits):
    client = await nats.connect(
        list(login.servers), user=login.user, password=login.password, inbox_prefix=login.inbox_prefix
    )
    try:
        for commit in commits:
            await client.jetstream(timeout=30).publish("jobtrail.log", commit)
    finally:
        await client.close()
