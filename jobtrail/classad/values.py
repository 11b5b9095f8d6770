"""What an expression can be worth, and how a value is written down."""

import math
import re
from enum import Enum
from typing import TYPE_CHECKING, Final, TypeAlias

if TYPE_CHECKING:
    from jobtrail.classad.scope import Ad
    from jobtrail.classad.tree import Node


class Special(Enum):
    """The two values that are not data. Both are false in Python, as neither satisfies a requirement."""

    UNDEFINED = "undefined"
    ERROR = "error"

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    def __bool__(self) -> bool:
        return False


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR


class Record:
    """An ad as a value: `[a = 1; b = a + 1]`, or a whole ad such as `TARGET`, which has no tree and no outer record."""

    __slots__ = ("ad", "outer", "target", "tree")

    def __init__(
        self, ad: "Ad", target: "Ad | None", outer: "Record | None" = None, tree: "Node | None" = None
    ) -> None:
        self.ad = ad
        self.target = target
        self.outer = outer
        self.tree = tree

    @property
    def names(self) -> list[str]:
        """The names as written. Those of a whole ad cannot be listed."""
        return list({name.lower(): name for name in self.tree.labels}.values()) if self.tree else []

    @property
    def source(self) -> str:
        return str(self.tree) if self.tree else "[ ]"

    def __repr__(self) -> str:
        return self.source


Value: TypeAlias = bool | int | float | str | list["Value"] | Special | Record

MIN_INTEGER = -(2**63)
MAX_INTEGER = 2**63 - 1

ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}
_ESCAPE_OF = {character: "\\" + letter for letter, character in ESCAPES.items()} | {'"': '\\"', "'": "\\'"}
_NEEDS_ESCAPE = {quote: re.compile(rf"[{quote}\\\x01-\x1f\x7f-\x9f]") for quote in "\"'"}


def is_true(value: Value) -> bool:
    """Whether a value satisfies a requirement: true, or a number other than zero."""
    return value is True or (value is not False and isinstance(value, (int, float)) and value != 0)


def wrapped(number: int) -> int:
    """The number as a signed 64-bit integer holds it."""
    return number if MIN_INTEGER <= number <= MAX_INTEGER else (number - MIN_INTEGER) % 2**64 + MIN_INTEGER


def to_bytes(text: str) -> bytes:
    """The text in UTF-8, as HTCondor measures, cuts, matches and changes the case of strings as bytes."""
    return text.encode(errors="surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode(errors="replace")


def folded(text: str) -> str:
    """The text with its ASCII letters, and no others, in lower case."""
    return text.lower() if text.isascii() else to_text(to_bytes(text).lower())


def quoted(text: str, quote: str = '"') -> str:
    def escape(match: re.Match[str]) -> str:
        return _ESCAPE_OF.get(match[0]) or "".join(f"\\{byte:03o}" for byte in match[0].encode())

    return quote + _NEEDS_ESCAPE[quote].sub(escape, text) + quote


def literal(value: Value) -> str:
    """Source text that evaluates to the value."""
    match value:
        case bool():
            return "true" if value else "false"
        case float() if not math.isfinite(value):
            if math.isnan(value):
                return 'real("NaN")'
            return 'real("INF")' if value > 0 else 'real("-INF")'
        case int() | float():
            return repr(value)
        case str():
            return quoted(value)
        case list():
            return "{" + ", ".join(map(literal, value)) + "}"
        case Special():
            return value.value
        case _:
            return value.source


def printed(value: Value) -> str:
    """The value as HTCondor prints it, which is what `string()` and `strcat()` must give."""
    if isinstance(value, float) and value and math.isfinite(value):
        return f"{value:.15E}"
    if isinstance(value, list):
        return "{ " + ",".join(map(printed, value)) + " }"
    return literal(value)
