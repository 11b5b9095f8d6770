"""From a command's bytes to the command, in steps.

One call of the decoder cannot be paused, and the largest command has over a million values. Only a submit's parts and
a sweep's rows can be so many, so those two lists are decoded a slice at a time.
"""

import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec
from msgspec import Raw
from msgspec.json import Decoder
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.commands import Command, Part, Submit
from jobtrail.events.steps import Steps
from jobtrail.services.runtime.requests import decoded

AT_ONCE_BYTES = 512 * limits.KIB  # which has room for the longest row, however it is escaped

_WORK_PER_SLICE = 100_000
_EMPTY = Raw(b"[]")
_STRING, _BETWEEN = rb'"[^"\\]*(?:\\.[^"\\]*)*"', rb'[^]["]*'
_WHOLE_ROWS = re.compile(rb"(?:\s*\[%b(?:%b%b)*\]\s*,){1,5000}" % (_BETWEEN, _STRING, _BETWEEN))
"""Flat arrays, each with the comma after it. Possessive repeats would be quicker, and are broken in Python 3.11.2."""

_commands: Decoder[Command] = Decoder(Command)
_fields = Decoder(dict[str, Raw])
_items = Decoder(list[Raw])
_parts = Decoder(list[Part])
_rows = Decoder(list[tuple[str, ...]])

T = TypeVar("T")


def command_of(payload: bytes) -> Command:
    """Decodes a command of up to `AT_ONCE_BYTES`. Raises Invalid if it is none."""
    return decoded(_commands, payload, "command")


def command_in_steps(payload: bytes) -> Steps[Command]:
    """Decodes a command of any length, a slice at a time."""
    fields = decoded(_fields, payload, "command")
    yield _WORK_PER_SLICE
    parts_text, rows_text = _taken(fields, "parts"), bytes(_EMPTY)
    if "sweep" in fields and fields["sweep"] != Raw(b"null"):
        sweep = decoded(_fields, bytes(fields["sweep"]), "sweep")
        rows_text = _taken(sweep, "rows")
        fields["sweep"] = Raw(msgspec.json.encode(sweep))
    command = command_of(msgspec.json.encode(fields))
    if not isinstance(command, Submit):
        return command
    parts = yield from _joined(_parts, _slices_of_parts(parts_text), "parts")
    rows = yield from _joined(_rows, _slices_of_rows(rows_text), "rows")
    return replace(command, parts=tuple(parts), sweep=command.sweep and replace(command.sweep, rows=rows))


def _taken(fields: dict[str, Raw], name: str) -> bytes:
    """Takes out the list of that name, and leaves an empty one in its place."""
    found = fields.get(name, _EMPTY)
    if name in fields:
        fields[name] = _EMPTY
    return bytes(found)


def _joined(decoder: Decoder[list[T]], slices: Iterable[bytes], what: str) -> Steps[list[T]]:
    found: list[T] = []
    for text in slices:
        yield _WORK_PER_SLICE
        found += decoded(decoder, text, f"list of {what}, counting from index {len(found)}")
        yield _WORK_PER_SLICE
    return found


def _slices_of_parts(text: bytes) -> Iterator[bytes]:
    items, size = [], 0
    for item in decoded(_items, text, "list of parts"):
        items.append(item)
        size += len(item)
        if size >= AT_ONCE_BYTES:
            yield b"[%b]" % b",".join(items)
            items, size = [], 0
    yield b"[%b]" % b",".join(items)


def _slices_of_rows(text: bytes) -> Iterator[bytes]:
    """Rows are cut by a pattern, as they are too many even to list. What it does not match is the last slice."""
    opening, start = text[:1], 1
    while opening == b"[" and (rows := _WHOLE_ROWS.match(text, start, start + AT_ONCE_BYTES)):
        yield b"[%b]" % rows[0].removesuffix(b",")
        start = rows.end()
    yield opening + text[start:]
