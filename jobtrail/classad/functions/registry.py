"""The table of functions, and what every call has in common: the count, the types and the cost of its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import CO_VARARGS
from typing import TypeAlias, TypeVar

from jobtrail.classad.scope import Code, Scope
from jobtrail.classad.values import ERROR, UNDEFINED, Record, Special, Value, printed

Body: TypeAlias = Callable[..., Value]
B = TypeVar("B", bound=Body)

_STEPS_PER_CALL = 6


class WrongArgument(Exception):
    """An argument has the wrong type or value, which makes the call ERROR."""


@dataclass(frozen=True, slots=True)
class Function:
    """A built-in function, with the special values that it gives back unseen if an argument is one."""

    body: Body
    strict: tuple[Special, ...]

    def takes(self, count: int) -> bool:
        code = self.body.__code__
        most = code.co_argcount - 1
        fewest = most - len(self.body.__defaults__ or ())
        return count >= fewest and (count <= most or bool(code.co_flags & CO_VARARGS))

    def applied_to(self, arguments: list[Code]) -> Code:
        if not self.takes(len(arguments)):
            return lambda scope: ERROR
        body, strict = self.body, self.strict

        def call(scope: Scope) -> Value:
            scope.charge(_STEPS_PER_CALL)
            values = []
            for argument in arguments:
                value = argument(scope)
                if isinstance(value, (str, list, Record)):
                    scope.charge_for(value)
                values.append(value)
            for special in strict:
                if special in values:
                    return special
            try:
                return body(scope, *values)
            except WrongArgument:
                return ERROR

        return call


FUNCTIONS: dict[str, Function] = {}

ERROR_FIRST = (ERROR, UNDEFINED)
UNDEFINED_FIRST = (UNDEFINED, ERROR)


def builtin(*names: str, strict: tuple[Special, ...] = ()) -> Callable[[B], B]:
    """Registers a function of a scope and values. If an argument is one of `strict`, the first such is the result."""

    def register(body: B) -> B:
        FUNCTIONS.update({name.lower(): Function(body, strict) for name in names})
        return body

    return register


def string(value: Value) -> str:
    if not isinstance(value, str):
        raise WrongArgument
    return value


def integer(value: Value) -> int:
    if type(value) is not int:
        raise WrongArgument
    return value


def items(value: Value) -> list[Value]:
    if not isinstance(value, list):
        raise WrongArgument
    return value


def as_string(scope: Scope, value: Value) -> str:
    """Any value as a string."""
    if isinstance(value, str):
        return value
    text = printed(value)
    scope.charge(len(text) // 2)
    return text
