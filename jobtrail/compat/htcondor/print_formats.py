"""The files of `-print-format`, which describe a table: SELECT, a line for each column, WHERE, GROUP BY and SUMMARY."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import PurePath

from jobtrail.ads import parsed
from jobtrail.classad.expression import UNDEFINED, Expression, Value
from jobtrail.compat.htcondor import ad_files, wording
from jobtrail.compat.htcondor.columns import Column, table
from jobtrail.compat.htcondor.plain_ads import Ad, Constraint, number_in, plain, sort_key, text_in, value_of
from jobtrail.compat.htcondor.printf import Format
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US

_WORD = re.compile(r""""[^"]*"|'[^']*'|\S+""")
_OF_SELECT = {"LABEL": 0, "SEPARATOR": 1, "UNIQUE": 0, "BARE": 0, "NOTITLE": 0, "NOHEADER": 0, "NOSUMMARY": 0}
_OF_A_COLUMN = {
    **dict.fromkeys(("AS", "PRINTF", "PRINTAS", "WIDTH", "OR"), 1),
    **dict.fromkeys(("ALWAYS", "FIT", "TRUNCATE", "LEFT", "RIGHT", "NOPREFIX", "NOSUFFIX"), 0),
}
_OF_A_KEY = {"ASCENDING": 0, "DESCENDING": 0, "DECENDING": 0}


def _of_number(worded: Callable[[int], str]) -> Callable[[Value, Ad], str]:
    return lambda value, _: worded(int(number_in({"value": value}, "value")))


def _command(_: Value, ad: Ad) -> str:
    command = f"{PurePath(text_in(ad, 'cmd')).name} {text_in(ad, 'arguments') or text_in(ad, 'args')}"
    return text_in(ad, "jobdescription") or command.strip()


_RENDERINGS: dict[str, Callable[[Value, Ad], str]] = {
    **dict.fromkeys(("DATE", "QDATE", "DUE_DATE"), _of_number(lambda seconds: wording.date(seconds * SECOND_US))),
    **dict.fromkeys(("TIME", "RUNTIME"), _of_number(wording.duration)),
    **dict.fromkeys(("ELAPSED_TIME", "ACTIVITY_TIME"), _of_number(wording.time_since)),
    **dict.fromkeys(("JOB_COMMAND", "JOB_DESCRIPTION"), _command),
    "CPU_TIME": lambda _, ad: wording.duration(int(number_in(ad, "remotewallclocktime"))),
    "OWNER": lambda _, ad: text_in(ad, "owner"),
    "DAG_OWNER": lambda _, ad: text_in(ad, "dagnodename") or text_in(ad, "owner"),
    "BATCH_NAME": lambda _, ad: text_in(ad, "jobbatchname"),
    "REMOTE_HOST": lambda _, ad: text_in(ad, "remotehost"),
    "JOB_ID": lambda _, ad: f"{text_in(ad, 'clusterid')}.{text_in(ad, 'procid')}",
    "JOB_STATUS": _of_number(lambda status: wording.STATUSES.get(status, "??")[0]),
    "JOB_STATUS_RAW": _of_number(lambda status: wording.STATUSES.get(status, "??")[1].title()),
    "JOB_UNIVERSE": _of_number(lambda universe: wording.UNIVERSES.get(universe, "Unknown")),
    "MEMORY_USAGE": lambda _, ad: f"{number_in(ad, 'memoryusage'):.1f}",
    "LOAD_AVG": lambda value, _: f"{number_in({'value': value}, 'value'):.3f}",
    "PLATFORM": lambda _, ad: f"{text_in(ad, 'arch')}/{text_in(ad, 'opsys')}",
    "ACTIVITY_CODE": lambda _, ad: text_in(ad, "state")[:1] + text_in(ad, "activity")[:1].lower(),
    "READABLE_BYTES": _of_number(wording.size),
    "READABLE_KB": _of_number(lambda amount: wording.size(amount * 2**10)),
    "READABLE_MB": _of_number(lambda amount: wording.size(amount * 2**20)),
}


