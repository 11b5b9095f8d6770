"""Commits: how events are packed into messages, chained by hash, and read back."""

import hashlib
from collections.abc import Iterator
from itertools import count, repeat
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.catalog import ClockSet, Erasing, Event, Replacement
from jobtrail.events.errors import LogDamaged
from jobtrail.events.formats import format_1
from jobtrail.events.ids import Position
from jobtrail.events.record import Record

FORMAT = 2
"""What is written. Format 1 is read through its upcaster."""
PART_BYTES = 128 * limits.KIB

_REPLACES = b'{"replaces":"'
_HASH_CHARS = 64


class Commit(Record, frozen=True):
    """One message of the log."""

    format: int
    writer: str
    time_us: int
    previous: str
    """SHA-256 of the previous commit's stored bytes. Empty in the first."""
    events: list[Event]
    more: bool = False
    """These events count only once the same writer has stored a commit without this mark."""
    replaces: str = ""
    """In a commit from which something was erased: the hash that it had, and still has in the chain."""


class Tip(Struct, frozen=True):
    """How far a log has been written or read."""

    sequence: int = 0
    hash: str = ""
    time_us: int = 0
    """The pool's time after the commit. No later commit is earlier."""


class Entry(Struct, frozen=True, gc=False):
    """An event in its place."""

    position: Position
    time_us: int
    event: Event


class _Versioned(Struct):
    format: int


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Commit).decode


def digest(stored: bytes) -> str:
    return hashlib.sha256(stored).hexdigest()


def commit_hash(stored: bytes) -> str:
    """The hash by which the chain knows a commit: that of its bytes, or of those that it replaces."""
    if stored.startswith(_REPLACES):
        return stored[len(_REPLACES) : len(_REPLACES) + _HASH_CHARS].decode(errors="replace")
    return digest(stored)


def replacing(stored: bytes, fields: dict[str, Any]) -> bytes:
    """A commit with these fields, to take the place of a stored one."""
    return _encode({"replaces": commit_hash(stored)} | fields)


class Draft:
    """Events on their way into the log. They are stored all or none, in as many commits as they need."""

    def __init__(self, writer: str, tip: Tip, now_us: int) -> None:
        self.time_us = max(now_us, tip.time_us)
        self.size = 0
        self._writer = writer
        self._tip = tip
        self._parts: list[list[Raw]] = []
        self._room = 0
        self._step_us = 0

    def add(self, event: Event) -> Position:
        assert not self._step_us, "nothing may follow a step of the clock in its commit"
        self._step_us = _step_us(event)
        encoded = _encode(event)
        if len(encoded) > self._room:
            self._parts.append([])
            self._room = PART_BYTES
        self._room -= len(encoded)
        self._parts[-1].append(Raw(encoded))
        self.size += 1
        return Position(self._tip.sequence + len(self._parts), len(self._parts[-1]) - 1)

    def sealed(self) -> Iterator[tuple[Tip, bytes]]:
        """Each message to append, with the tip that the log has once it is stored."""
        tip = self._tip
        for part in self._parts:
            more = part is not self._parts[-1]
            stored = _encode(Commit(FORMAT, self._writer, self.time_us, tip.hash, part, more))  # type: ignore[arg-type]
            tip = Tip(tip.sequence + 1, digest(stored), self.time_us if more else self.time_us + self._step_us)
            yield tip, stored


class Chain:
    """Checks each stored commit against the one before, and gives out events once they count."""

    def __init__(self, tip: Tip | None = None) -> None:
        self.tip = tip or Tip()
        self.settled = self.tip
        """The tip at which nothing was unfinished: from which a snapshot or a view may go on."""
        self.unvouched: dict[int, tuple[Replacement, list[Replacement]]] = {}
        """Each replaced commit that no `erasing` has named yet, with those that it names itself."""
        self._writer = ""
        self._unfinished: list[Entry] = []

    def extend(self, sequence: int, stored: bytes) -> list[Entry]:
        if sequence != self.tip.sequence + 1:
            raise LogDamaged(f"the log has a gap: commit {self.tip.sequence + 1} is missing")
        commit = _decoded(sequence, stored)
        if commit.previous != self.tip.hash:
            raise LogDamaged(f"the hash chain breaks at commit {sequence}: it or the one before was altered")
        if commit.time_us < self.tip.time_us:
            raise LogDamaged(f"time runs backwards at commit {sequence}")
        step_us = _step_us(commit.events[-1]) if commit.events else 0
        self.tip = Tip(sequence, commit_hash(stored), commit.time_us + step_us)
        if self.unvouched or stored.startswith(_REPLACES):
            self._follow_erasures(stored, commit)

        entries = self._unfinished if commit.writer == self._writer else []
        entries += map(Entry, map(Position, repeat(sequence), count()), repeat(commit.time_us), commit.events)
        self._writer = commit.writer
        if commit.more:
            self._unfinished = entries
            return []
        self._unfinished, self.settled = [], self.tip
        return entries

    def _follow_erasures(self, stored: bytes, commit: Commit) -> None:
        """A replaced commit vouches for others only once it is vouched for itself, or a forger would add their own."""
        named = [each for event in commit.events if isinstance(event, Erasing) for each in event.commits]
        if stored.startswith(_REPLACES):
            self.unvouched[self.tip.sequence] = Replacement(self.tip.sequence, self.tip.hash, digest(stored)), named
            return
        while named:
            replacement = named.pop()
            if (found := self.unvouched.get(replacement.sequence)) and found[0] == replacement:
                named += self.unvouched.pop(replacement.sequence)[1]

    def check_vouched(self) -> None:
        """Raises LogDamaged for a commit that was replaced with no record of it. Call it at the log's end."""
        if self.unvouched:
            sequence = next(iter(self.unvouched))
            raise LogDamaged(f"commit {sequence} was altered: it was replaced, and no erasure on record names it so")


def _step_us(event: Event) -> int:
    return event.step_us if type(event) is ClockSet else 0


def _decoded(sequence: int, stored: bytes) -> Commit:
    try:
        try:
            commit = _decode(stored)
        except msgspec.ValidationError:
            _check_format(sequence, msgspec.json.decode(stored, type=_Versioned).format)
            raise
    except (msgspec.DecodeError, UnicodeError) as error:
        raise LogDamaged(f"commit {sequence} is damaged, or was written by a newer jobtrail: {error}") from None
    _check_format(sequence, commit.format)
    return replace(commit, events=format_1.upcast(commit.events)) if commit.format == 1 else commit


def _check_format(sequence: int, found: int) -> None:
    if not 1 <= found <= FORMAT:
        raise LogDamaged(
            f"commit {sequence} has format {found}, and this jobtrail reads up to format {FORMAT}; upgrade it"
        )
