"""Events into rows.

The tables fall into two parts that never read each other, so two processes can build one each. Nothing is kept between
batches, so memory is bounded and a crash leaves nothing to repair.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import NamedTuple

from jobtrail.events.catalog import ClockSet
from jobtrail.events.commit import Chain, Entry, Tip
from jobtrail.events.log import Log
from jobtrail.projections.sqlite import checkpoint, damage, history_rows, queue_rows
from jobtrail.projections.sqlite.database import Database, Rows

EVENTS_PER_TRANSACTION = 10_000

_BRIEF = 500  # more events are folded in a thread, as a query would wait for the fold at each of its many steps


class Part(NamedTuple):
    prepare: Callable[[Database, list[Entry]], Awaitable[Callable[[], Rows]]]
    """Reads what it needs, and gives the fold itself, which does no I/O."""
    statements: dict[str, str]
    """For each kind of row that the fold gives, in the order of writing."""


async def _prepare_history(_: Database, entries: list[Entry]) -> Callable[[], Rows]:
    return partial(history_rows.fold, entries)


PARTS = {
    "history": Part(_prepare_history, history_rows.STATEMENTS),
    "queue": Part(queue_rows.prepare, queue_rows.STATEMENTS),
}


async def store(database: Database, entries: list[Entry], tip: Tip, parts: Iterable[Part] = PARTS.values()) -> None:
    """The rows and the checkpoint change in one transaction."""
    with damage.noticed():
        writes = []
        for part in parts:
            fold = await part.prepare(database, entries)
            rows = await asyncio.to_thread(fold) if len(entries) > _BRIEF else fold()
            writes += [(statement, rows[name]) for name, statement in part.statements.items()]
        await database.write([*writes, (checkpoint.WRITE, [checkpoint.row_of(tip)])])
        await database.connection.commit()
        database.tip = tip


async def fill(
    database: Database,
    log: Log,
    chain: Chain,
    until: int,
    parts: Iterable[Part] = PARTS.values(),
    report: Callable[[int], object] = lambda done: None,
) -> int:
    """Stores the log from the chain's tip up to the sequence `until`. Gives the sum of the clock's steps in it."""
    entries: list[Entry] = []
    steps_us = 0
    async for read in log.read(chain, until):
        entries += read
        if len(entries) >= EVENTS_PER_TRANSACTION or chain.tip.sequence >= until:
            await store(database, entries, chain.settled, parts)
            steps_us += sum(entry.event.step_us for entry in entries if type(entry.event) is ClockSet)
            entries = []
            report(database.tip.sequence)
    return steps_us
