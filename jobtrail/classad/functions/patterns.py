"""Regular expressions, matched by RE2 in linear time."""

import re
from functools import lru_cache
from typing import Any

from jobtrail.classad.functions.registry import ERROR_FIRST, WrongArgument, builtin, items, string
from jobtrail.classad.functions.string_lists import DELIMITERS, entries
from jobtrail.classad.scope import Scope
from jobtrail.classad.values import UNDEFINED, Value, to_bytes, to_text

_MAX_MEMORY = 32 * 1024
_STEPS_PER_SEARCH = 20
_STEPS_PER_REFUSED_PATTERN = 2000
_STEPS_PER_UNICODE_CLASS = 200
_STATES_PER_STEP = 32
_REPEAT_COUNT = re.compile(rb"(\d{1,4}),?\}")
_GROUP_REFERENCE = re.compile(rb"\\(\d)")
_KEPT_OR_LAYOUT = re.compile(rb"(\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*+\]?)|\s+|#[^\n]*", re.DOTALL)


@lru_cache(maxsize=256)
def _compiled(pattern: bytes, flags: str) -> Any:
    import re2  # only when needed, as it is slow to load

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = _MAX_MEMORY
    options.log_errors = False
    if "x" in flags:
        pattern = _KEPT_OR_LAYOUT.sub(rb"\1", pattern)
    if modes := flags.replace("x", ""):
        pattern = f"(?{modes})".encode() + pattern
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeDecodeError):  # the message quotes part of the pattern, perhaps half a character
        return None


class _Pattern:
    """A compiled pattern that charges its scope for its work.

    It charges for the worst case whether or not a cache helps, so that the cost depends only on the arguments.
    """

    def __init__(self, scope: Scope, pattern: Value, options: Value) -> None:
        source = to_bytes(string(pattern))
        self.scope = scope
        self.options = string(options).lower()
        scope.charge(len(source) + _STEPS_PER_UNICODE_CLASS * source.lower().count(rb"\p"))
        scope.charge(sum(map(int, _REPEAT_COUNT.findall(source))))
        self.program = _compiled(source, "".join(flag for flag in "imsx" if flag in self.options))
        if self.program is None:
            scope.charge(_STEPS_PER_REFUSED_PATTERN)
            raise WrongArgument
        self.size: int = self.program.programsize
        scope.charge(self.size + self.size**2 // 1024)  # compiling nested optional parts takes quadratic time

    def search(self, text: bytes, start: int = 0) -> Any:
        states = self.size * (len(text) - start) * (1 + self.program.groups // 8)
        self.scope.charge(_STEPS_PER_SEARCH + self.program.groups + states // _STATES_PER_STEP)
        return self.program.search(text, start)

    def matches(self, text: Value) -> bool:
        return self.search(to_bytes(string(text))) is not None

    def expand(self, template: bytes, match: Any) -> bytes:
        def group(reference: re.Match[bytes]) -> bytes:
            number = int(reference[1])
            if number > self.program.groups:
                raise WrongArgument
            text: bytes = match[number] or b""
            self.scope.charge(5 + len(text) // 16)
            return text

        self.scope.charge(len(template) // 16)
        return _GROUP_REFERENCE.sub(group, template)


@builtin("regexp", strict=ERROR_FIRST)
def _regexp(scope: Scope, pattern: Value, text: Value, options: Value = "") -> Value:
    return _Pattern(scope, pattern, options).matches(text)


@builtin("regexpMember", strict=ERROR_FIRST)
def _regexp_member(scope: Scope, pattern: Value, texts: Value, options: Value = "") -> Value:
    compiled = _Pattern(scope, pattern, options)
    result: Value = False
    for text in items(texts):
        if text is UNDEFINED:
            result = UNDEFINED
        elif compiled.matches(text):
            return True
    return result


@builtin("stringList_regexpMember")
def _string_list_regexp_member(
    scope: Scope, pattern: Value, text: Value, delimiters: Value = DELIMITERS, options: Value = ""
) -> Value:
    pattern, options = string(pattern), string(options)  # checked even if the list is empty
    words = entries(scope, text, delimiters)
    return any(map(_Pattern(scope, pattern, options).matches, words)) if words else UNDEFINED


def _substitution(name: str, implied: str) -> None:
    """Registers a function that substitutes. Option `f` keeps the text around a match, and `g` goes on after one."""

    @builtin(name, strict=ERROR_FIRST)
    def substitute(scope: Scope, pattern: Value, value: Value, replacement: Value, options: Value = "") -> Value:
        compiled = _Pattern(scope, pattern, options)
        text, template = to_bytes(string(value)), to_bytes(string(replacement))
        full, repeat = (option in (implied or compiled.options) for option in "fg")
        parts, start = [], 0
        while match := compiled.search(text, start):
            if repeat and match.start() == match.end():
                raise WrongArgument
            if full:
                parts.append(text[start : match.start()])
            parts.append(compiled.expand(template, match))
            start = match.end()
            if not repeat or start == len(text):
                break
        return to_text(b"".join(parts) + (text[start:] if full else b""))


_substitution("regexps", "")
_substitution("replace", "f")
_substitution("replaceAll", "fg")
