"""The answers to recent commands, so that one sent again is answered again and not decided again."""

import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Callable

from msgspec import Struct, field, json
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.catalog import Commanded, CommandRefused
from jobtrail.events.commands import Refusal, Reply
from jobtrail.events.ids import SECOND_US, Position

WINDOW_US = limits.COMMAND_ID_WINDOW_S * SECOND_US
GENERATION_SIZE = 20_000

_encode = json.Encoder().encode  # as in the log; msgpack has no integers of over 64 bits
_decode: Callable[[bytes], Reply] = json.Decoder(Reply).decode


class Receipt(Struct, frozen=True, array_like=True, gc=False):
    """The reply that a command got, and the digest by which a copy of it is told from another with its id."""

    digest: str
    encoded_reply: bytes
    """Few are ever read again, and so a snapshot of them loads quickly."""

    @property
    def reply(self) -> Reply:
        return _decode(self.encoded_reply)


class Forgotten(Struct, array_like=True, gc=False):
    """What stays of a generation of receipts: enough to tell that an id was among them."""

    time_us: int
    hashes: bytes
    """The hashes of the ids: 8 bytes each, in order."""

    def has(self, id_hash: int) -> bool:
        hashes = memoryview(self.hashes).cast("Q")
        at = bisect_left(hashes, id_hash)
        return at < len(hashes) and hashes[at] == id_hash


class Receipts(Struct):
    """The receipts of recent commands, by sender and id.

    There are two generations: when the newer is full the older is forgotten, which bounds memory at no cost per
    command. No time in an id is relied on here, as it comes from its sender's clock.
    """

    newer: dict[tuple[str, str], Receipt] = field(default_factory=dict)
    older: dict[tuple[str, str], Receipt] = field(default_factory=dict)
    forgotten: list[Forgotten] = field(default_factory=list)
    """The generations before those two, kept until any copy of their commands would be refused for its age."""

    def find(self, actor: str, command_id: str) -> Receipt | None:
        return self.newer.get((actor, command_id)) or self.older.get((actor, command_id))

    def has_forgotten(self, actor: str, command_id: str) -> bool:
        if not self.forgotten:
            return False
        id_hash = _hash(actor, command_id)
        return any(generation.has(id_hash) for generation in self.forgotten)

    def apply(self, event: Commanded | CommandRefused, at: Position, time_us: int) -> None:
        if event.id is None:
            return
        if len(self.newer) >= GENERATION_SIZE:
            self._forget_older(time_us)
        reply = replace(event.outcome, position=at) if type(event) is Commanded else _refusal(event)
        self.newer[event.actor, event.id] = Receipt(event.digest, _encode(reply))

    def _forget_older(self, time_us: int) -> None:
        self.forgotten = [each for each in self.forgotten if time_us - each.time_us <= 2 * WINDOW_US]
        if self.older:
            self.forgotten.append(Forgotten(time_us, array("Q", sorted(_hash(*key) for key in self.older)).tobytes()))
        self.older, self.newer = self.newer, {}


def _refusal(event: Commanded | CommandRefused) -> Refusal:
    assert isinstance(event, CommandRefused)
    return Refusal(event.code, event.reason, event.causes)


def _hash(actor: str, command_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{actor} {command_id}".encode(), digest_size=8).digest())
