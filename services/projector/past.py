"""The pool as it was: the latest checkpoint before that moment, and the little of the log that follows it.

A short-lived process leaves the checkpoints behind it as it folds the log. They are a cache like the rest.
"""

import asyncio
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio
import msgspec
from nats.aio.client import Client

from jobtrail.events import limits
from jobtrail.events.catalog import ClockSet, Event, JobsEvent
from jobtrail.events.errors import Invalid, LogDamaged
from jobtrail.events.ids import SECOND_US, Position
from jobtrail.events.profile import Profile
from jobtrail.events.queries import MOMENT_FORMS
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.events.wording import format_time
from jobtrail.projections.memory.receipts import Receipts
from jobtrail.projections.memory.state import PoolState, apply
from jobtrail.projections.pacing import Pace
from jobtrail.projections.sqlite.database import Database, unpacked
from jobtrail.projections.sqlite.moments import ClockSegments
from jobtrail.services.core.state_machine import Core
from jobtrail.services.runtime.replica import Replica

FOLDER = "past"
EVENTS_PER_CHECKPOINT = 20_000

_BYTES_PER_EVENT = 100  # a larger state is saved more rarely, so that checkpoints take less room than the log
_MOMENTS_KEPT = _MOST_REPLAYS = 4  # each holds a state as large as the controller's
_BRIEF_RUNS = 500
_CLOCK_SKEW_US = 60 * SECOND_US

_log = logging.getLogger(__name__)


class PastState(NamedTuple):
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


class _Checkpoint(NamedTuple):
    sequence: int
    path: Path


async def moment_of(database: Database, at: int | Position, now_us: int) -> Moment:
    """What a user's time or position means. Times are not in order in the log, so the history has to say."""
    if isinstance(at, Position):
        return Moment(at, None)
    segments = await ClockSegments.read(database, now_us)
    if segments.is_to_come(at) and at > now_us + _CLOCK_SKEW_US:
        raise Invalid(f"that time is in the future. {MOMENT_FORMS}")
    [(row,)] = await database.rows("SELECT max(id) FROM history WHERE id <= ?", [await segments.through(at)])
    if row is None:
        [(first_us,)] = await database.rows("SELECT time_us FROM history ORDER BY id LIMIT 1") or [(now_us,)]
        raise Invalid(f"the log begins later, at {format_time(first_us)}. {MOMENT_FORMS}")
    return Moment(unpacked(row), at)


class Past:
    """Replays the log for queries. Each user has one replay at a time, so theirs never queue another user's."""

    def __init__(self, client: Client, folder: Path) -> None:
        self._client, self._folder = client, folder / FOLDER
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
        earlier = [each for each in _checkpoints(self._folder) if each.sequence < wanted.sequence]
        replica = await _latest_sound(log, earlier)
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
    """One event cannot be applied in slices, so one that may change many runs of jobs needs a thread."""
    if not isinstance(event, JobsEvent):
        return not isinstance(event, ClockSet)
    submissions = (state.queue.submissions.get(span.submission) for span in event.jobs)
    runs = (
        min(span.size, len(each.live.runs)) if each else 1 for span, each in zip(event.jobs, submissions, strict=True)
    )
    return sum(runs) <= _BRIEF_RUNS


async def extend(profile: Profile, folder: Path) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(folder / FOLDER)]
    finished = await anyio.run_process(command, input=msgspec.json.encode(profile), check=False)
    if finished.returncode:
        _log.warning("no checkpoint was made: %s", finished.stderr.decode(errors="replace")[-500:])


def latest_sequence(folder: Path) -> int:
    return max((each.sequence for each in _checkpoints(folder / FOLDER)), default=0)


def _checkpoints(folder: Path) -> list[_Checkpoint]:
    named = ((path.stem.partition("-")[0], path) for path in folder.glob("*.snapshot"))
    return sorted(_Checkpoint(int(sequence), path) for sequence, path in named if sequence.isdecimal())


async def _latest_sound(log: Log, checkpoints: list[_Checkpoint]) -> Replica:
    for checkpoint in reversed(checkpoints):
        replica = await anyio.to_thread.run_sync(Replica.load, checkpoint.path)
        try:
            await log.check(replica.chain.tip)
        except LogDamaged:
            replica = Replica()
        if replica.chain.tip.sequence:
            return replica
        checkpoint.path.unlink(missing_ok=True)
    return Replica()


async def _main(profile: Profile, folder: Path) -> None:
    async with connected(profile, patience_s=5) as client:
        log = Log(client)
        replica, due = await _latest_sound(log, _checkpoints(folder)), EVENTS_PER_CHECKPOINT
        async for entries in log.read(replica.chain, await log.tail()):
            replica.apply(entries)
            if replica.replayed >= due:
                tip, replica.state.receipts = replica.chain.settled, Receipts()
                size = replica.save(folder / f"{tip.sequence}.snapshot")
                due = replica.replayed + max(EVENTS_PER_CHECKPOINT, size // _BYTES_PER_EVENT)


if __name__ == "__main__":
    os.nice(10)
    anyio.run(_main, msgspec.json.decode(sys.stdin.buffer.read(), type=Profile), Path(sys.argv[1]))
