"""Ads as the commands hold them, and the values that they read from any ad."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from jobtrail.ads import parsed
from jobtrail.classad.expression import UNDEFINED, Expression, Meter, Value, is_true, literal

Attributes = dict[str, Value | Expression]


class Ad(Protocol):
    def get(self, name: str, /) -> Value | Expression | None: ...


class Listed(Ad, Protocol):
    def names(self) -> Iterable[str]:
        """Spelt as HTCondor spells them."""


class PlainAd:
    def __init__(self, *layers: Mapping[str, Value | Expression]) -> None:
        """A later layer's value and spelling win."""
        self._entries = {name.lower(): (name, value) for layer in layers for name, value in layer.items()}

    def get(self, name: str, /) -> Value | Expression | None:
        return self._entries[name][1] if name in self._entries else None

    def names(self) -> Iterable[str]:
        return (name for name, _ in self._entries.values())


class Constraint:
    """All the expressions of -constraint."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.expressions = [parsed(source, "-constraint") for source in sources]

    def admits(self, ad: Ad, target: Ad | None = None) -> bool:
        return all(is_true(value_of(expression, ad, target)) for expression in self.expressions)


def value_of(expression: Value | Expression | None, ad: Ad, target: Ad | None = None) -> Value:
    if isinstance(expression, Expression):
        return expression.evaluate(ad, target, Meter(int(time.time())))
    return UNDEFINED if expression is None else expression


def number_in(ad: Ad, name: str) -> float:
    """0 unless it is a number that a count or a time can be."""
    value = value_of(ad.get(name), ad)
    return value if isinstance(value, int | float) and math.isfinite(value) else 0


def text_in(ad: Ad, name: str, default: str = "") -> str:
    value = value_of(ad.get(name), ad)
    return default if value is UNDEFINED else plain(value)


def plain(value: Value) -> str:
    return value if isinstance(value, str) else source_of(value)


def source_of(value: Value | Expression) -> str:
    if isinstance(value, list):
        return "{ " + ",".join(map(source_of, value)) + " }"
    return value.source if isinstance(value, Expression) else literal(value)


def settled(value: Value | Expression) -> Value | Expression:
    """An expression that depends on nothing, as its value."""
    is_constant = isinstance(value, Expression) and not (value.references or value.opaque or value.uses_clock)
    return value_of(value, {}) if is_constant else value


def sort_key(value: Value) -> tuple[int, float, str]:
    """Numbers come first, and letter case does not count."""
    return (0, value, "") if isinstance(value, int | float) else (1, 0, plain(value).lower())
