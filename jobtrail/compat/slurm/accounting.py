"""The tables of `sacct`, `sstat`, `sshare` and `sacctmgr`.

In their fields, the usual width stands in place of the spellings. One below zero is flush left.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from jobtrail.compat.output import advise, say_all
from jobtrail.compat.slurm.columns import Column, Field
from jobtrail.compat.slurm.command import Arguments
from jobtrail.events.errors import Invalid
from jobtrail.rendering.text import safe

T = TypeVar("T")

_ITEM = re.compile(r"(\w+)(?:%(-?[0-9]{1,4})?)?")
_NAMES_IN_A_LINE = 4


def fields(widths: str, values: Mapping[str, Callable[[T], object]]) -> list[Field[T]]:
    """From words like `MaxPages%8`. Those that have no value are blank."""
    pairs = (word.split("%") for word in widths.split())
    return [Field(width, heading, values.get(heading, _blank)) for heading, width in pairs]


def _blank(row: object) -> str:
    return ""


def column(known: Sequence[Field[T]], item: str) -> Column[T]:
    """From the start of a field's name, and perhaps a width, like `jobid%20`."""
    match = _ITEM.fullmatch(item)
    named = [field for field in known if match and field.heading.lower().startswith(match[1].lower())]
    if not (match and named):
        raise Invalid(f'Invalid field requested: "{item[:80]}"')
    field = min(named, key=lambda field: field.heading.lower())
    width = int(match[2] or field.spellings)
    return Column(field, abs(width), width > 0, " ")


def tell_of_blanks(command: str, columns: list[Column[T]]) -> None:
    if blank := [column.field.heading for column in columns if column.field.value is _blank]:
        advise(f"{command}: note: not measured or not kept, and so left blank: {', '.join(blank)}")


def list_fields(known: Sequence[Field[T]], width: int = 19) -> None:
    """For --helpformat."""
    names = [name.ljust(width) for name in sorted((field.heading for field in known), key=str.lower)]
    say_all(" ".join(names[at : at + _NAMES_IN_A_LINE]) for at in range(0, len(names), _NAMES_IN_A_LINE))


def cells(columns: list[Column[T]], row: T) -> list[str]:
    return [str(column.field.value(row)) for column in columns]


def table(typed: Arguments, columns: list[Column[T]], rows: Iterable[list[str]]) -> Iterator[str]:
    is_parsable, delimiter = "parsable" in typed or "parsable2" in typed, typed.get("delimiter") or "|"

    def line(texts: list[str], mark: str = "+") -> str:
        if is_parsable:
            return delimiter.join(texts if "parsable2" in typed else [*texts, ""])
        pairs = zip(columns, map(safe, texts), strict=True)
        return "".join(
            it.cell(text[: it.width - len(mark)] + mark if len(text) > it.width > 0 else text) for it, text in pairs
        )

    if "noheader" not in typed:
        yield line([column.field.heading for column in columns], mark="")
        if not is_parsable:
            yield line(["-" * column.width for column in columns])
    yield from map(line, rows)
