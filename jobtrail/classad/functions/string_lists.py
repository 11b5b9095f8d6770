"""Functions of lists that are written as one string, such as "a, b, c"."""

from collections.abc import Callable

from jobtrail.classad.functions.numbers import as_real, to_integer
from jobtrail.classad.functions.registry import ERROR_FIRST, builtin, string
from jobtrail.classad.scope import Scope
from jobtrail.classad.values import UNDEFINED, Value, folded

DELIMITERS = ", "
_SPACE = " \t\n\r\v\f"


def _pieces(scope: Scope, text: str, delimiters: str) -> list[str]:
    """What lies between the delimiters, empty or not."""
    if not delimiters:
        return [text]
    scope.charge(len(delimiters) * (1 + len(text) // 64))
    for delimiter in delimiters[1:]:
        text = text.replace(delimiter, delimiters[0])
    scope.charge(text.count(delimiters[0]))
    return text.split(delimiters[0])


def entries(scope: Scope, text: Value, delimiters: Value) -> list[str]:
    return [entry for piece in _pieces(scope, string(text), string(delimiters)) if (entry := piece.strip(_SPACE))]


@builtin("split")
def _split(scope: Scope, value: Value, delimiters: Value = ", \t") -> Value:
    """The items of a text.

    Delimiters in a row are one break, but repeating one that is no space gives an empty item.
    """
    text = string(value)
    result: list[Value] = []
    previous, at = "", 0
    for piece in _pieces(scope, text, string(delimiters)):
        at += len(piece)
        delimiter = text[at : at + 1]
        at += 1
        if piece:
            result.append(piece)
        elif delimiter and delimiter == previous:
            result.append("")
        if delimiter not in _SPACE:
            previous = delimiter
    return result


@builtin("stringListSize")
def _size(scope: Scope, text: Value, delimiters: Value = DELIMITERS) -> Value:
    return len(entries(scope, text, delimiters))


def _summary(name: str, summarise: Callable[[list[float]], float], empty: Value) -> None:
    @builtin(name)
    def summary(scope: Scope, text: Value, delimiters: Value = DELIMITERS) -> Value:
        words = entries(scope, text, delimiters)
        if not words:
            return empty
        scope.charge(6 * len(words))
        result = summarise([as_real(word) for word in words])
        return result if "".join(words).strip("+-0123456789") else to_integer(result)


_summary("stringListSum", sum, 0.0)
_summary("stringListAvg", lambda numbers: sum(numbers) / len(numbers), 0.0)
_summary("stringListMin", min, UNDEFINED)
_summary("stringListMax", max, UNDEFINED)


def _or(value: Value, default: str) -> str:
    return default if value is UNDEFINED else string(value)


def _membership(member: str, subset: str, fold: Callable[[str], str]) -> None:
    def listed(scope: Scope, text: Value, delimiters: Value) -> set[str]:
        return set(map(fold, entries(scope, _or(text, ""), _or(delimiters, DELIMITERS))))

    @builtin(member)
    def is_member(scope: Scope, wanted: Value, text: Value, delimiters: Value = DELIMITERS) -> Value:
        found = fold(_or(wanted, "")) in listed(scope, text, delimiters)
        return UNDEFINED if wanted is UNDEFINED and text is UNDEFINED else found

    @builtin(subset)
    def is_subset(scope: Scope, wanted: Value, text: Value, delimiters: Value = DELIMITERS) -> Value:
        needed = listed(scope, wanted, delimiters)
        found = needed <= listed(scope, text, delimiters) and (bool(needed) or not wanted)
        return UNDEFINED if wanted is UNDEFINED and text is UNDEFINED else found


_membership("stringListMember", "stringListSubsetMatch", str)
_membership("stringListIMember", "stringListISubsetMatch", folded)


@builtin("stringListsIntersect", strict=ERROR_FIRST)
def _intersect(scope: Scope, left: Value, right: Value, delimiters: Value = DELIMITERS) -> Value:
    return not set(entries(scope, left, delimiters)).isdisjoint(entries(scope, right, delimiters))
