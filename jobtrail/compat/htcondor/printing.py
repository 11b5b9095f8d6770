"""The forms in which every listing can print its ads: -af, -format, -long and -json."""

import json
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Protocol

from jobtrail.ads import parsed
from jobtrail.classad.expression import ERROR, UNDEFINED, Expression, Meter, Value, is_true, literal
from jobtrail.compat.htcondor.options import Options
from jobtrail.events.errors import Invalid
from jobtrail.rendering.text import safe
from jobtrail.terminal import output

OPTIONS = ("af EXPR...", "auto|format EXPR...", "f|ormat FORMAT EXPR", "l|ong", "js|on", "at|tributes NAME,NAME")

_AF_LETTERS = "jlhVr,tng"
_CONVERSION = re.compile(r"%%|%(?P<flags>[-+ #0]*[0-9]{0,4}(?:\.[0-9]{1,4})?)l*(?P<kind>.?)", re.DOTALL)
_CHUNK = 2000


class Ad(Protocol):
    def get(self, name: str, /) -> Value | Expression | None: ...


class Listed(Ad, Protocol):
    def names(self) -> Iterable[str]:
        """Spelt as HTCondor spells them."""


class PlainAd:
    def __init__(self, *layers: dict[str, Value | Expression]) -> None:
        """A later layer's value and spelling win."""
        self._entries = {name.lower(): (name, value) for layer in layers for name, value in layer.items()}

    def get(self, name: str, /) -> Value | Expression | None:
        return self._entries[name][1] if name in self._entries else None

    def names(self) -> Iterable[str]:
        return (name for name, _ in self._entries.values())


def value_of(expression: Value | Expression | None, ad: Ad, target: Ad | None = None) -> Value:
    if isinstance(expression, Expression):
        return expression.evaluate(ad, target, Meter(int(time.time())))
    return UNDEFINED if expression is None else expression


def plain(value: Value) -> str:
    return value if isinstance(value, str) else source_of(value)


def say(lines: Iterable[str]) -> None:
    _write(f"{safe(line)}\n" for line in lines)


