"""Functions that are given an expression, rather than its value."""

from collections.abc import Callable

from jobtrail.classad.references import SCOPED, WHOLE_ADS
from jobtrail.classad.scope import Code, Formula, Scope
from jobtrail.classad.tree import Node, unparsed
from jobtrail.classad.values import ERROR, UNDEFINED, Record, Value, is_true, printed

_STEPS_PER_NODE_READ = 5


def _definition(scope: Scope, reference: Node) -> Value | Formula | None:
    """What a plain or `MY.` or `TARGET.` reference names, unevaluated."""
    prefix = reference.children[0].name if reference.children and reference.children[0].kind == "name" else None
    found = scope.ad.get(reference.name) if reference.kind == "name" or prefix == "my" else None
    if scope.target is not None and prefix == "target":
        found = scope.target.get(reference.name)
    if isinstance(found, Formula):
        scope.charge(_STEPS_PER_NODE_READ * found.steps)
    elif found is not None:
        scope.charge_for(found)
    return found


def _of_attribute(reference: Node, describe: Callable[[Scope, Value | Formula | None], Value]) -> Code:
    if reference.kind not in ("name", "select"):
        return lambda scope: ERROR
    return lambda scope: describe(scope, _definition(scope, reference))


def unparse(reference: Node) -> Code:
    def text(scope: Scope, found: Value | Formula | None) -> Value:
        if found is None:
            return ""
        return unparsed(found.tree) if isinstance(found, Formula) else printed(found)

    return _of_attribute(reference, text)


def unresolved(reference: Node) -> Code:
    """The names that an attribute needs, directly or through others, and that are not where it looks first."""

    def names(scope: Scope, found: Value | Formula | None) -> Value:
        if found is None:
            return UNDEFINED
        missing: dict[str, str] = {}
        seen = set(WHOLE_ADS)
        pending = [found]
        while pending:
            formula = pending.pop()
            if not isinstance(formula, Formula):
                continue
            for node in formula.tree.walk():
                scoped = node.kind == "select" and node.children[0].kind == "name" and node.children[0].name in SCOPED
                if (node.kind == "name" or scoped) and node.name not in seen:
                    seen.add(node.name)
                    if (definition := _definition(scope, node)) is None:
                        missing.setdefault(node.name, node.labels[0])
                    else:
                        pending.append(definition)
        return ",".join(missing[name] for name in sorted(missing))

    return _of_attribute(reference, names)


def _in_each(scope: Scope, body: Formula, argument: Code) -> Value:
    """The body's value in each record. A body that only names an attribute stands for that attribute's expression."""
    if body.tree.kind in ("name", "select") and isinstance(named := _definition(scope, body.tree), Formula):
        body = named
    records = argument(scope)
    if not isinstance(records, list):
        return UNDEFINED if records is UNDEFINED else ERROR
    scope.charge(len(records))
    results: list[Value] = []
    for item in records:
        if isinstance(item, Record):
            results.append(scope.run(body, item.ad, item.target, item.outer))
        else:
            results.append(UNDEFINED if item is UNDEFINED else ERROR)
    return results


def eval_in_each_context(body: Formula, argument: Code) -> Code:
    def run(scope: Scope) -> Value:
        results = _in_each(scope, body, argument)
        scope.charge_for(results)
        return results

    return run


def count_matches(body: Formula, argument: Code) -> Code:
    def run(scope: Scope) -> Value:
        results = _in_each(scope, body, argument)
        if not isinstance(results, list):
            return 0 if results is UNDEFINED else ERROR
        return sum(map(is_true, results))

    return run
