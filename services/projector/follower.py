"""Keeps a database in step with the log, and replaces it without a gap in service."""

import asyncio
import logging
import os
import shutil
import sqlite3
import time
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from nats.aio.client import Client

from jobtrail.events import limits
from jobtrail.events.commit import Chain, Entry
from jobtrail.events.errors import Error, Refused
from jobtrail.events.profile import Profile
from jobtrail.events.queries import RebuildProgress
from jobtrail.events.transport.clock import PoolClock
from jobtrail.events.transport.log import Log
from jobtrail.events.transport.ticks import until_tick_s
from jobtrail.projections.lifecycle import ImpossibleEvent
from jobtrail.projections.sqlite import fold
from jobtrail.projections.sqlite.database import Database, delete, is_out_of_room
from jobtrail.projections.sqlite.readers import ReaderClosed, Readers
from jobtrail.services.projector import rebuild
from jobtrail.services.projector.pool_time import PoolTime
from jobtrail.services.projector.redactions import Redactions, note_built_from
from jobtrail.services.projector.watches import Watches
from jobtrail.services.runtime import snapshots

FILE_NAME = "views.sqlite"
SCRATCH_PREFIX = "rebuild-"
_POLL_S = 0.5  # a query does not wait for this; it only keeps the work that a query finds left small
_IDLE_POLL_S = 2.0
LONG_LOG_COMMITS = 200  # a shorter log is folded before the processes of a rebuild would have started
LONGEST_JOURNAL_BYTES = 64 * limits.MIB

_log = logging.getLogger(__name__)


