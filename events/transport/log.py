"""The log on its JetStream stream and in its archive: fenced appends, and reads that never skip."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import cached_property, partial

import msgspec
from nats.aio.client import Client
from nats.js import api
from nats.js.errors import APIError

from jobtrail.events import subjects
from jobtrail.events.commit import Chain, Entry, Tip, commit_hash
from jobtrail.events.errors import LogDamaged, Refused, Unreachable
from jobtrail.events.transport.archive import Archive
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.jetstream import (
    RETRY_S,
    SECOND_LOOKS,
    TIMEOUT_S,
    ErrorReport,
    check_not_full,
    last_sequence,
    persistently,
    stored_message,
    stream_state,
)
from jobtrail.events.transport.reader import Reader

_FETCH_COMMITS = 64  # times the largest commit, this stays under what the bus buffers for one connection
_BATCH_EVENTS = 2000  # decoded, a fetch of large commits would take ten times its size
_EXISTS_OTHERWISE = 10058
_QUICK_RETRIES = 200  # they outlast an election; a full disk lasts longer, and the bus logs each try

_log = logging.getLogger(__name__)


class Fenced(Exception):
    """Another writer has appended to the log."""


class _ApiReply(msgspec.Struct):
    error: ErrorReport | None = None


_decode_reply = msgspec.json.Decoder(_ApiReply).decode


async def create_streams(client: Client, replicas: int = 1) -> None:
    """Makes those that are not there. Only the archiver's login may purge the log."""
    add = partial(client.jsm().add_stream, num_replicas=replicas)
    try:
        await add(name=subjects.LOG_STREAM, subjects=[subjects.LOG], deny_delete=True)
    except APIError as error:
        if error.err_code != _EXISTS_OTHERWISE:  # as one does that was trimmed, or made by 0.1
            raise
    await add(name=subjects.BLOB_STREAM, subjects=[subjects.BLOBS], max_msgs_per_subject=1)


