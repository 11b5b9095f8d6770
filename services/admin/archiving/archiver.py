"""One run of the archiver. Each step can be repeated, so after a kill the next run finishes the work.

seal segments ──▶ record `archived` ──▶ trim the bus
and to erase:     record `erasing` ──▶ replace commits ──▶ trim until the bus's file is gone
                  ──▶ compact a replicated bus's Raft logs ──▶ record `erased`
"""

import asyncio
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec import Struct
from nats.aio.client import Client

from jobtrail.events import limits, subjects
from jobtrail.events.catalog import Archived, Erased, Erasing
from jobtrail.events.errors import Error, Refused, Unreachable
from jobtrail.events.ids import SECOND_US, abbreviated
from jobtrail.events.internal_queries import ArchiverNote, Noted, Question
from jobtrail.events.queries import ArchiveQuery, ArchiveStatus
from jobtrail.events.transport.archive import DRAFT_PREFIX, Archive, share_as_folder
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.services.admin.archiving import erasing, raft_logs, trimming
from jobtrail.services.admin.archiving.logins import ArchiverProfile
from jobtrail.services.admin.archiving.sealing import Progress, Sealer
from jobtrail.services.runtime import internal_queries
from jobtrail.services.runtime.home import locked

_PATIENCE_S = 15
_LOCK_PATIENCE_S = 60
_ASK_S = 60
_TRIES_TO_EMPTY, _PAUSE_S = 25, 0.2
_BLOCK_BYTES = 8 * limits.MIB  # the most that a file of the bus holds
_REPLACEMENTS_PER_EVENT = 2000


class Report(Struct):
    """What a run has done."""

    commits: int = 0
    """How many it has added to the archive."""
    through: int = 0
    size_bytes: int = 0
    """These two are of the whole archive."""
    erased: list[int] = []
    unerased: list[int] = []
    """The redacted submissions of which a file of the bus may still have a copy."""
    blobs_in_use: int = 0
    """How many of their scripts and environments stay, as jobs that have not ended share them."""
    obstacle: str = ""
    """Why some are unerased, as a sentence."""


async def run(profile: ArchiverProfile, actor: str, age_s: int | None, progress: Progress) -> Report:
    """Archives what is older than `age_s`, or than the policy says, and erases what has been redacted."""
    async with (
        connected(profile.log, patience_s=_PATIENCE_S) as back,
        connected(profile.setup, patience_s=_PATIENCE_S) as admin,
        connected(profile.spool, patience_s=_PATIENCE_S) as spool,
    ):
        archiver = _Archiver(back, admin, spool, actor, progress)
        await archiver.log.tail_within(_PATIENCE_S)
        try:
            with _to_ourselves(archiver.log.archive):
                return await archiver.run(age_s)
        except OSError as error:
            raise Error(f"cannot write the archive in {archiver.log.archive.folder}: {error.strerror}") from None


@contextmanager
def _to_ourselves(archive: Archive) -> Iterator[None]:
    archive.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (archive.folder / "lock").touch(exist_ok=False)
        share_as_folder(archive.folder / "lock", archive.folder)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(archive.folder / "lock", patience_s=_LOCK_PATIENCE_S))
        except BlockingIOError:
            raise Refused("conflict", f"another run is still writing to {archive.folder}; try again later") from None
        for draft in archive.folder.glob(f"{DRAFT_PREFIX}*"):  # of a run that was killed
            shutil.rmtree(draft)
        yield


