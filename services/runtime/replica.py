"""A state that follows the log, and can be saved to a file and taken up again."""

import hashlib
import logging
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from jobtrail.events.commit import Chain, Entry, Tip
from jobtrail.events.ids import Position
from jobtrail.events.queries import HoldRecord
from jobtrail.events.spec import JobSpec
from jobtrail.events.transport.log import Log
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Submission
from jobtrail.projections.memory.spec_differences import differing_fields
from jobtrail.projections.memory.state import PoolState, apply
from jobtrail.projections.texts import Keys, with_reasons
from jobtrail.projections.version import fold_version
from jobtrail.ranges import RangeMap

_CHECKSUM_BYTES = 32
_PER_PIECE = 1000

_log = logging.getLogger(__name__)


class _Saved(Struct, array_like=True):
    """A state as the file has it. Long reasons are there once. It is in pieces, as decoding one holds the GIL."""

    tip: Tip
    state: PoolState
    """Without its submissions."""
    submissions: list[Raw]
    """Each is a list of them, without their specs and their live jobs."""
    specs: list[Raw]
    live: list[Raw]
    texts: dict[str, str]


class _SpecDifference(Struct, array_like=True, gc=False):
    """A spec, as it differs from the one before it in the file. Most of a loop's differ in little."""

    submission: int
    at: Position
    argv: tuple[str, ...] | None
    """None if it is the same."""
    other_fields: tuple[str, ...]
    other_values: JobSpec | None


_Run = tuple[int, int, int, Job]
"""With its submission's id first."""

_BLANK = JobSpec((), "")
_encode = msgspec.msgpack.Encoder().encode
_decode_saved = msgspec.msgpack.Decoder(_Saved).decode
_decode_submissions = msgspec.msgpack.Decoder(list[Submission]).decode
_decode_specs = msgspec.msgpack.Decoder(list[_SpecDifference]).decode
_decode_runs = msgspec.msgpack.Decoder(list[_Run]).decode


class Replica:
    """The state as of some point in the log, and the means to follow the log from there."""

    def __init__(self, tip: Tip | None = None, state: PoolState | None = None) -> None:
        self.chain = Chain(tip)
        self.state = state or PoolState()
        self.replayed = 0

    @classmethod
    def load(cls, file: Path, version: str | None = None) -> "Replica":
        """The replica in a snapshot, or an empty one.

        The file must be of this version, which by default is that of the folds.
        """
        try:
            stored = file.read_bytes()
        except FileNotFoundError:
            return cls()
        body = memoryview(stored)[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != _checksum(body, version):
            _log.warning("the snapshot is damaged or from another version of jobtrail; replaying the log instead")
            return cls()
        saved = _decode_saved(body)
        return cls(saved.tip, _state_in(saved))

    def save(self, file: Path, version: str | None = None) -> int:
        body = _encode(_saved(self.chain.settled, self.state))
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            (draft := Path(scratch, file.name)).write_bytes(_checksum(body, version) + body)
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
    bare = (replace(submission, specs={}, live=RangeMap()) for submission in submissions)
    pieces = _in_pieces(bare), _in_pieces(_differences(submissions)), _in_pieces(runs)
    return _Saved(tip, replace(state, queue=replace(state.queue, submissions={})), *pieces, keys.texts())


def _in_pieces(items: Iterator[object]) -> list[Raw]:
    pieces = []
    while piece := list(islice(items, _PER_PIECE)):
        pieces.append(Raw(_encode(piece)))
    return pieces


def _differences(submissions: Iterable[Submission]) -> Iterator[_SpecDifference]:
    before = _BLANK
    for submission in submissions:
        for at, spec in submission.specs.items():
            fields, before = differing_fields(spec, before), spec
            argv = fields.pop("argv", None)
            yield _SpecDifference(submission.id, at, argv, tuple(fields), replace(_BLANK, **fields) if fields else None)


def _state_in(saved: _Saved) -> PoolState:
    def text_of(stored: str) -> str:
        return saved.texts.get(stored, stored)

    submissions, spec = saved.state.queue.submissions, _BLANK
    earlier: Submission | None = None
    for submission in chain.from_iterable(map(_decode_submissions, saved.submissions)):
        submission.share_texts_with(earlier or submission)
        submissions[submission.id] = earlier = submission
    for each in chain.from_iterable(map(_decode_specs, saved.specs)):
        if each.argv is not None:
            spec = replace(spec, argv=each.argv)
        if each.other_fields:
            spec = replace(spec, **{name: getattr(each.other_values, name) for name in each.other_fields})
        submissions[each.submission].specs[each.at] = spec
    holds: tuple[HoldRecord, ...] = ()
    for number, first, last, job in chain.from_iterable(map(_decode_runs, saved.live)):
        if saved.texts:
            job = with_reasons(job, text_of)
        if job.holds == holds:
            job = replace(job, holds=holds)
        holds = job.holds
        submissions[number].live.runs.append((first, last, job))
    return saved.state


def _checksum(body: bytes | memoryview, version: str | None) -> bytes:
    digest = hashlib.sha256((version or fold_version()).encode())
    digest.update(body)
    return digest.digest()
