"""Events into rows.

The tables fall into two parts that never read each other, so two processes can build one each. Nothing is kept between
batches, so memory is bounded and a crash leaves nothing to repair.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import NamedTuple, Protocol

from jobtrail.events.catalog import ClockSet, JobsEvent, Submitted
from jobtrail.events.commit import Chain, Entry, Tip
from jobtrail.projections.sqlite import checkpoint, damage, history_rows, queue_rows
from jobtrail.projections.sqlite.database import Database, Rows
from jobtrail.projections.sqlite.details import ATTEMPT_DETAILS

EVENTS_PER_TRANSACTION = 10_000

_BRIEF = 500  # more rows are folded in a thread, as a query would wait for the fold at each of its many steps


class Log(Protocol):
    def read(self, chain: Chain, until: int) -> AsyncIterator[list[Entry]]:
        """Extends the chain to at least the sequence `until`, and yields its events in batches."""


class Part(NamedTuple):
    """One of the two sets of tables, with the fold that fills it."""

    prepare: Callable[[Database, list[Entry]], Awaitable[tuple[Callable[[], Rows], int]]]
    """Reads what it needs. Gives the fold itself, which does no I/O, and how many rows it has read."""
    statements: dict[str, str]
    """The SQL for each kind of row that the fold gives, in the order of writing."""


async def _prepare_history(_: Database, entries: list[Entry]) -> tuple[Callable[[], Rows], int]:
    return partial(history_rows.fold, entries), 0


PARTS = {
    "history": Part(_prepare_history, history_rows.STATEMENTS),
    "queue": Part(queue_rows.prepare, queue_rows.STATEMENTS),
}


async def store(database: Database, entries: list[Entry], tip: Tip, parts: Iterable[Part] = PARTS.values()) -> None:
    """Folds the entries into the file. The rows and the checkpoint change in one transaction."""
    with damage.noticed():
        writes = []
        for part in parts:
            fold, rows_read = await part.prepare(database, entries)
            is_brief = len(entries) <= _BRIEF and rows_read + sum(map(_rows_of, entries)) <= _BRIEF
            rows = fold() if is_brief else await asyncio.to_thread(fold)
            writes += [(statement, rows[name]) for name, statement in part.statements.items()]
        await database.write([*writes, (checkpoint.WRITE, [checkpoint.row_of(tip)])])
        await database.connection.commit()
        database.tip = tip


def _rows_of(entry: Entry) -> int:
    """About how many rows the event makes."""
    event = entry.event
    if isinstance(event, Submitted) and event.sweep:
        return len(event.sweep.rows)
    return len(event.jobs) if isinstance(event, JobsEvent) else 1


async def fill(
    database: Database,
    log: Log,
    chain: Chain,
    until: int,
    parts: Iterable[Part] = PARTS.values(),
    on_stored: Callable[[list[Entry]], object] = lambda entries: None,
) -> int:
    """Stores the log from the chain's tip up to the sequence `until`. Gives the sum of the clock's steps in it."""
    entries: list[Entry] = []
    steps_us = spans = 0
    async for read in log.read(chain, until):
        entries += read
        for event in (entry.event for entry in read if type(entry.event) not in ATTEMPT_DETAILS):
            if isinstance(event, JobsEvent):
                spans += len(event.jobs)
            elif isinstance(event, ClockSet):
                steps_us += event.step_us
        if max(len(entries), spans) >= EVENTS_PER_TRANSACTION or chain.tip.sequence >= until:
            await store(database, entries, chain.settled, parts)
            on_stored(entries)
            entries, spans = [], 0
    return steps_us