class Follower:
    """Folds new commits into the views, hands out connections to them, and swaps in a rebuilt file."""

    def __init__(self, profile: Profile, client: Client, database: Database, tasks: TaskGroup) -> None:
        self.database = database
        self.rebuild: RebuildProgress | None = None
        self.time = PoolTime(PoolClock())
        self.time.follow(database.tip, 0)
        self.watches = Watches()
        self.redactions = Redactions()
        self._profile, self._tasks = profile, tasks
        self._readers = Readers(database)
        self._log = Log(client)
        self._folder = database.path.parent
        self._chain = Chain(database.tip)
        self._rebuilt: Path | None = None
        self._caught_up: Database | None = None
        self._stuck = ""
        """Why the views cannot be written. Empty while they can."""
        self._folded_s = 0.0
        self._wanted = asyncio.Event()
        self._next_round = asyncio.Event()

    @property
    def is_fit(self) -> bool:
        """Whether the views can be relied on. False while they are being built, or cannot be written."""
        return self._caught_up is not None and not (self.rebuild and self.rebuild.running)

    async def caught_up(self) -> None:
        """Returns once the views have every commit that was acknowledged before this call."""
        round_done = self._next_round
        self._wanted.set()
        await round_done.wait()
        if self._stuck:
            raise Refused("full", self._stuck)

    def wake(self) -> None:
        """Begins a round, after which the follower minds the watches that there are now."""
        self._wanted.set()

    def reader(self) -> AbstractAsyncContextManager[Database]:
        """A connection for one query. After ReaderClosed, the query begins again with `caught_up`."""
        if self._caught_up is not self.database:  # a rebuilt one came in since, and may be behind
            raise ReaderClosed
        return self._readers.acquire()

    async def close(self) -> None:
        await self._readers.close()
        await self.database.connection.close()

    async def run(self) -> None:
        for scratch in self._folder.glob(f"{SCRATCH_PREFIX}*"):  # of a rebuild that was killed
            await _clear(scratch)
        await self._log.check(self.database.tip)
        if not self.database.tip.sequence and (tail := await self._log.tail()) >= LONG_LOG_COMMITS:
            await self._build(tail)
        while True:
            self._wanted.clear()
            round_done, self._next_round = self._next_round, asyncio.Event()
            if self._rebuilt:
                await self._swap_in(self._rebuilt)
            try:
                await self._catch_up()
                if await self.redactions.follow(self.database):
                    snapshots.delete_checkpoints(self._folder)
                    await self.start_rebuild()
                self._caught_up, self._stuck = self.database, ""
            except sqlite3.DatabaseError as error:
                if not is_out_of_room(error):
                    raise
                await self._roll_back(error)
            round_done.set()
            await self._rest()

    async def _rest(self) -> None:
        """Until a query comes or the poll is due; or, while clients wait for jobs, until there is a new commit."""
        if (pause_s := self.watches.pause_s()) is not None and not self._stuck:
            await self._unless_wanted(self._folded_s + pause_s - time.monotonic())
            if not self._wanted.is_set():
                await self._log.announce(self._chain.tip.sequence + 1, self.wake)
        is_idle = pause_s is None and time.monotonic() - self._folded_s > _IDLE_POLL_S and not self._stuck
        await self._unless_wanted(until_tick_s(_IDLE_POLL_S) if is_idle else _POLL_S)

    async def _unless_wanted(self, pause_s: float) -> None:
        if pause_s > 0:
            with anyio.move_on_after(pause_s):
                await self._wanted.wait()

    async def start_rebuild(self) -> None:
        total = await self._log.tail()
        if not (self.rebuild and self.rebuild.running):
            self.rebuild = RebuildProgress(0, total, running=True)
            self._tasks.start_soon(self._build, total)

    async def _catch_up(self) -> None:
        if (tail := await self._log.tail()) == self._chain.tip.sequence:
            return
        try:
            step_us = await self._fill(tail)
        except Exception as error:
            if not _may_be_a_wrong_row(error):
                raise
            _log.warning("%s is damaged (%r); building it anew", self.database.path, error)
            await self.close()
            self._use(await Database.create(self.database.path))
            step_us = await self._fill(tail)
        self.time.follow(self.database.tip, step_us)
        self._folded_s = time.monotonic()
        await self._limit_journal()

    async def _fill(self, tail: int) -> int:
        def on_stored(entries: list[Entry]) -> None:
            self.watches.note(entries)
            self.redactions.note(entries)

        return await fold.fill(self.database, self._log, self._chain, tail, on_stored=on_stored)

    def _use(self, database: Database) -> None:
        self.database, self._readers, self._chain = database, Readers(database), Chain(database.tip)
        self.watches.tell_all()  # it may have commits that they have not heard of

    async def _limit_journal(self) -> None:
        """Closes the readers for a moment if the write-ahead file has grown too long.

        SQLite begins that file anew only at a moment with no reader, which may never come by itself.
        """
        with suppress(FileNotFoundError):
            if Path(f"{self.database.path}-wal").stat().st_size > LONGEST_JOURNAL_BYTES:
                await self._readers.close()
                try:
                    await self.database.rows("PRAGMA wal_checkpoint(PASSIVE)")
                finally:
                    self._readers = Readers(self.database)

    async def _roll_back(self, error: sqlite3.DatabaseError) -> None:
        stuck = f"the views in {self._folder} cannot be written ({error}); they go on once there is room"
        if stuck != self._stuck:
            _log.warning("%s", stuck)
        self._stuck, self._caught_up = stuck, None
        await self.database.connection.rollback()
        self._chain = Chain(self.database.tip)

    async def _build(self, total: int) -> None:
        def report(done: int) -> None:
            self.rebuild = RebuildProgress(min(done, total), total, running=True)

        report(0)
        # A new name each time, as the builders of a projector that was killed may not have noticed yet.
        scratch = self._folder / f"{SCRATCH_PREFIX}{os.urandom(4).hex()}"
        try:
            scratch.mkdir(mode=0o700, parents=True)
            rebuilt = await rebuild.build(self._profile, scratch, total, report)
            await asyncio.to_thread(note_built_from, rebuilt, total)
            self._rebuilt = rebuilt
            self._wanted.set()
        except (Error, sqlite3.Error, OSError) as error:
            _log.error("the rebuild failed, and the old views stay: %s", error)
            await _clear(scratch)  # it may be what filled the disk
            self.rebuild = RebuildProgress(0, total, running=False, error=str(error))
        except asyncio.CancelledError:
            shutil.rmtree(scratch, ignore_errors=True)  # an await here would be cancelled too
            raise

    async def _swap_in(self, rebuilt: Path) -> None:
        path = self.database.path
        await self.close()
        with suppress(FileNotFoundError):  # either is a cache, and may have been deleted
            path.rename(rebuilt.with_name(FILE_NAME))  # to delete a large file takes long, and queries wait
        delete(path)
        with suppress(FileNotFoundError):
            rebuilt.rename(path)
        self._use(await Database.open(path))
        self._tasks.start_soon(_clear, rebuilt.parent)
        tip = self.database.tip
        self._rebuilt = None
        self.time.follow(tip, 0)
        self.rebuild = RebuildProgress(tip.sequence, tip.sequence, running=False)


def _may_be_a_wrong_row(error: Exception) -> bool:
    """Whether a damaged row may have caused the error, as one can trip the fold in any way.

    If the fault is the log's or the fold's, it shows again on an empty file.
    """
    return isinstance(error, ImpossibleEvent) or not isinstance(error, Error | sqlite3.OperationalError)


async def _clear(scratch: Path) -> None:
    await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
