"""Functions of lists."""

from collections.abc import Callable, Iterable
from functools import reduce

from jobtrail.classad.functions.registry import ERROR_FIRST, UNDEFINED_FIRST, WrongArgument, builtin, items, string
from jobtrail.classad.operators import BINARY, RELATIONS
from jobtrail.classad.scope import CHARACTERS_PER_STEP, Scope
from jobtrail.classad.values import ERROR, UNDEFINED, Record, Value, to_bytes

_STEPS_PER_OPERATION = 2
_COMPARISONS = {sign: sign for sign in (*RELATIONS, "=?=", "=!=")} | {"is": "=?=", "isnt": "=!="}


@builtin("size", strict=ERROR_FIRST)
def _size(scope: Scope, value: Value) -> Value:
    if isinstance(value, Record):
        return len(value.names) if value.tree else ERROR
    return len(to_bytes(value) if isinstance(value, str) else items(value))


def _compared(scope: Scope, sign: str, candidates: Value, wanted: Value) -> Iterable[Value]:
    compare = BINARY[sign]
    steps = _STEPS_PER_OPERATION + (len(wanted) // CHARACTERS_PER_STEP if isinstance(wanted, str) else 0)
    for item in items(candidates):
        scope.charge(steps)
        yield compare(item, wanted)


@builtin("member", strict=UNDEFINED_FIRST)
def _member(scope: Scope, wanted: Value, candidates: Value) -> Value:
    return ERROR if isinstance(wanted, (list, Record)) else True in _compared(scope, "==", candidates, wanted)


@builtin("identicalMember")
def _identical_member(scope: Scope, wanted: Value, candidates: Value) -> Value:
    if candidates is UNDEFINED:
        return UNDEFINED
    return ERROR if isinstance(wanted, (list, Record)) else True in _compared(scope, "=?=", candidates, wanted)


def _quantifier(name: str, decisive: bool) -> None:
    @builtin(name)
    def compare(scope: Scope, sign: Value, candidates: Value, wanted: Value) -> Value:
        if sign is UNDEFINED:
            return UNDEFINED
        if string(sign) not in _COMPARISONS:
            return ERROR
        if candidates is UNDEFINED:
            return UNDEFINED
        for verdict in _compared(scope, _COMPARISONS[string(sign)], candidates, wanted):
            if verdict is ERROR:
                return ERROR
            if (verdict is True) is decisive:
                return decisive
        return not decisive


_quantifier("anyCompare", decisive=True)
_quantifier("allCompare", decisive=False)


def _numbers(scope: Scope, values: Value) -> list[int | float]:
    defined = [item for item in items(values) if item is not UNDEFINED]
    scope.charge(_STEPS_PER_OPERATION * len(defined))
    numbers = [item for item in defined if isinstance(item, (int, float))]
    if len(numbers) < len(defined):
        raise WrongArgument
    return numbers


@builtin("sum", strict=ERROR_FIRST)
def _sum(scope: Scope, values: Value) -> Value:
    numbers: list[Value] = [*_numbers(scope, values)]
    return reduce(BINARY["+"], numbers) if numbers else 0


@builtin("avg", strict=ERROR_FIRST)
def _avg(scope: Scope, values: Value) -> Value:
    count = len(_numbers(scope, values))
    return BINARY["/"](_sum(scope, values), float(count)) if count else 0


def _extreme(name: str, choose: Callable[[list[int | float]], int | float]) -> None:
    @builtin(name, strict=ERROR_FIRST)
    def extreme(scope: Scope, values: Value) -> Value:
        numbers = _numbers(scope, values)
        if not numbers:
            return UNDEFINED
        best = choose(numbers)
        if len(numbers) == 1:
            return best
        return float(best) if float in map(type, numbers) else int(best)


_extreme("min", min)
_extreme("max", max)
