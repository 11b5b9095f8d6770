"""All that a command prints passes through here, so that users' text can never drive a terminal."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from jobtrail.rendering.text import inert_json, safe

if TYPE_CHECKING:
    from jobtrail.events.commands import Outcome

T = TypeVar("T")

_BATCH = 2000
_GAP = "  "
_NARROWEST_TAIL = 24


def say(*lines: str) -> None:
    _write("".join(f"{safe(line)}\n" for line in lines))


def prose(text: str) -> None:
    _write(safe(text, multiline=True))


def note(message: str, *, multiline: bool = False) -> None:
    print(f"jobtrail: {safe(message, multiline=multiline)}", file=sys.stderr)


def warn(*warnings: str) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def json_lines(rows: Iterable[object]) -> None:
    import msgspec  # late, as start-up time counts

    encoder = msgspec.json.Encoder()
    for batch in batches(rows):
        write_bytes(inert_json(encoder.encode_lines(batch)))


def json_outcome(result: "Outcome") -> None:
    fields = {name: getattr(result, name) for name in result.__struct_fields__ if name != "environment"}
    json_lines([fields | {"position": result.position and str(result.position)}])


def outcome(result: "Outcome", done: str, what: str, *, dry_run: bool, as_json: bool) -> None:
    """Of a command on something other than jobs. `done` is like `drained`."""
    if as_json:
        json_outcome(result)
        return
    lead = f"Would have {done}" if dry_run else done.capitalize()
    say(f"{lead} {what}." if result.changed else "Nothing changed: it is so already.")
    for text in result.notes:
        note(text)


def write_bytes(content: bytes) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def terminal_width() -> int | None:
    """None unless stdout is a terminal."""
    return (os.get_terminal_size(sys.stdout.fileno()).columns or 80) if sys.stdout.isatty() else None


class Table:
    """Printed as its rows arrive, so a listing of any length takes bounded memory. Columns widen when they must.

    A pipe gets one whole line for each row. A terminal gets the last column wrapped, and the `clipped` ones cut short.
    """

    def __init__(self, *headings: str, clipped: Sequence[str] = ()) -> None:
        self._headings = headings
        self._clipped = [headings.index(heading) for heading in clipped]
        self._widths = [0] * (len(headings) - 1)
        self._screen = terminal_width()
        self.empty = True

    def add(self, rows: Iterable[Sequence[str]]) -> None:
        for batch in batches(rows):
            if self.empty and any(self._headings):
                batch.insert(0, self._headings)
            self.empty = False
            _write(self._rendered(batch))

    def _rendered(self, rows: list[Sequence[str]]) -> str:
        *columns, tails = ([safe(cell) or "-" for cell in column] for column in zip(*rows, strict=True))
        for number, column in enumerate(columns):
            if self._screen and number in self._clipped:
                column[:] = (_clip(cell, max(12, self._screen // 6)) for cell in column)
            if "".join(column).isascii():
                width = self._widths[number] = max(self._widths[number], *map(len, column))
                column[:] = [cell.ljust(width) for cell in column]
            else:
                width = self._widths[number] = max(self._widths[number], *map(_cells, column))
                column[:] = [cell + " " * (width - _cells(cell)) for cell in column]
        if self._screen:
            tails = [self._wrapped(tail, self._screen) for tail in tails]
        return "\n".join(map(_GAP.join, zip(*columns, tails, strict=True))) + "\n"

    def _wrapped(self, tail: str, screen: int) -> str:
        from textwrap import wrap

        indent = sum(self._widths) + len(_GAP) * len(self._widths)
        if _cells(tail) <= screen - indent:
            return tail
        own_line = screen - indent < _NARROWEST_TAIL
        margin = "\n" + " " * (4 if own_line else indent)
        room = (screen - len(margin) + 1) * len(tail) // _cells(tail)
        wrapped = margin.join(wrap(tail, max(room, 8), break_on_hyphens=False))
        return margin + wrapped if own_line else wrapped


def _clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _cells(text: str) -> int:
    """How many of a terminal's columns the text fills."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text) or 1


def _write(text: str) -> None:
    write_bytes(text.encode(sys.stdout.encoding, "backslashreplace"))


def batches(rows: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, _BATCH)):
        yield batch
