"""Code that reads attributes."""

from collections.abc import Callable

from jobtrail.classad.scope import Code, Formula, Scope
from jobtrail.classad.values import ERROR, UNDEFINED, Record, Value


def _target(scope: Scope) -> Value:
    root = scope.root()
    return UNDEFINED if root.target is None else Record(root.target, root.ad)


WHOLE_ADS: dict[str, Code] = {
    "my": Scope.here,
    "self": Scope.here,
    "target": _target,
    "other": _target,
    "parent": lambda scope: scope.outer or UNDEFINED,
    "root": Scope.root,
    "toplevel": Scope.root,
}


def unscoped(name: str) -> Code:
    """Code that reads a bare name: from MY and then from TARGET or, in a nested record, from the records around it."""

    def read(scope: Scope) -> Value:
        found = scope.ad.get(name)
        if found is not None:
            return scope.run(found, scope.ad, scope.target, scope.outer, name) if isinstance(found, Formula) else found
        return scope.select(scope.outer, name) if scope.outer else in_target(scope)

    in_target = of_target(name)
    return read if name != "currenttime" else of_my(name)


def of_my(name: str) -> Code:
    def read(scope: Scope) -> Value:
        found = scope.ad.get(name)
        if found is None:
            return scope.select(scope.outer, name)
        return scope.run(found, scope.ad, scope.target, scope.outer, name) if isinstance(found, Formula) else found

    return read


def of_target(name: str) -> Code:
    def read(scope: Scope) -> Value:
        target = scope.target
        if target is None:
            return UNDEFINED
        found = target.get(name)
        if found is None:
            return scope.missing(name)
        return scope.run(found, target, scope.root().ad, None, name) if isinstance(found, Formula) else found

    return read


SCOPED: dict[str, Callable[[str], Code]] = {"my": of_my, "target": of_target}


def selected(scope: Scope, base: Value, name: str) -> Value:
    """`base.name`, which for a list is that attribute of each item."""
    if isinstance(base, Record):
        return scope.select(base, name)
    if isinstance(base, list):
        scope.charge(2 * len(base))
        items = [selected(scope, item, name) for item in base]
        scope.charge_for(items)
        return items
    return UNDEFINED if base is UNDEFINED else ERROR


def indexed(scope: Scope, base: Value, key: Value) -> Value:
    if base is ERROR or key is ERROR:
        return ERROR
    if base is UNDEFINED or key is UNDEFINED:
        return UNDEFINED
    if isinstance(base, Record) and isinstance(key, str):
        scope.charge_for(key)
        name = key.lower()
        return UNDEFINED if base.ad.get(name) is None else scope.select(base, name)  # unlike `.`, never outwards
    if isinstance(base, list) and type(key) is int and 0 <= key < len(base):
        return base[key]
    return ERROR
