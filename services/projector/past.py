"""The pool as it was: the latest checkpoint before that moment, and the little of the log that follows it."""

import asyncio
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio
from nats.aio.client import Client

from jobtrail.events import limits
from jobtrail.events.catalog import ClockSet, Event, JobsEvent
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, Position
from jobtrail.events.queries import MOMENT_FORMS
from jobtrail.events.transport.log import Log
from jobtrail.events.wording import format_time
from jobtrail.projections.memory.state import PoolState, apply
from jobtrail.projections.pacing import Pace
from jobtrail.projections.sqlite.database import Database, unpacked
from jobtrail.projections.sqlite.moments import ClockStretches
from jobtrail.services.core.state_machine import Core
from jobtrail.services.runtime import snapshots

_MOMENTS_KEPT = _MOST_REPLAYS = 4  # each holds a state as large as the controller's
_BRIEF_RUNS = 500
_CLOCK_SKEW_US = 60 * SECOND_US


class PastState(NamedTuple):
    """A core as it was at some moment."""

    core: Core
    time_us: int
    position: Position
    """No event after it had happened."""


class Moment(NamedTuple):
    """A point in the log."""

    position: Position
    """Of the last event before it."""
    time_us: int | None
    """None for the time of that event."""


async def moment_of(database: Database, at: int | Position, now_us: int) -> Moment:
    """What a user's time or position means. Times are not in order in the log, so the history has to say."""
    if isinstance(at, Position):
        return Moment(at, None)
    stretches = await ClockStretches.read(database, now_us)
    if stretches.is_to_come(at) and at > now_us + _CLOCK_SKEW_US:
        raise Invalid(f"that time is in the future. {MOMENT_FORMS}")
    [(row,)] = await database.rows("SELECT max(id) FROM history WHERE id <= ?", [await stretches.through(at)])
    if row is None:
        [(first_us,)] = await database.rows("SELECT time_us FROM history ORDER BY id LIMIT 1") or [(now_us,)]
        raise Invalid(f"the log begins later, at {format_time(first_us)}. {MOMENT_FORMS}")
    return Moment(unpacked(row), at)


class Past:
    """Replays the log for queries. Each user has one replay at a time, so theirs never queue another user's."""

    def __init__(self, client: Client, folder: Path) -> None:
        self._client, self._folder = client, folder
        self._latest: dict[str, tuple[Moment, PastState]] = {}
        """The moment that each of the latest users asked for, the most recent last."""
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._room = asyncio.Semaphore(_MOST_REPLAYS)

    async def at(self, moment: Moment, actor: str) -> PastState:
        """Pages of one listing, and a page's queries, share it."""
        async with self._locks.setdefault(actor, asyncio.Lock()):
            then = next((then for known, then in self._latest.values() if known == moment), None)
            self._latest.pop(actor, None)
            if not then:
                log = Log(self._client)
                try:
                    async with self._room:
                        then = await self._replayed(log, moment)
                finally:
                    with anyio.CancelScope(shield=True):
                        await log.close()
            self._latest = dict([*self._latest.items(), (actor, (moment, then))][-_MOMENTS_KEPT:])
            return then

    async def _replayed(self, log: Log, moment: Moment) -> PastState:
        tail, wanted = await log.tail(), moment.position
        if not 1 <= wanted.sequence <= tail:
            raise Invalid(f"the log has no position {wanted}: it runs from 1:0 to commit {tail}. {MOMENT_FORMS}")
        replica = await snapshots.load_checkpoint(log, self._folder, before=wanted.sequence)
        state, time_us = replica.state, replica.chain.tip.time_us
        position = Position(replica.chain.tip.sequence, limits.HIGHEST_INDEX)
        pace = Pace()
        async for entry in (entry async for entries in log.read(replica.chain, tail) for entry in entries):
            if entry.position > wanted:
                break
            position = entry.position
            if _is_brief(entry.event, state):
                apply(state, entry.event, position, entry.time_us)
            else:
                await anyio.to_thread.run_sync(apply, state, entry.event, position, entry.time_us)
            await pace.step()
            time_us = entry.time_us + (entry.event.step_us if type(entry.event) is ClockSet else 0)
        if position != wanted:
            raise Invalid(f"the log has no position {wanted}: that commit ends at {position}. {MOMENT_FORMS}")
        core = await anyio.to_thread.run_sync(Core, state)
        return PastState(core, time_us if moment.time_us is None else moment.time_us, position)


def _is_brief(event: Event, state: PoolState) -> bool:
    """Whether the event is quick to apply.

    One event cannot be applied in slices, so one that may change many runs of jobs needs a thread.
    """
    if not isinstance(event, JobsEvent):
        return not isinstance(event, ClockSet)
    submissions = (state.queue.submissions.get(span.submission) for span in event.jobs)
    runs = (
        min(span.size, len(each.live.runs)) if each else 1 for span, each in zip(event.jobs, submissions, strict=True)
    )
    return sum(runs) <= _BRIEF_RUNS
