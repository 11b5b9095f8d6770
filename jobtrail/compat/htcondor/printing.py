"""The forms in which every listing can print its ads: -af, -format, -print-format, -long, -json and -xml."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from jobtrail.ads import parsed
from jobtrail.classad.expression import Expression
from jobtrail.compat.htcondor.ad_forms import FORMS
from jobtrail.compat.htcondor.options import Options
from jobtrail.compat.htcondor.plain_ads import Ad, Attributes, Listed, number_in, plain, settled, source_of, value_of
from jobtrail.compat.htcondor.printf import Format, unevaluated
from jobtrail.events.errors import Invalid
from jobtrail.rendering.text import safe
from jobtrail.terminal import output

if TYPE_CHECKING:
    from jobtrail.compat.htcondor.print_formats import Layout

OPTIONS = (
    "af EXPR...", "auto|format EXPR...", "f|ormat FORMAT EXPR", "pr|int-format FILE", "l|ong",
    "js|on", "jsonl", "x|ml", "at|tributes NAME,NAME", "w|ide",
)  # fmt: skip

_AF_LETTERS = "jlhVr,tng"


def say(lines: Iterable[str], width: int | None = None) -> None:
    _write(f"{safe(line)[:width]}\n" for line in lines)


class Printer:
    """Prints ads in the form that was asked for, and is false if none was. `target` is the expressions' other ad."""

    def __init__(self, options: Options, target: Ad | None = None) -> None:
        self._letters, self._target = options.letters("af", "autoformat"), target
        if unknown := set(self._letters) - set(_AF_LETTERS):
            raise Invalid(f"-af has no modifier {min(unknown)!r}; it has {' '.join(_AF_LETTERS)}")
        self._is_table = "af" in options or "autoformat" in options
        self._columns = list(_columns(options))
        self._only = {name.lower() for names in options.values("attributes") for name in re.split("[, ]+", names)}
        self.form = _form(options)
        self.layout = _layout(path) if (path := options.last("print-format")) else None
        self.width = _width(options.letters("wide"))
        """At which a table is cut off."""
        self.expressions = [*map(_expression, self._columns), *(self.layout.expressions if self.layout else ())]
        if bool(self.form) + bool(self._columns) + bool(self.layout) > 1:
            raise Invalid("give only one of -af or -format, -print-format, and -long, -json or -xml")

    def __bool__(self) -> bool:
        return bool(self.form or self.expressions)

    def print(self, ads: Iterable[Listed]) -> None:
        if self.form:
            _write(FORMS[self.form](whole(ad, self._only) for ad in ads))
        elif self.layout:
            say(self.layout.lines(ads), self.width)
        elif self._is_table:
            _write(self._table(ads))
        else:
            _write(self._cell(each, ad) for ad in ads for each in self._columns)

    def _table(self, ads: Iterable[Ad]) -> Iterator[str]:
        letters = self._letters
        labels = [safe(_expression(column).source) for column in self._columns]
        if "j" in letters:
            labels.insert(0, "ID")
        rows: Iterable[list[str]] = map(self._cells, ads)
        if "l" in letters:
            rows = ([f"{label} = {cell}" for label, cell in zip(labels, row, strict=True)] for row in rows)
        elif "h" in letters:
            rows = [[" ID     ", *labels[1:]] if "j" in letters else labels, *rows]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            rows = [list(map(str.ljust, row, widths)) for row in rows]
        above, between = "\n" if "g" in letters else "", _separator(letters)
        return (f"{above}{between.join(row)}\n" for row in rows)

    def _cells(self, ad: Ad) -> list[str]:
        job = [f"{int(number_in(ad, 'clusterid'))}.{int(number_in(ad, 'procid'))}"] if "j" in self._letters else []
        return job + [self._cell(column, ad) for column in self._columns]

    def _cell(self, column: Expression | Format, ad: Ad) -> str:
        if isinstance(column, Format):
            return column.filled(ad, self._target)
        if "r" in self._letters:
            return safe(source_of(unevaluated(column, ad)))
        return safe((source_of if "V" in self._letters else plain)(value_of(column, ad, self._target)))


def whole(ad: Listed, only: set[str] | None = None) -> Attributes:
    names = sorted((name for name in ad.names() if not only or name.lower() in only), key=str.lower)
    values = ((name, ad.get(name.lower())) for name in names)
    return {name: settled(value) for name, value in values if value is not None}


def _separator(letters: str) -> str:
    """What the modifiers of -af put between two cells."""
    comma, blank = "," if "," in letters else "", "" if "g" in letters else " "
    return ("\n" if "n" in letters else comma) + ("\t" if "t" in letters else blank)


def _columns(options: Options) -> Iterator[Expression | Format]:
    for each in options.given:
        if each.name == "format":
            yield Format(each.values[0], parsed(each.values[1], "-format"))
        elif each.name in ("af", "autoformat"):
            yield from (parsed(source, "-af") for source in each.values)


def _expression(column: Expression | Format) -> Expression:
    return column.expression if isinstance(column, Format) else column


def _form(options: Options) -> str | None:
    """A plain -long yields to any other."""
    named = [each.letters or each.name for each in options.given if each.name in FORMS]
    if unknown := set(named) - {"auto", *FORMS}:
        raise Invalid(f"there is no form {min(unknown)[:80]!r}; there are {', '.join(FORMS)}")
    return next((form for form in reversed(named) if form not in ("long", "auto")), "long" if named else None)


def _layout(path: str) -> "Layout":
    from jobtrail.compat.htcondor.print_formats import Layout  # late, as start-up time counts

    return Layout(path)


def _width(typed: str) -> int | None:
    if not re.fullmatch("[0-9]{0,9}", typed):
        raise Invalid(f"-wide: needs a whole number, not {typed[:80]!r}")
    return int(typed or 0) or None


def _write(pieces: Iterable[str]) -> None:
    for batch in output.batches(pieces):
        output.prose("".join(batch))
