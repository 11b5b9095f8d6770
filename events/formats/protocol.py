"""How programs of different versions understand each other on the bus.

A request names its protocol in a header, or in its reply subject. One that names none is of protocol 1, whose readers
refuse what they do not know, so its replies are cut down to the JSON Schema of 0.1. From protocol 2 on, a reader
ignores unknown fields and skips records of unknown types, so an addition needs no new number. A new value of an
enumeration does.
"""

from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from jobtrail.events.formats.pruning import Pruner, Schema, UnknownType
from jobtrail.events.profile import Profile

PROTOCOL = 2
HEADER = "Jobtrail-Protocol"
HEADERS = {HEADER: str(PROTOCOL)}
INBOX_TOKEN = f"protocol={PROTOCOL}"
"""In a reply subject it says the same as the header, which costs a single command a tenth of its time."""

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


def named_by(profile: Profile) -> Profile:
    """The profile with which every request names our protocol in its reply subject."""
    return replace(profile, inbox_prefix=f"{profile.inbox_prefix}.{INBOX_TOKEN}")


def is_named_in(reply_subject: str) -> bool:
    return ".protocol=" in reply_subject


def spoken(headers: Mapping[str, str] | None, reply_subject: str = "") -> int:
    """The protocol in which to answer such a request."""
    if is_named_in(reply_subject):
        return PROTOCOL
    return 1 if not headers or headers.get(HEADER, "1") == "1" else PROTOCOL


def encoded(reply: object, protocol: int) -> bytes:
    if protocol == 1:
        built = msgspec.to_builtins(reply)
        if built["type"] in _schema_1()["discriminator"]["mapping"]:  # else it answers a query that came later
            reply = _pruner_1().pruned(built)
    return _encode(reply)


def is_whole_in_protocol_1(reply: object) -> bool:
    """Whether a reader of 0.1 would get all that the reply says."""
    built = msgspec.to_builtins(reply)
    return bool(_pruner_1().pruned(built) == built)


def knows_event(protocol: int, event_type: str) -> bool:
    if protocol > 1:
        return True
    return event_type in _schema_1()["$defs"]["Entry"]["properties"]["event"]["discriminator"]["mapping"]


class TolerantDecoder(Generic[T]):
    """Decodes what a newer version may have added to, also within the strict records that a message quotes."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(kind)

    def decode(self, payload: bytes) -> T:
        """The record, less what this version does not know. Raises msgspec.DecodeError."""
        try:
            return self._decoder.decode(payload)
        except msgspec.ValidationError as error:
            try:
                known = self._pruner.pruned(msgspec.json.decode(payload))
            except UnknownType:
                raise error from None
        return self._decoder.decode(_encode(known))

    @cached_property
    def _pruner(self) -> Pruner:
        return Pruner(msgspec.json.schema(self._kind))


@cache
def _schema_1() -> Schema:
    """Every reply of 0.1, to a command, a query or a worker."""
    schema: Schema = msgspec.json.decode(Path(__file__).with_name("protocol_1.json").read_bytes())
    return schema


@cache
def _pruner_1() -> Pruner:
    return Pruner(_schema_1())