class Log:
    """One connection's access to the log. Every method waits for as long as the bus is away."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reader: Reader | None = None
        self._failure: Exception | None = None
        self._is_miscounted = False
        """Whether the bus counts the commit that is being appended, and has not stored it."""
        self._reached = 0
        """The highest sequence that the log is known to have had."""

    @cached_property
    def archive(self) -> Archive:
        return Archive()

    def check_writable(self) -> None:
        """Raises Refused while an append is failing, so that commands do not pile up behind it."""
        if self._failure:
            check_not_full(self._failure, needs_restart=self._is_miscounted)
            raise Refused(
                "unavailable", f"the log cannot be written ({str(self._failure) or 'no answer from the bus'})"
            )

    async def tail(self) -> int:
        """The sequence of the last commit."""
        request, reached = partial(last_sequence, self._client, subjects.LOG_STREAM), self._reached
        # A server that wakes from a pause can answer once more as the leader that it was. A real loss stays.
        for _ in range(SECOND_LOOKS):
            if (tail := await persistently("find the log's end", request)) >= reached:
                break
            await asyncio.sleep(RETRY_S)
        self._reached = max(self._reached, tail)
        return tail

    async def trimmed(self) -> int:
        """The last commit that the bus no longer has, as it is in the archive."""
        state = await persistently("find the log's beginning", partial(stream_state, self._client, subjects.LOG_STREAM))
        if state.first_seq > 1 and not self.archive.segments():  # then its beginning may simply be lost
            info = await persistently("look at the log", partial(self._client.jsm().stream_info, subjects.LOG_STREAM))
            if subjects.TRIMMED_KEY not in (info.config.metadata or {}):
                return 0
        return max(state.first_seq - 1, 0)

    async def tail_within(self, patience_s: float) -> int:
        """As `tail`, for a tool that somebody waits for: it raises Unreachable after `patience_s`."""
        try:
            return await asyncio.wait_for(self.tail(), patience_s)
        except TimeoutError:
            raise Unreachable("the bus answers, but not about the log; see `jobtrail status`") from None

    async def append(self, sequence: int, stored: bytes) -> None:
        """Returns once these bytes are the commit at `sequence`. Raises Fenced if another's are."""
        try:
            await self._append(sequence, stored)
            self._reached = sequence
        finally:
            self._failure, self._is_miscounted = None, False

    async def _append(self, sequence: int, stored: bytes) -> None:
        headers = {api.Header.EXPECTED_LAST_SEQUENCE.value: str(sequence - 1)}
        for failures in itertools.count(1):
            try:
                if not self._is_miscounted:  # else the bus may store it in the next slot, and leave a gap for good
                    await self._request(subjects.LOG, stored, headers)
                    return
            except BUS_ERRORS as error:
                if repr(error) != repr(self._failure):
                    cause = str(error) or type(error).__name__
                    _log.warning("commit %d was not acknowledged: %s", sequence, cause, extra={"commit": sequence})
                self._failure = error
            # A timeout or a conflict does not say whether an earlier try of ours got through. The slot does.
            found = await stored_message(self._client, subjects.LOG_STREAM, sequence=sequence, is_expected=False)
            if found == stored:
                return
            if found is not None or sequence <= await self.trimmed():
                raise Fenced
            tail = await self.tail()
            _check_not_behind(tail, sequence - 1)
            self._is_miscounted = tail >= sequence
            await asyncio.sleep(RETRY_S if failures < _QUICK_RETRIES else TIMEOUT_S)

    async def confirm(self, tip: Tip) -> None:
        """Raises Fenced unless the log still ends at `tip`."""
        tail = await self.tail()
        _check_not_behind(tail, tip.sequence)
        if tail > tip.sequence:
            raise Fenced

    async def check(self, saved: Tip) -> None:
        """Raises LogDamaged unless the log has the commit at which a snapshot or a view was saved."""
        if saved.sequence:
            found = await self.commit(saved.sequence)
            if found is None or commit_hash(found) != saved.hash:
                raise _behind(saved.sequence)

    async def commit(self, sequence: int) -> bytes | None:
        """From the bus or the archive. Raises LogDamaged if it should be in the archive, and cannot be read there."""
        if not (archived := await self._archived(sequence)):
            if found := await stored_message(self._client, subjects.LOG_STREAM, sequence=sequence):
                return found
            archived = await self._archived(sequence)  # it may have been trimmed just now
        return archived[0] if archived else None

    async def chain_before(self, sequence: int) -> Chain:
        """A chain from which to read at this sequence. It takes the commit before on trust."""
        if sequence == 1:
            return Chain()
        return Chain(Tip(sequence - 1, commit_hash(await self._commit_at(sequence - 1))))

    async def read(self, chain: Chain, until: int) -> AsyncIterator[list[Entry]]:
        """Extends the chain to at least the sequence `until`, and yields its events in batches."""
        _check_not_behind(until, chain.tip.sequence)
        async for commits in self.stored(chain.tip.sequence + 1, until):
            entries: list[Entry] = []
            for sequence, stored in enumerate(commits, chain.tip.sequence + 1):
                if len(entries) >= _BATCH_EVENTS:
                    yield entries
                    entries = []
                entries += chain.extend(sequence, stored)
                self._reached = max(self._reached, sequence)
            yield entries

    async def ends(self, chain: Chain, tail: int) -> AsyncIterator[int]:
        """How far to read, for one who checks erasures: to `tail`, and then past any that began during the reading."""
        yield tail
        if chain.unvouched:
            yield await self.tail()

    async def stored(self, start: int, until: int) -> AsyncIterator[list[bytes]]:
        """The commits from `start` to `until`, in order and with no gap. Only a chain checks what they hold."""
        while start <= until:
            is_on_bus = self._reader and self._reader.is_at(start)
            archived = [] if is_on_bus else (await self._archived(start))[: until - start + 1]
            commits = archived or await self._fetch(start, min(until - start + 1, _FETCH_COMMITS))
            start += len(commits)
            for first in range(0, len(commits), _FETCH_COMMITS):
                yield commits[first : first + _FETCH_COMMITS]

    async def announce(self, sequence: int, on_arrival: Callable[[], object]) -> None:
        """Has the bus send the commit at `sequence` as soon as it is stored, for `read` to find.

        As best it can: nothing but `tail` shows for certain that there is no such commit.
        """
        with suppress(*BUS_ERRORS):
            await (await self._reader_at(sequence)).ask_ahead(on_arrival)

    async def close(self) -> None:
        """Lets go of the consumer, which the bus then deletes for being idle."""
        if reader := self._reader:
            self._reader = None
            await reader.close()

    async def _archived(self, start: int) -> list[bytes]:
        """Some commits from `start` on, if the bus no longer has that one."""
        if start > (trimmed := await self.trimmed()):
            return []
        return await asyncio.to_thread(self.archive.commits_from, start, trimmed)

    async def _fetch(self, start: int, count: int) -> list[bytes]:
        """Up to `count` commits from `start` on, and at least that one."""
        with suppress(*BUS_ERRORS):
            if commits := await (await self._reader_at(start)).fetch(count):
                return commits
        # Either delivery failed or the log has a gap. Only the slot itself can tell.
        return [await self._commit_at(start)]

    async def _reader_at(self, sequence: int) -> Reader:
        if self._reader and not self._reader.is_at(sequence):
            await self.close()
        self._reader = self._reader or await Reader.open(self._client, sequence)
        return self._reader

    async def _commit_at(self, sequence: int) -> bytes:
        if (found := await self.commit(sequence)) is None:
            raise LogDamaged(f"the log has a gap: commit {sequence} is missing")
        return found

    async def _request(self, subject: str, payload: bytes = b"", headers: dict[str, str] | None = None) -> _ApiReply:
        reply = _decode_reply((await self._client.request(subject, payload, TIMEOUT_S, headers=headers)).data)
        if reply.error:
            raise APIError(code=reply.error.code, description=reply.error.description)
        return reply


def _check_not_behind(tail: int, seen: int) -> None:
    if tail < seen:
        raise _behind(seen)


def _behind(seen: int) -> LogDamaged:
    return LogDamaged(
        f"the log no longer has commit {seen} as it was read before, so the bus lost data or holds another log. "
        "Run `jobtrail verify`. To go on without giving an id out twice, restore a backup: an earlier one, or what "
        "`jobtrail backup --salvage FILE` saves of this log"
    )
