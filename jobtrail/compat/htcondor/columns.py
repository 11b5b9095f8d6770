"""Tables of ads, whose columns widen to what they hold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from jobtrail.compat.htcondor.plain_ads import Ad, text_in
from jobtrail.rendering.text import safe

UNKNOWN = "[???]"


class Column(NamedTuple):
    heading: str
    cell: Callable[[Ad], str]
    width: int = 0
    """The least. Its cells are on the right if this is positive, as in printf."""
    is_cut: bool = False
    """Whether what is wider is cut short."""
    joins: bool = False
    """Whether there is no blank before it."""


def column(heading: str, width: int = 0, name: str = "", unknown: str = UNKNOWN) -> Column:
    """Of one attribute, by default that which the heading names."""
    return Column(heading, lambda ad: text_in(ad, (name or heading).lower(), unknown), width)


def table(columns: Sequence[Column], ads: Iterable[Ad]) -> Iterator[str]:
    """The headings, and a line for each ad."""
    rows = [[safe(each.heading) for each in columns], *([safe(each.cell(ad)) for each in columns] for ad in ads)]
    widths = [
        abs(each.width) if each.is_cut and each.width else max(abs(each.width), *map(len, cells))
        for each, cells in zip(columns, zip(*rows, strict=True), strict=True)
    ]
    gaps = ["", *("" if each.joins else " " for each in columns[1:])]
    for row in rows:
        yield "".join(
            gap + (cell.rjust(width) if each.width > 0 else cell.ljust(width))[:width]
            for gap, each, cell, width in zip(gaps, columns, row, widths, strict=True)
        )