class Layout:
    """What one file says. Raises Invalid."""

    def __init__(self, path: str) -> None:
        self.expressions: list[Expression] = []
        self._columns: list[Column] = []
        self.conditions: list[str] = []
        self._keys: list[tuple[Expression, bool]] = []
        self._flags: dict[str, str] = {}
        self._joins_next = False
        self._read_plain_line = self._add_column
        for number, line in enumerate(map(str.strip, ad_files.text_of(path).split("\n")), 1):
            try:
                if line and not line.startswith("#"):
                    self._read(line)
            except Invalid as error:
                raise Invalid(f"{path}, line {number}: {error}") from None
        if not self._columns:
            raise Invalid(f"{path} names no column; each is a line after SELECT")

    @property
    def has_title(self) -> bool:
        return self._flags.keys().isdisjoint(("BARE", "NOTITLE"))

    @property
    def has_summary(self) -> bool:
        return self._flags.keys().isdisjoint(("BARE", "NOSUMMARY"))

    def lines(self, ads: Iterable[Ad]) -> Iterable[str]:
        chosen = list(filter(Constraint(self.conditions).admits, ads))
        for key, is_descending in reversed(self._keys):
            chosen.sort(key=lambda ad: sort_key(value_of(key, ad)), reverse=is_descending)
        if "LABEL" in self._flags:
            between = self._flags.get("SEPARATOR", " = ")
            lines: Iterator[str] = (
                " ".join(f"{each.heading}{between}{each.cell(ad)}" for each in self._columns) for ad in chosen
            )
        else:
            has_header = self._flags.keys().isdisjoint(("BARE", "NOHEADER"))
            lines = islice(table(self._columns, chosen), 0 if has_header else 1, None)
        return dict.fromkeys(lines) if "UNIQUE" in self._flags else lines

    def _read(self, line: str) -> None:
        keyword, rest = [*line.split(maxsplit=1), ""][:2]
        match keyword.upper():
            case "SELECT":
                unknown, self._flags = _parts(f"SELECT {rest}", _OF_SELECT)
                if unknown != "SELECT":
                    raise Invalid(f"`{unknown[:80]}` is not supported; SELECT takes {', '.join(_OF_SELECT)}")
            case "WHERE" | "AND":
                self.expressions.append(parsed(rest, keyword))
                self.conditions.append(rest)
            case "GROUP":
                self._read_plain_line = self._add_key
                if key := re.sub(r"(?i)^BY\b\s*", "", rest):
                    self._add_key(key)
            case "SUMMARY" if rest.upper() in ("", "STANDARD", "NONE"):
                self._flags |= {"NOSUMMARY": ""} if rest.upper() == "NONE" else {}
            case _:
                self._read_plain_line(line)

    def _add_key(self, line: str) -> None:
        source, given = _parts(line, _OF_A_KEY)
        self.expressions.append(key := parsed(source, "GROUP BY"))
        self._keys.append((key, bool(given) and "ASCENDING" not in given))

    def _add_column(self, line: str) -> None:
        source, given = _parts(line, _OF_A_COLUMN)
        self.expressions.append(expression := parsed(source, "the column"))
        if not re.fullmatch(r"(?i)AUTO|-?[0-9]{1,4}", typed := given.get("WIDTH", "AUTO")):
            raise Invalid(f"WIDTH needs a number or AUTO, not {typed[:80]!r}")
        width = 0 if typed.upper() == "AUTO" else int(typed)
        if "LEFT" in given:
            width = -abs(width)
        elif "RIGHT" in given:
            width = abs(width) or 1
        joins, self._joins_next = self._joins_next and "NOPREFIX" in given, "NOSUFFIX" in given
        heading = given.get("AS", source).ljust(0 if "LABEL" in self._flags else abs(width))
        self._columns.append(Column(heading, _cell(expression, given), width, "TRUNCATE" in given, joins))


def _parts(line: str, keywords: dict[str, int]) -> tuple[str, dict[str, str]]:
    """What comes before the first keyword, and each keyword's value."""
    words = list(_WORD.finditer(line))
    first = next((at for at, word in enumerate(words) if at and word[0].upper() in keywords), len(words))
    given, rest = {}, (word[0] for word in words[first:])
    for word in rest:
        if (keyword := word.upper()) not in keywords:
            raise Invalid(f"{word[:80]!r} is not supported here; there are {', '.join(keywords)}")
        if (value := next(rest, None) if keywords[keyword] else "") is None:
            raise Invalid(f"{keyword} needs a value")
        given[keyword] = value[1:-1] if value[:1] in ("'", '"') else value
    return line[: words[first - 1].end()], given


def _cell(expression: Expression, given: dict[str, str]) -> Callable[[Ad], str]:
    rendering = _RENDERINGS.get(name := given.get("PRINTAS", "").upper())
    if name and not rendering:
        raise Invalid(f"PRINTAS {name[:80]} is not supported; there are {', '.join(sorted(_RENDERINGS))}")
    form = Format(given["PRINTF"], expression) if "PRINTF" in given else None

    def cell(ad: Ad) -> str:
        value = value_of(expression, ad)
        if value is UNDEFINED and "OR" in given and "ALWAYS" not in given:
            return given["OR"]
        if rendering:
            return rendering(value, ad)
        return form.filled(ad) if form else plain(value)

    return cell