class Constraint:
    """All the expressions of -constraint."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.expressions = [parsed(source, "-constraint") for source in sources]

    def admits(self, ad: Ad) -> bool:
        return all(is_true(value_of(expression, ad)) for expression in self.expressions)


class Printer:
    """False unless one of these forms was asked for."""

    def __init__(self, options: Options) -> None:
        chosen = [each for each in options.given if each.name in ("af", "autoformat")]
        self._letters = "".join(each.letters for each in chosen)
        if unknown := set(self._letters) - set(_AF_LETTERS):
            raise Invalid(f"-af has no modifier {min(unknown)!r}; it has {' '.join(_AF_LETTERS)}")
        self._columns = [parsed(source, "-af") for each in chosen for source in each.values]
        self._formats = [_Format(*each.values) for each in options.given if each.name == "format"]
        self._only = {name.lower() for names in options.values("attributes") for name in re.split("[, ]+", names)}
        self._is_json = "json" in options
        self.prints_whole_ads = "long" in options or self._is_json or bool(self._only)
        self.expressions = [*self._columns, *(each.expression for each in self._formats)]
        if self.prints_whole_ads + bool(self._columns) + bool(self._formats) > 1:
            raise Invalid("give only one of -af, -format, and -long or -json")

    def __bool__(self) -> bool:
        return self.prints_whole_ads or bool(self.expressions)

    def print(self, ads: Iterable[Listed]) -> None:
        if self._columns:
            _write(self._table(ads))
        elif self._formats:
            _write(each.filled(ad) for ad in ads for each in self._formats)
        elif self._is_json:
            _write(_json_list(map(self._whole, ads)))
        else:
            for ad in ads:
                say([*(f"{name} = {source_of(value)}" for name, value in self._whole(ad).items()), ""])

    def _whole(self, ad: Listed) -> dict[str, Value | Expression]:
        names = sorted((name for name in ad.names() if not self._only or name.lower() in self._only), key=str.lower)
        values = ((name, ad.get(name.lower())) for name in names)
        return {name: _settled(value, ad) for name, value in values if value is not None}

    def _table(self, ads: Iterable[Ad]) -> Iterator[str]:
        letters = self._letters
        labels = ["ID"] * ("j" in letters) + [safe(column.source) for column in self._columns]
        rows: Iterable[list[str]] = map(self._cells, ads)
        if "l" in letters:
            rows = ([f"{label} = {cell}" for label, cell in zip(labels, row, strict=True)] for row in rows)
        elif "h" in letters:
            rows = [labels, *rows]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            rows = [list(map(str.ljust, row, widths)) for row in rows]
        after = "\n" if "n" in letters else "," * ("," in letters)
        before = "\t" if "t" in letters else " " * ("g" not in letters)
        return ("\n" * ("g" in letters) + (after + before).join(row) + "\n" for row in rows)

    def _cells(self, ad: Ad) -> list[str]:
        if "r" in self._letters:
            cells = [source_of(_unevaluated(column, ad)) for column in self._columns]
        else:
            cells = [(source_of if "V" in self._letters else plain)(value_of(column, ad)) for column in self._columns]
        job = [f"{ad.get('clusterid')}.{ad.get('procid')}"] if "j" in self._letters else []
        return job + list(map(safe, cells))


class _Format:
    """A printf format with at most one conversion. An undefined value prints nothing, except under %v and %V."""

    def __init__(self, text: str, source: str) -> None:
        self.expression = parsed(source, "-format")
        self._text = text.replace(r"\n", "\n").replace(r"\t", "\t")
        kinds = [match["kind"] for match in _CONVERSION.finditer(self._text) if match[0] != "%%"]
        if len(kinds) > 1 or not set(kinds) <= set("dixXoufeEgGsvV"):
            raise Invalid(f"-format takes at most one of %d, %f, %s, %v and their like, which {text[:80]!r} is not")
        self._kind = kinds[0] if kinds else "s"

    def filled(self, ad: Ad) -> str:
        value, kind = value_of(self.expression, ad), self._kind
        if kind in "svV":
            if kind == "s" and (value is UNDEFINED or value is ERROR):
                return ""
            return self._with("s", safe(source_of(value) if kind == "V" else plain(value)))
        if not isinstance(value, int | float) or not math.isfinite(value):
            return ""
        return self._with(kind, value if kind in "feEgG" else int(value))

    def _with(self, kind: str, value: str | float) -> str:
        return _CONVERSION.sub(
            lambda match: "%" if match[0] == "%%" else f"%{match['flags']}{kind}" % value, self._text
        )


def _unevaluated(column: Expression, ad: Ad) -> Value | Expression:
    if column.tree.kind != "name":
        return column
    return UNDEFINED if (value := ad.get(column.tree.name)) is None else value


def _settled(value: Value | Expression, ad: Ad) -> Value | Expression:
    """An expression that depends on nothing, as its value."""
    is_constant = isinstance(value, Expression) and not (value.references or value.opaque or value.uses_clock)
    return value_of(value, ad) if is_constant else value


def source_of(value: Value | Expression) -> str:
    if isinstance(value, list):
        return "{ " + ",".join(map(source_of, value)) + " }"
    return value.source if isinstance(value, Expression) else literal(value)


def _as_json(value: Value | Expression) -> object:
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return None if value is UNDEFINED else f"/Expr({source_of(value)})/"


def _json_list(ads: Iterator[dict[str, Value | Expression]]) -> Iterator[str]:
    """Nothing at all for no ads."""
    texts = (json.dumps({name: _as_json(value) for name, value in ad.items()}, indent=2) for ad in ads)
    # HTCondor's readers know an expression from a string by the escaped slashes.
    texts = (re.sub(r'"/Expr\((.*)\)/"', r'"\\/Expr(\1)\\/"', text) for text in texts)
    if first := next(texts, None):
        yield from chain([f"[\n{first}\n"], (f",\n{text}\n" for text in texts), ["]\n"])


def _write(pieces: Iterator[str]) -> None:
    while chunk := list(islice(pieces, _CHUNK)):
        output.prose("".join(chunk))
