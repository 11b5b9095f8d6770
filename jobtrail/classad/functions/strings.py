"""Functions of strings."""

import re
from collections.abc import Callable
from itertools import dropwhile, zip_longest

from jobtrail.classad.functions.registry import (
    ERROR_FIRST,
    UNDEFINED_FIRST,
    as_string,
    builtin,
    integer,
    string,
)
from jobtrail.classad.operators import RELATIONS
from jobtrail.classad.scope import CHARACTERS_PER_STEP, Scope
from jobtrail.classad.values import ERROR, UNDEFINED, Special, Value, folded, to_bytes, to_text

_NUMBER = re.compile(rb"(0*)(\d+)")


@builtin("string", strict=ERROR_FIRST)
def _string(scope: Scope, value: Value) -> Value:
    return as_string(scope, value)


@builtin("strcat")
def _strcat(scope: Scope, *values: Value) -> Value:
    for value in values:
        if isinstance(value, Special):
            return value
    return "".join(as_string(scope, value) for value in values)


@builtin("join", strict=(ERROR,))
def _join(scope: Scope, *values: Value) -> Value:
    """`join(separator, item, …)`, `join(separator, list)` or `join(list)`."""
    if len(values) == 1 and isinstance(values[0], list):
        values = ("", *values)
    if values == (UNDEFINED,):
        return UNDEFINED
    first, *rest = values or ("",)
    if len(rest) == 1 and isinstance(rest[0], list):
        rest = rest[0]
    if ERROR in rest:
        return ERROR
    parts = [as_string(scope, value) for value in rest if value is not UNDEFINED]
    if rest and not parts:
        return UNDEFINED
    separator = "" if first is UNDEFINED else as_string(scope, first)
    scope.charge(len(parts) + len(parts) * len(separator) // CHARACTERS_PER_STEP)
    return separator.join(dropwhile(lambda part: not part, parts))


@builtin("toUpper", strict=ERROR_FIRST)
def _to_upper(scope: Scope, value: Value) -> Value:
    return to_text(to_bytes(as_string(scope, value)).upper())


@builtin("toLower", strict=ERROR_FIRST)
def _to_lower(scope: Scope, value: Value) -> Value:
    return folded(as_string(scope, value))


@builtin("substr", strict=UNDEFINED_FIRST)
def _substr(scope: Scope, text: Value, offset: Value, length: Value | None = None) -> Value:
    rest = to_bytes(string(text))[integer(offset) :]
    return to_text(rest if length is None else rest[: integer(length)])


def _order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


@builtin("strcmp", strict=UNDEFINED_FIRST)
def _strcmp(scope: Scope, left: Value, right: Value) -> Value:
    return _order(to_bytes(as_string(scope, left)), to_bytes(as_string(scope, right)))


@builtin("stricmp", strict=UNDEFINED_FIRST)
def _stricmp(scope: Scope, left: Value, right: Value) -> Value:
    return _order(to_bytes(as_string(scope, left)).lower(), to_bytes(as_string(scope, right)).lower())


@builtin("versioncmp", strict=UNDEFINED_FIRST)
def _versioncmp(scope: Scope, first: Value, second: Value) -> int:
    """Byte order, except that runs of digits compare as numbers, and those with a leading zero as fractions."""
    left, right = to_bytes(as_string(scope, first)), to_bytes(as_string(scope, second))
    scope.charge(min(len(left), len(right)) // 2)
    for at, (ours, theirs) in enumerate(zip_longest(left, right, fillvalue=0)):
        if ours != theirs:
            start = len(left[:at].rstrip(b"0123456789"))
            a, b = _NUMBER.match(left, start), _NUMBER.match(right, start)
            if a and b:
                (our_zeros, our_digits), (their_zeros, their_digits) = a.groups(), b.groups()
                if our_zeros != their_zeros:
                    return len(their_zeros) - len(our_zeros)
                if not our_zeros and len(our_digits) != len(their_digits):
                    return len(our_digits) - len(their_digits)
            return ours - theirs
    return 0


def _version_test(name: str, relation: Callable[[int, int], bool]) -> None:
    builtin(name, strict=UNDEFINED_FIRST)(lambda scope, left, right: relation(_versioncmp(scope, left, right), 0))


for _suffix, _sign in {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "=="}.items():
    _version_test("version" + _suffix, RELATIONS[_sign])


@builtin("version_in_range")
def _version_in_range(scope: Scope, version: Value, lowest: Value, highest: Value) -> Value:
    if UNDEFINED in (lowest, highest):
        return UNDEFINED
    if isinstance(version, Special) or ERROR in (lowest, highest):
        return ERROR
    return _versioncmp(scope, lowest, version) <= 0 and _versioncmp(scope, version, highest) <= 0


@builtin("splitUserName")
def _split_user_name(scope: Scope, name: Value) -> Value:
    user, _, domain = string(name).partition("@")
    return [user, domain]


@builtin("splitSlotName")
def _split_slot_name(scope: Scope, name: Value) -> Value:
    slot, found, machine = string(name).partition("@")
    return [slot, machine] if found else ["", slot]
