"""What a caller and an agent say to each other.

The agent begins with `HELLO`, and the caller answers with `LAUNCH`. Every task ends with one `EXIT`, after its output.
The two may be of different versions: an unknown kind is ignored, and a new field of a record goes last.
"""

import binascii
import json
import struct
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Self

CHUNK_BYTES = 64 * 1024

_HEAD = struct.Struct("!BI")


class Kind(IntEnum):
    # From the caller.
    LAUNCH = 1
    INPUT = 2
    """For every task that reads the session's input. Empty at its end."""
    SIGNAL = 3
    RESIZE = 4
    CLOSE = 5
    """Nobody reads the output of this kind any more."""
    SIGNAL_IF_MISSED = 6
    """For the caller's own child: a signal that may have gone to their whole group, and so to the tasks."""
    PMI = 32
    """For one task's PMI socket."""
    PMIX = 33
    """For the node's PMIx server: the next piece of a stream of frames."""
    # From the agent.
    HELLO = 16
    OUTPUT = 17
    ERROR = 18
    EXIT = 19
    PMI_REQUEST = 20
    PMIX_REQUEST = 21


class Message(NamedTuple):
    kind: int
    payload: bytes = b""
    rank: int = 0

    @classmethod
    def of(cls, kind: Kind, value: object, rank: int = 0) -> Self:
        return cls(kind, json.dumps(value).encode(), rank)

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        kind, rank = _HEAD.unpack_from(encoded)
        return cls(kind, encoded[_HEAD.size :], rank)

    def encode(self) -> bytes:
        return _HEAD.pack(self.kind, self.rank) + self.payload

    @property
    def value(self) -> Any:
        return json.loads(self.payload)

    @property
    def is_bulk(self) -> bool:
        """Whether it waits in line with the tasks' bytes. The rest must pass a task that does not read.

        MPI's requests do, or an exit could overtake the news that its task had finalised.
        """
        return self.kind in (Kind.INPUT, Kind.OUTPUT, Kind.ERROR, Kind.EXIT, Kind.PMI_REQUEST, Kind.PMIX_REQUEST)


class Hello(NamedTuple):
    """What the job has on the agent's node."""

    environment: dict[str, str]
    """Empty for a caller that is not a part of the job."""
    cores: list[int]
    host: str = ""


Stream = str | int | None
"""Where a task's input or output is: a file's path, a descriptor that the agent has inherited, or the session."""


class TaskTerms(NamedTuple):
    rank: int = 0
    variables: dict[str, str | None] = {}  # noqa: RUF012
    """Beside those of all tasks. None takes one away."""
    streams: tuple[Stream, Stream, Stream] = (None, None, None)
    cores: tuple[int, ...] = ()


class WorldTerms(NamedTuple):
    """What a node's PMIx server must know of its step."""

    name: str
    nodes: Sequence[str]
    layout: str
    """From `packed_layout`."""
    own_node: int

    @property
    def nodes_of_ranks(self) -> list[int]:
        numbers: list[int] = json.loads(zlib.decompress(binascii.a2b_base64(self.layout)))
        return numbers


class Launch(NamedTuple):
    """What the agent is to start. Where the log has the command, as for `run` and `exec`, that is what runs."""

    tasks: tuple[TaskTerms, ...] = (TaskTerms(),)
    argv: tuple[str, ...] = ()
    variables: dict[str, str | None] = {}  # noqa: RUF012
    """They change the job's own environment on the node."""
    cwd: str | None = None
    umask: int | None = None
    soft_limits: tuple[tuple[int, int], ...] = ()
    terminal: tuple[int, int] | None = None
    """The rows and columns of a terminal for the first task."""
    appends: bool = False
    """Whether output files keep what they hold."""
    pmi: bool = False
    """Whether each task gets a socket at PMI_FD, whose bytes go to and from the caller."""
    follows: bool = False
    """For the reading of a file: whether to go on while the job runs."""
    world: WorldTerms | None = None
    """With it, the tasks get a PMIx server."""
    is_daemon: bool = False
    """Whether the last task ends only with all that the tasks have started, as an MPI's daemon may detach."""
    last_bytes: int | None = None
    """For the reading of a file: how far before its end to begin."""


class Exit(NamedTuple):
    code: int
    """Negative for a signal."""
    errno: int = 0
    error: str = ""
    """With `errno`, why it never started."""
    cpu_us: int = 0
    peak_memory_kib: int = 0
    """Both with the children that it has waited for. The peak is that of the largest process."""

    @property
    def shell_code(self) -> int:
        return self.code if self.code >= 0 else 128 - self.code


def packed_layout(nodes_of_ranks: Sequence[int]) -> str:
    """The number of each rank's node, short enough for one packet however wide the step is."""
    return binascii.b2a_base64(zlib.compress(json.dumps(nodes_of_ranks).encode())).decode()


def in_pieces(kind: Kind, stream: bytes) -> Iterator[Message]:
    return (Message(kind, stream[at : at + CHUNK_BYTES]) for at in range(0, len(stream), CHUNK_BYTES))


def hello_in(message: Message) -> Hello:
    return Hello(*message.value[: len(Hello._fields)])


def exit_in(message: Message) -> Exit:
    return Exit(*message.value[: len(Exit._fields)])


def launch_in(message: Message) -> Launch:
    tasks, *others = message.value[: len(Launch._fields)]
    launch = Launch(tuple(TaskTerms(*task[: len(TaskTerms._fields)]) for task in tasks), *others)
    world: Any = launch.world
    return launch._replace(world=world and WorldTerms(*world[: len(WorldTerms._fields)]))
