"""A state that follows the log, and can be saved to a file and taken up again."""

import hashlib
import logging
import tempfile
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from jobtrail.events.commit import Chain, Entry, Tip
from jobtrail.events.transport.log import Log
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Submission
from jobtrail.projections.memory.state import PoolState, apply
from jobtrail.projections.texts import Keys, with_reasons
from jobtrail.projections.version import fold_version
from jobtrail.ranges import RangeMap

_CHECKSUM_BYTES = 32
_RUNS_PER_PIECE = 1000

_log = logging.getLogger(__name__)


class _Saved(Struct, array_like=True):
    """A state as the file has it. Long reasons are there once. It is in pieces, as decoding one holds the GIL."""

    tip: Tip
    state: PoolState
    """Without its submissions."""
    submissions: list[Raw]
    """Without their live jobs."""
    live: list[Raw]
    """Each is a list of runs, with their submission's id."""
    texts: dict[str, str]


_Run = tuple[int, int, int, Job]

_encode = msgspec.msgpack.Encoder().encode
_decode_saved = msgspec.msgpack.Decoder(_Saved).decode
_decode_submission = msgspec.msgpack.Decoder(Submission).decode
_decode_runs = msgspec.msgpack.Decoder(list[_Run]).decode


class Replica:
    """The state as of some point in the log, and the means to follow the log from there."""

    def __init__(self, tip: Tip | None = None, state: PoolState | None = None) -> None:
        self.chain = Chain(tip)
        self.state = state or PoolState()
        self.replayed = 0

    @classmethod
    def load(cls, file: Path) -> "Replica":
        try:
            stored = file.read_bytes()
        except FileNotFoundError:
            return cls()
        body = memoryview(stored)[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(body):
            _log.warning("the snapshot is damaged or from another version of jobtrail; replaying the log instead")
            return cls()
        saved = _decode_saved(body)
        return cls(saved.tip, _state_in(saved))

    def save(self, file: Path) -> int:
        body = _encode(_saved(self.chain.settled, self.state))
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            (draft := Path(scratch, file.name)).write_bytes(_checksum(body) + body)
            draft.replace(file)
        return len(body)

    async def catch_up(self, log: Log) -> None:
        async for entries in log.read(self.chain, await log.tail()):
            self.apply(entries)

    def apply(self, entries: list[Entry]) -> None:
        for entry in entries:
            apply(self.state, entry.event, entry.position, entry.time_us)
        self.replayed += len(entries)


def _saved(tip: Tip, state: PoolState) -> _Saved:
    submissions, keys = state.queue.submissions.values(), Keys()
    runs = (
        (submission.id, first, last, with_reasons(job, keys.short))
        for submission in submissions
        for first, last, job in submission.live.runs
    )
    live = []
    while piece := list(islice(runs, _RUNS_PER_PIECE)):
        live.append(Raw(_encode(piece)))
    bare = [Raw(_encode(replace(submission, live=RangeMap()))) for submission in submissions]
    return _Saved(tip, replace(state, queue=replace(state.queue, submissions={})), bare, live, keys.texts())


def _state_in(saved: _Saved) -> PoolState:
    def text_of(stored: str) -> str:
        return saved.texts.get(stored, stored)

    submissions = saved.state.queue.submissions
    for piece in saved.submissions:
        submission = _decode_submission(piece)
        submissions[submission.id] = submission
    for piece in saved.live:
        for number, first, last, job in _decode_runs(piece):
            submissions[number].live.runs.append((first, last, with_reasons(job, text_of) if saved.texts else job))
    return saved.state


def _checksum(body: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(fold_version().encode())
    digest.update(body)
    return digest.digest()