class _Archiver:
    def __init__(self, back: Client, admin: Client, spool: Client, actor: str, progress: Progress) -> None:
        self.log = Log(back)
        self._back, self._admin, self._spool, self._actor = back, admin, spool, actor
        self._sealer = Sealer(self.log, progress)
        self._recorded = 0

    async def run(self, age_s: int | None) -> Report:
        status, done = await self._ask(ArchiveQuery(), ArchiveStatus), Report()
        trimming.check_possible(config := await trimming.stream_config(self._admin))
        await self._sealer.open()
        began, self._recorded = self._sealer.head.sequence, status.through
        if status.unerased and not await self._is_a_server_absent(set(status.unerased), done):
            await self._erase(set(status.unerased), done, is_replicated=config.num_replicas != 1)
        else:
            kept_s = status.archive_after_s if age_s is None else age_s
            if kept_s is not None:
                await self._sealer.seal(status.now_us - kept_s * SECOND_US, is_scheduled=age_s is None)
            await self._record_and_trim()
        done.commits, done.through = self._sealer.head.sequence - began, self._sealer.head.sequence
        done.size_bytes = sum(segment.path.stat().st_size for segment in self.log.archive.segments())
        return done

    async def _record_and_trim(self) -> None:
        if (head := self._sealer.head).sequence > self._recorded:
            await self._note(Archived(head.sequence, head.hash, actor=self._actor, reason=f"to commit {head.sequence}"))
            self._recorded = head.sequence
        if head.sequence > await self.log.trimmed():
            await trimming.trim(self._admin, head.sequence)

    async def _erase(self, submissions: set[int], done: Report, *, is_replicated: bool) -> None:
        await self._sealer.seal(float("inf"))
        await self._record_and_trim()
        plan = await asyncio.to_thread(erasing.plan, self.log.archive, submissions)
        for start in range(0, len(plan.replacements), _REPLACEMENTS_PER_EVENT):
            some = tuple(plan.replacements[start : start + _REPLACEMENTS_PER_EVENT])
            await self._note(Erasing(some, actor=self._actor, reason=f"commits to replace: {len(some):,}"))
        for segment in plan.segments:
            await asyncio.to_thread(erasing.rewrite, segment, submissions)
        if not await self._drop_the_bus_file(submissions):
            _leave_unerased(submissions, done, "the pool is too busy for the bus to drop its copy")
            return
        if is_replicated:
            await raft_logs.compact(
                {subjects.LOG_STREAM: self._admin, subjects.BLOB_STREAM: self._back, subjects.SPOOL_STREAM: self._spool}
            )
            if await self._is_a_server_absent(submissions, done):
                return
        done.erased = sorted(submissions)
        event = Erased(tuple(done.erased), actor=self._actor, reason=f"submissions: {abbreviated(done.erased, 20)}")
        done.blobs_in_use = (await self._note(event, sorted(plan.blobs))).blobs_in_use

    async def _is_a_server_absent(self, submissions: set[int], done: Report) -> bool:
        """If so, its files would keep their copy, and the report says so."""
        if absent := await raft_logs.absent_servers(self._admin, subjects.LOG_STREAM):
            _leave_unerased(submissions, done, f"the bus's server {absent[0]} is away, and has a copy")
        return bool(absent)

    async def _drop_the_bus_file(self, submissions: set[int]) -> bool:
        """The bus keeps a trimmed commit's bytes until it has no commit of the same file. Gives whether that is so."""
        last = max((segment.last for segment in erasing.segments_with(self.log.archive, submissions)), default=0)
        for _ in range(_TRIES_TO_EMPTY):
            await self._sealer.seal(float("inf"))
            await trimming.trim(self._admin, self._sealer.head.sequence)
            since = (segment.header().size_bytes for segment in self.log.archive.segments() if segment.first > last)
            if await self.log.tail() == self._sealer.head.sequence or sum(since) > 2 * _BLOCK_BYTES:
                return True
            await asyncio.sleep(_PAUSE_S)
        return False

    async def _note(self, event: Archived | Erasing | Erased, blobs: list[tuple[str, str]] | None = None) -> Noted:
        return await self._ask(ArchiverNote(event, blobs or []), Noted)

    async def _ask(self, query: ArchiveQuery | ArchiverNote, kind: type[internal_queries.A]) -> internal_queries.A:
        try:
            return await internal_queries.ask(self._back, subjects.ASK_CONTROLLER, Question("", query), kind, _ASK_S)
        except Refused as refusal:
            raise Unreachable(str(refusal)) if refusal.code == "unavailable" else refusal from None


def _leave_unerased(submissions: set[int], done: Report, cause: str) -> None:
    done.unerased = sorted(submissions)
    done.obstacle = f"cannot erase {abbreviated(done.unerased)} yet, as {cause}"
