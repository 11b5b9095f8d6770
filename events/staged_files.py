"""What the file store holds, and what clients and nodes ask of its server. All of it travels as MessagePack.

A file is a row of *chunks*, each named by its content. A *manifest* lists files with their chunks, and is stored as
one more chunk. An upload begins with its manifest, so the server can refuse it at once, and say which chunks it lacks.
Every request may be repeated, and an upload that was cut short goes on from there when it begins again.
"""

import hashlib
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

from jobtrail.events import limits
from jobtrail.events.commands import Refusal
from jobtrail.events.ids import AttemptId, JobId
from jobtrail.events.record import Tolerant
from jobtrail.events.workers import OutputFile

CHUNK_BYTES = limits.MIB
POLL_S = 2.0
"""For how long the server keeps a request that waits for news."""
JOBS_PER_REQUEST = 500

Purpose = Literal["inputs", "outputs", "saved"]
"""`saved` is a scratch folder, for the job's next attempt."""


def chunk_name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:40]}-{len(content)}"


def chunk_size(name: str) -> int:
    return int(name.partition("-")[2])


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """A file or a folder."""

    path: bytes
    """Below the top of its tree, with slashes. Empty for the top itself."""
    mode: int
    chunks: tuple[str, ...] | None
    """None for a folder."""


Tree = tuple[Entry, ...]
"""A file, or a folder and all that is in it."""


class Manifest(Struct, frozen=True):
    """The files of one upload."""

    salt: bytes
    """The log has a manifest's name, against which a reader must not be able to test guesses at a file."""
    trees: dict[bytes, Tree] = field(default_factory=dict)
    """An output's is under its name in the job's spec, and an input's under its `input_key`."""
    logs: dict[OutputFile, Tree] = field(default_factory=dict)
    """The attempt's stdout and stderr."""
    appended: tuple[OutputFile, ...] = ()
    """The logs that add to what their files hold."""

    def files(self) -> Iterator[tuple[str, ...]]:
        """The chunks of each."""
        for tree in (*self.trees.values(), *self.logs.values()):
            yield from (entry.chunks for entry in tree if entry.chunks is not None)

    def chunks(self) -> set[str]:
        return {name for chunks in self.files() for name in chunks}


def input_key(cwd: str, path: str) -> bytes:
    """The jobs of a submission share one manifest, in which each finds its own inputs by this."""
    return f"{cwd}\0{path}".encode()


class Message(Tolerant, frozen=True, tag_field="type", tag=True):
    """Base of the requests and the replies."""


class AskAllowance(Message, frozen=True):
    """Asks for the `Allowance`, so that inputs which can never fit need not be read."""


class Begin(Message, frozen=True):
    """Begins an upload. The reply is `Lacking`."""

    manifest: bytes
    purpose: Purpose
    attempt: AttemptId | None = None
    """From a node."""
    courier: str | None = None
    """With inputs."""


class Put(Message, frozen=True):
    """Stores a chunk of an upload. If the server does not know the upload, it says `not_found`."""

    manifest: str
    content: bytes


class Finish(Message, frozen=True):
    """Ends an upload. From then on its files are kept until they are released, or expire."""

    manifest: str


class Get(Message, frozen=True):
    """Asks for a `Chunk`. A node gets only those of its attempt, and only an admin those of another owner."""

    name: str
    attempt: AttemptId | None = None
    owner: str | None = None


class Release(Message, frozen=True):
    """Says that outputs have been delivered, or that the submit of inputs is over. They may then make room."""

    manifest: str
    error: str = ""
    """From a courier that could not deliver them. They are then kept, and it is not offered them again."""


class ListReturns(Message, frozen=True):
    """Asks for the `Returns` of these jobs."""

    jobs: tuple[JobId, ...]
    owner: str


class FindSaved(Message, frozen=True):
    """Asks for the latest scratch folder that the attempt's job has saved, as `Returns`."""

    attempt: AttemptId


class AwaitReturns(Message, frozen=True):
    """A courier's request for `Returns` to deliver. It also shows that the courier is there."""

    courier: str
    process: str
    """Of two processes with one name, the later is sent away."""
    most: int


class AwaitDelivery(Message, frozen=True):
    """A node's request for the `Delivery` of its attempt's outputs."""

    attempt: AttemptId
    manifest: str


class Allowance(Message, frozen=True):
    most_bytes: int


class Lacking(Message, frozen=True):
    chunks: list[str]
    needs_courier: bool = False
    """Whether the sender is to start the courier that it has named."""


class Done(Message, frozen=True):
    pass


class Chunk(Message, frozen=True):
    content: bytes


class Return(Struct, frozen=True):
    """The files that one attempt has stored."""

    attempt: AttemptId
    node: str
    manifest: str
    is_delivered: bool


class Returns(Message, frozen=True):
    """A job's come in the order of its attempts."""

    returns: list[Return]
    is_over: bool = False
    """To a courier: there will be no more for it."""


class Delivery(Message, frozen=True):
    state: Literal["under_way", "delivered", "undelivered"]
    error: str = ""


FileRequest = (
    AskAllowance | Begin | Put | Finish | Get | Release | ListReturns | FindSaved | AwaitReturns | AwaitDelivery
)
FileReply = Allowance | Lacking | Done | Chunk | Returns | Delivery | Refusal
