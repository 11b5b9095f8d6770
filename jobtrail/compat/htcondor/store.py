"""What a user's HTCondor commands remember about one pool, in the user's own folder."""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from jobtrail.events.errors import Error
from jobtrail.events.ids import Span
from jobtrail.events.profile import Profile, home
from jobtrail.events.record import Record
from jobtrail.ranges import RangeMap

S = TypeVar("S", bound=Struct)


class JobSet(Record, frozen=True):
    indices: dict[int, RangeMap[bool]] = field(default_factory=dict)

    def add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            self.indices.setdefault(span.submission, RangeMap()).put(span.first, span.last, True)

    def discard(self, spans: Iterable[Span]) -> None:
        for span in spans:
            if indices := self.indices.get(span.submission):
                indices.put(span.first, span.last, None)
                if not indices:
                    del self.indices[span.submission]

    def among(self, spans: Iterable[Span] | None) -> list[Span]:
        """Those within the spans, or all."""
        if spans is None:
            return [Span(number, first, last) for number, each in self.indices.items() for first, last, _ in each.runs]
        return [
            Span(span.submission, first, last)
            for span in spans
            for first, last, _ in self.indices.get(span.submission, RangeMap()).within(span.first, span.last)
        ]


class Store:
    def __init__(self, profile: Profile) -> None:
        # A local pool may come back on another port, and a new pool may take an old one's. The login tells them apart.
        login = hashlib.sha256(f"{profile.user}:{profile.password or profile.servers}".encode()).hexdigest()[:16]
        self.folder = home() / "htcondor" / f"{os.getuid()}-{login}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def load(self, name: str, kind: type[S]) -> S:
        file = self.folder / f"{name}.json"
        try:
            return msgspec.json.decode(file.read_bytes(), type=kind)
        except FileNotFoundError:
            return kind()
        except msgspec.DecodeError as error:
            raise Error(f"{file} is damaged ({error}); delete it") from None

    def save(self, name: str, value: Struct) -> None:
        """Under the lock. A reader needs none."""
        new = self.folder / f"{name}.new"
        new.write_bytes(msgspec.json.encode(value))
        new.replace(self.folder / f"{name}.json")

    def kept(self) -> JobSet:
        """The jobs with `leave_in_queue` that `condor_rm` has not taken off the list."""
        return self.load("kept", JobSet)

    @contextmanager
    def changing_kept(self) -> Iterator[JobSet]:
        with self.locked():
            yield (kept := self.kept())
            self.save("kept", kept)
