"""Source text as tokens."""

import re
from collections.abc import Iterator

from msgspec import Struct

from jobtrail.classad.values import ESCAPES, to_text

MAX_SOURCE = 8192
_EXCERPT = 20

_TOKEN = re.compile(
    r"""
      (?P<space>   \s+ | //[^\n]* | /\*.*?\*/ )
    | (?P<real>    \d*\.\d+ (?:[eE][-+]?\d+)? | \d+[eE][-+]?\d+ )
    | (?P<integer> \d+ )
    | (?P<name>    [A-Za-z_]\w* )
    | (?P<string>  "(?:[^"\\]|\\.)*+" )
    | (?P<quoted>  '(?:[^'\\]|\\.)*+' )
    | (?P<unclosed> ["'] | /\* )
    | (?P<symbol>  =\?= | =!= | >>> | << | >> | [<>=!]= | && | \|\| | \?: | . )
    """,
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_ESCAPE = re.compile(r"((?:\\(?:[0-3][0-7]{0,2}|[4-7][0-7]?))+)|\\(.)", re.DOTALL)
_WORDS = {"is": "=?=", "isnt": "=!="} | dict.fromkeys(("true", "false", "undefined", "error"), "keyword")


class ParseError(ValueError):
    """The text is not an expression. `position` is that of the first wrong character, counted from 1."""

    def __init__(self, message: str, position: int) -> None:
        super().__init__(message, position)
        self.position = position

    def __str__(self) -> str:
        return str(self.args[0])


class Token(Struct, frozen=True, gc=False):
    """One token, with its place in the source."""

    kind: str  # a symbol is its own kind
    text: str
    start: int
    end: int


def refusal(source: str, offset: int, expected: str) -> ParseError:
    if offset < len(source):
        found = repr(source[offset : offset + _EXCERPT])
    else:
        found = f"the end after {source[-_EXCERPT:]!r}" if source.strip() else "nothing"
    return ParseError(f"position {offset + 1}: expected {expected}, found {found}", offset + 1)


def tokens(source: str) -> Iterator[Token]:
    """Every token, and then one of kind `end`."""
    if len(source) > MAX_SOURCE:
        raise refusal(source, MAX_SOURCE, f"at most {MAX_SOURCE} characters")
    for match in _TOKEN.finditer(source):
        kind, text = str(match.lastgroup), match[0]
        if kind == "space":
            continue
        if kind == "unclosed":
            raise refusal(source, match.start(), f"a closing {text[::-1]} for this {text}")
        if kind == "symbol":
            kind = text
        elif kind == "name":
            kind = _WORDS.get(text.lower(), kind)
        elif kind in ("string", "quoted"):
            text = _unescaped(source, match.start() + 1, match.end() - 1)
        yield Token(kind, text, *match.span())
    yield Token("end", "", len(source), len(source))


def _unescaped(source: str, start: int, end: int) -> str:
    def replacement(match: re.Match[str]) -> str:
        if match[2]:
            return ESCAPES.get(match[2], match[2])
        data = bytes(int(digits, 8) for digits in match[1].split("\\")[1:])
        if 0 in data:
            raise refusal(source, start + match.start(), "an escape other than zero")
        return to_text(data)

    return _ESCAPE.sub(replacement, source[start:end])
