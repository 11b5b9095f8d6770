"""How jobs, attempts, log positions and actors are named."""

import re
import time
from collections.abc import Iterable
from itertools import islice
from typing import Self

from msgspec import Struct

from jobtrail.events.errors import Invalid
from jobtrail.events.limits import HIGHEST_INDEX

SECOND_US = 1_000_000

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}")
_POSITION = re.compile(r"([0-9]{1,12}):([0-9]{1,5})")


def now_us() -> int:
    """Microseconds since the Unix epoch: the unit of every time in the log."""
    return time.time_ns() // 1000


class Position(Struct, frozen=True, order=True, array_like=True, gc=False):
    """Where an event is: the commit's sequence in the stream, and the event's index in the commit."""

    sequence: int
    index: int

    def __str__(self) -> str:
        return f"{self.sequence}:{self.index}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _POSITION.fullmatch(text)):
            raise Invalid(f"{text!r} is not a log position; write it as `jobtrail history` shows it, like 1042:0")
        return cls(int(match[1]), int(match[2]))


class JobId(Struct, frozen=True, order=True, array_like=True, gc=False):
    """A job, by its submission's number and its index within that."""

    submission: int
    index: int

    def __str__(self) -> str:
        return f"{self.submission}.{self.index}"


class AttemptId(Struct, frozen=True, order=True, array_like=True, gc=False):
    """One try at running a job. The first has number 1."""

    submission: int
    index: int
    number: int

    @property
    def job(self) -> JobId:
        return JobId(self.submission, self.index)

    def __str__(self) -> str:
        return f"{self.submission}.{self.index}#{self.number}"


class Span(Struct, frozen=True, order=True, array_like=True, gc=False):
    """Consecutive jobs of one submission, both ends included."""

    submission: int
    first: int
    last: int

    @classmethod
    def of(cls, job: JobId | AttemptId) -> Self:
        return cls(job.submission, job.index, job.index)

    @classmethod
    def whole(cls, submission: int) -> Self:
        """Every index that a submission could have."""
        return cls(submission, 0, HIGHEST_INDEX)

    @property
    def is_whole(self) -> bool:
        return self.first == 0 and self.last == HIGHEST_INDEX

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    def __str__(self) -> str:
        return f"{self.submission}.{self.first}" + (f"-{self.last}" if self.last > self.first else "")


def merged(spans: Iterable[Span]) -> list[Span]:
    """The same jobs as the fewest spans, in order."""
    in_order = sorted(spans)
    if len(in_order) < 2:
        return in_order
    result: list[Span] = []
    for span in in_order:
        if result and result[-1].submission == span.submission and span.first <= result[-1].last + 1:
            result[-1] = Span(span.submission, result[-1].first, max(result[-1].last, span.last))
        else:
            result.append(span)
    return result


def abbreviated(items: Iterable[object], most: int = 5, joint: str = " ") -> str:
    shown = list(map(str, islice(items, most + 1)))
    return joint.join(shown[:most]) + (" …" if len(shown) > most else "")


def check_name(kind: str, name: str) -> str:
    """Names of users and nodes become parts of subjects and paths, so their alphabet is small."""
    if not _NAME.fullmatch(name):
        raise Invalid(
            f"{name[:140]!r} is not a valid {kind} name: use up to 128 letters, digits and _ . @ -, "
            "starting with a letter, a digit or _"
        )
    return name


def node_actor(node: str) -> str:
    """A user acts under their bare name. No name has a colon, so nobody can pass for a node or a rule."""
    return f"node:{node}"


def system_actor(rule: str) -> str:
    return f"rule:{rule}"


def is_system_actor(actor: str) -> bool:
    return actor.startswith(system_actor(""))
