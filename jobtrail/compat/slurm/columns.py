"""Slurm's format strings, and its way of writing times and sizes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.rendering.text import safe

T = TypeVar("T")

_BY_LETTER = re.compile(r"%(\.?)-?([0-9]{0,4})(all|[A-Za-z])((?:[^%]|%%)*)")
_BY_NAME = re.compile(r"([\w-]*)(?::(\.?)([0-9]{0,4})(.*))?")
_USUAL_WIDTH = 20


class Field(NamedTuple, Generic[T]):
    spellings: str
    """Its letter, if it has one, and its names."""
    heading: str
    value: Callable[[T], object]


class Column(NamedTuple, Generic[T]):
    field: Field[T]
    width: int = 0
    to_right: bool = False
    suffix: str = ""

    def cell(self, value: object) -> str:
        text = safe(str(value))[: self.width or None]
        return (text.rjust(self.width) if self.to_right else text.ljust(self.width)) + self.suffix


class Layout(Generic[T]):
    """From a format like `%.18i %j` or, if `by_name`, like `JobID:.18,Name`."""

    def __init__(self, fields: Sequence[Field[T]], text: str, *, by_name: bool = False) -> None:
        self._fields = fields
        self._prefix = ""
        self.columns = [*map(self._named, filter(None, text.split(",")))] if by_name else [*self._lettered(text)]

    def lines(self, rows: Iterable[T], *, header: bool) -> Iterator[str]:
        if header:
            yield self._prefix + "".join(column.cell(column.field.heading) for column in self.columns)
        for row in rows:
            yield self._prefix + "".join(column.cell(column.field.value(row)) for column in self.columns)

    def _lettered(self, text: str) -> Iterator[Column[T]]:
        prefix = text[: len(re.split("%(?!%)", text.replace("%%", "__"))[0])]
        self._prefix = prefix.replace("%%", "%")
        if _BY_LETTER.sub("", text[len(prefix) :]):
            raise Invalid(f"Invalid format specification: {text[:80]!r}")
        for dot, width, letter, suffix in _BY_LETTER.findall(text, len(prefix)):
            if letter == "all":
                yield from (Column(each, suffix="|" * (each is not self._fields[-1])) for each in self._fields)
            else:
                yield Column(field(self._fields, letter), int(width or 0), bool(dot), suffix.replace("%%", "%"))

    def _named(self, item: str) -> Column[T]:
        if not (match := _BY_NAME.fullmatch(item.strip())):
            raise Invalid(f"Invalid format specification: {item[:80]!r}")
        width = _USUAL_WIDTH if match[3] is None else int(match[3] or 0)
        return Column(field(self._fields, match[1].lower()), width, bool(match[2]), match[4] or "")


def field(fields: Sequence[Field[T]], spelling: str) -> Field[T]:
    for each in fields:
        if spelling in each.spellings.split():
            return each
    raise Invalid(f"Invalid format specification: the field {spelling[:80]!r} is not supported")


def sort(rows: list[T], fields: Sequence[Field[T]], order: str) -> None:
    """By a list of letters like `P,t,-p`."""
    for sign, letter in reversed(re.findall(r"([+-]?)([^,+#-])", order)):
        value = field(fields, letter).value
        rows.sort(key=lambda row: _natural(value(row)), reverse=sign == "-")


def _natural(value: object) -> Any:
    """Numbers sort by size, also in text. Of two times like 9:59 and 1:00:00, the one with more parts is longer."""
    if isinstance(value, int | float):
        return value
    text = str(value)
    parts = [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]{1,18})", text))]
    return len(parts) if re.fullmatch("[0-9:-]+", text) else 99, parts


def clock(seconds: int) -> str:
    """Like 00:05:00 or 1-00:00:00."""
    days, rest = divmod(seconds, 86_400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def short_clock(seconds: int) -> str:
    """Like 5:00 or 1:30:00."""
    return re.sub("^(00:0?|0)", "", clock(seconds))


def timestamp(time_us: int | None, unknown: str = "Unknown") -> str:
    return datetime.fromtimestamp(time_us // SECOND_US).isoformat() if time_us else unknown
