"""Tests of type, conversions and arithmetic."""

import math
import re
from collections.abc import Callable
from hashlib import blake2b

from jobtrail.classad.functions.registry import ERROR_FIRST, WrongArgument, builtin
from jobtrail.classad.operators import quotient
from jobtrail.classad.scope import Scope
from jobtrail.classad.values import ERROR, MAX_INTEGER, MIN_INTEGER, UNDEFINED, Record, Value, folded, wrapped

_LEADING_NUMBER = re.compile(
    r"\s*+([-+]?(?:(?P<hex>0x[\da-f]+(?:\.[\da-f]*)?(?:p[-+]?\d+)?)|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|nan))",
    re.ASCII | re.IGNORECASE,
)


def _type_test(name: str, test: Callable[[Value], bool]) -> None:
    builtin(name)(lambda scope, value: test(value))


_type_test("isUndefined", lambda value: value is UNDEFINED)
_type_test("isError", lambda value: value is ERROR)
_type_test("isBoolean", lambda value: isinstance(value, bool))
_type_test("isInteger", lambda value: type(value) is int)
_type_test("isReal", lambda value: isinstance(value, float))
_type_test("isString", lambda value: isinstance(value, str))
_type_test("isList", lambda value: isinstance(value, list))
_type_test("isClassAd", lambda value: isinstance(value, Record))


def as_real(value: Value) -> float:
    """A number, or the number that a string starts with, as C's `strtod` reads it."""
    if isinstance(value, (int, float)):
        return float(value)
    if isinstance(value, str) and (match := _LEADING_NUMBER.match(value)):
        try:
            return float.fromhex(match[1]) if match["hex"] else float(match[1])
        except OverflowError:
            return -math.inf if match[1].startswith("-") else math.inf
    raise WrongArgument


def to_integer(number: float, rounding: Callable[[float], int] = math.trunc) -> int:
    """A real as an integer. One that does not fit becomes the lowest integer, as in HTCondor on x86-64."""
    return rounding(number) if MIN_INTEGER <= number <= MAX_INTEGER else MIN_INTEGER


@builtin("int", strict=ERROR_FIRST)
def _int(scope: Scope, value: Value) -> Value:
    return int(value) if isinstance(value, int) else to_integer(as_real(value))


@builtin("real", strict=ERROR_FIRST)
def _real(scope: Scope, value: Value) -> Value:
    return as_real(value)


@builtin("bool", strict=ERROR_FIRST)
def _bool(scope: Scope, value: Value) -> Value:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(folded(value), UNDEFINED)
    return value != 0 if isinstance(value, (int, float)) else ERROR


def _rounding(rounding: Callable[[float], int], *names: str) -> None:
    builtin(*names)(lambda scope, value: value if type(value) is int else to_integer(as_real(value), rounding))


_rounding(math.floor, "floor")
_rounding(math.ceil, "ceiling", "ceil")
_rounding(round, "round")


@builtin("pow")
def _pow(scope: Scope, base: Value, exponent: Value) -> Value:
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return to_integer(_power(base, exponent) + 0.5)
    return _power(as_real(base), as_real(exponent))


def _power(base: float, exponent: float) -> float:
    """C's `pow`, which gives infinity or NaN where Python's raises."""
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and exponent % 1:
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


@builtin("quantize")
def _quantize(scope: Scope, value: Value, steps: Value) -> Value:
    amount = as_real(value)
    if isinstance(steps, list):
        if not steps:
            return value
        for step in steps:
            if as_real(step) >= amount:
                return step
        steps = steps[-1]
    size = as_real(steps)
    if abs(size) <= 1e-8:
        return value
    if type(steps) is int and type(value) is int:
        return wrapped(quotient(value + steps - 1, steps) * steps)
    multiples = amount / size
    return (math.copysign(math.ceil(multiples), multiples) if math.isfinite(multiples) else multiples) * size


@builtin("random")
def _random(scope: Scope, bound: Value = 1.0) -> Value:
    """A number drawn from the meter, so that the same evaluations in the same order give the same numbers."""
    seed = f"{scope.meter.now_s} {scope.meter.spent}".encode()
    bits = int.from_bytes(blake2b(seed, digest_size=8).digest())
    if type(bound) is int and bound > 0:
        return bits % bound
    if isinstance(bound, float) and bound > 0:
        return (bits >> 11) / 2**53 * bound
    return ERROR


@builtin("debug")
def _debug(scope: Scope, value: Value) -> Value:
    return value
