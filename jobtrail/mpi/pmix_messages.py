"""What the nodes' PMIx servers and their hub tell each other, and how it is cut out of a stream."""

import struct
from enum import IntEnum
from typing import NamedTuple

_HEAD = struct.Struct("!BQiiII")  # kind, request, rank, code, and the lengths of `nodes` and `ranks`
_LENGTH = struct.Struct("!Q")


class Kind(IntEnum):
    INITIALISED = 1
    """`rank` has connected."""
    FINALISED = 2
    """`rank` has finalised."""
    ABORTED = 3
    """`rank` has aborted, with the exit `code`."""
    FAILED = 4
    """The node has no server, for the reason in `data`."""
    FENCE = 5
    """The node's part of `ranks` is at a fence with `data`. The others are on `nodes`. Empty tuples mean all.

    From the hub: the oldest fence of `ranks` is complete, and `data` is that of all its nodes.
    """
    FETCH = 6
    """Asks for what `rank` has published. `nodes` holds the rank's node; from the hub, the node that asks."""
    ANSWER = 7
    """The status `code` and the `data` that a fetch's `request` gets. To the hub, `nodes` holds the node that asked."""


class Message(NamedTuple):
    kind: Kind
    request: int = 0
    rank: int = 0
    code: int = 0
    nodes: tuple[int, ...] = ()
    ranks: tuple[int, ...] = ()
    data: bytes = b""

    def encode(self) -> bytes:
        head = _HEAD.pack(self.kind, self.request, self.rank, self.code, len(self.nodes), len(self.ranks))
        numbers = self.nodes + self.ranks
        return head + struct.pack(f"!{len(numbers)}I", *numbers) + self.data


def decode(encoded: bytes) -> Message:
    """Raises ValueError for bytes that are no message."""
    try:
        kind, request, rank, code, nodes, ranks = _HEAD.unpack_from(encoded)
        numbers = struct.unpack_from(f"!{nodes + ranks}I", encoded, _HEAD.size)
    except struct.error as error:
        raise ValueError("it is cut short") from error
    data = encoded[_HEAD.size + 4 * len(numbers) :]
    return Message(Kind(kind), request, rank, code, numbers[:nodes], numbers[nodes:], data)


def framed(encoded: bytes) -> bytes:
    return _LENGTH.pack(len(encoded)) + encoded


def take_frames(unread: bytearray) -> list[bytes]:
    """Remove the whole frames from the start of a stream, and return what they hold."""
    frames = []
    while len(unread) >= _LENGTH.size and len(unread) >= (end := _LENGTH.size + _LENGTH.unpack_from(unread)[0]):
        frames.append(bytes(unread[_LENGTH.size : end]))
        del unread[:end]
    return frames
