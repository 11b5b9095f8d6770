"""A syntax tree as nested closures."""

from jobtrail.classad.functions import FUNCTIONS
from jobtrail.classad.operators import BINARY, RELATIONS, UNARY, truth
from jobtrail.classad.parser import syntax_tree
from jobtrail.classad.references import SCOPED, WHOLE_ADS, indexed, selected, unscoped
from jobtrail.classad.scope import CHARACTERS_PER_STEP, Code, Formula, Scope
from jobtrail.classad.special_forms import count_matches, eval_in_each_context, unparse, unresolved
from jobtrail.classad.tokens import ParseError
from jobtrail.classad.tree import Node
from jobtrail.classad.values import ERROR, UNDEFINED, Record, Special, Value, printed

_STEPS_PER_CHARACTER_PARSED = 20
_OF_ATTRIBUTE = {"unparse": unparse, "unresolved": unresolved}
_IN_EACH_RECORD = {"evalineachcontext": eval_in_each_context, "countmatches": count_matches}
KNOWN_FUNCTIONS = frozenset({"ifthenelse", "eval", *_OF_ATTRIBUTE, *_IN_EACH_RECORD, *FUNCTIONS})


def compiled(node: Node) -> Code:
    parts = list(map(compiled, node.children))
    match node.kind:
        case "constant":
            return _constant(node.value)
        case "name":
            return WHOLE_ADS.get(node.name) or unscoped(node.name)
        case "absolute":
            return _select(Scope.root, node.name)
        case "select":
            base = node.children[0]
            if base.kind == "name" and base.name in SCOPED and node.name not in WHOLE_ADS:
                return SCOPED[base.name](node.name)
            return _select(parts[0], node.name)
        case "index":
            return _index(*parts)
        case "call":
            return _call(node, parts)
        case "list":
            return _list(parts)
        case "record":
            return _record(node, parts)
        case "group":
            return parts[0]
        case "unary":
            return _unary(node.labels[0], parts[0])
        case "chain":
            return _chain(node, parts)
        case "default":
            return _default(*parts)
        case "conditional":
            return _conditional(*parts)


def _constant(value: Value) -> Code:
    return lambda scope: value


def _select(base: Code, name: str) -> Code:
    return lambda scope: selected(scope, base(scope), name)


def _index(base: Code, key: Code) -> Code:
    return lambda scope: indexed(scope, base(scope), key(scope))


def _list(items: list[Code]) -> Code:
    def build(scope: Scope) -> Value:
        values = [item(scope) for item in items]
        scope.charge_for(values)
        return values

    return build


def _record(node: Node, parts: list[Code]) -> Code:
    fields = dict(zip(map(str.lower, node.labels), map(Formula, node.children, parts), strict=True))
    return lambda scope: Record(fields, scope.target, scope.here(), node)


def _unary(sign: str, operand: Code) -> Code:
    apply = UNARY[sign]
    return lambda scope: apply(operand(scope))


def _default(first: Code, fallback: Code) -> Code:
    return lambda scope: fallback(scope) if (value := first(scope)) is UNDEFINED else value


def _conditional(condition: Code, then: Code, otherwise: Code) -> Code:
    def choose(scope: Scope) -> Value:
        verdict = truth(condition(scope))
        if verdict is True:
            return then(scope)
        return otherwise(scope) if verdict is False else verdict

    return choose


def _chain(node: Node, operands: list[Code]) -> Code:
    sign = node.labels[0]
    if sign in ("&&", "||"):
        return _logical(operands, decisive=sign == "||")
    if len(operands) > 2:
        return _fold(node.labels, operands)
    constant = node.children[1].value
    if sign in ("==", "!=") and isinstance(constant, str) and constant.isascii():
        return _string_test(sign, operands[0], constant.lower())
    if sign in RELATIONS:
        return _comparison(sign, *operands)
    return _fold(node.labels, operands)


def _logical(operands: list[Code], decisive: bool) -> Code:
    """A chain of `||` or of `&&`, which the first operand that is `decisive` (true for `||`) settles."""
    neutral = not decisive

    def combine(scope: Scope) -> Value:
        result: Value = neutral
        for operand in operands:
            value = operand(scope)
            if value is neutral:
                continue
            if value is decisive:
                return value
            value = truth(value)
            if value is decisive or value is ERROR:
                return value
            if value is UNDEFINED:
                result = UNDEFINED
        return result

    return combine


def _fold(signs: tuple[str, ...], operands: list[Code]) -> Code:
    first = operands[0]
    rest = [(BINARY[sign], operand) for sign, operand in zip(signs, operands[1:], strict=True)]

    def fold(scope: Scope) -> Value:
        left = first(scope)
        for apply, operand in rest:
            right = operand(scope)
            if type(left) is str and type(right) is str:
                scope.charge((len(left) + len(right)) // CHARACTERS_PER_STEP)
            left = apply(left, right)
        return left

    return fold


def _comparison(sign: str, first: Code, second: Code) -> Code:
    """A short cut for the commonest clause of a requirement, which compares two integers."""
    relation, compare = RELATIONS[sign], BINARY[sign]

    def test(scope: Scope) -> Value:
        left, right = first(scope), second(scope)
        if type(left) is int and type(right) is int:
            return relation(left, right)
        if type(left) is str and type(right) is str:
            scope.charge((len(left) + len(right)) // CHARACTERS_PER_STEP)
        return compare(left, right)

    return test


def _string_test(sign: str, operand: Code, lowered: str) -> Code:
    """A short cut for the next commonest, such as `OpSys == "LINUX"`."""
    wanted, length = sign == "==", len(lowered)

    def test(scope: Scope) -> Value:
        value = operand(scope)
        if isinstance(value, str):
            return (len(value) == length and value.lower() == lowered and value.isascii()) is wanted
        return UNDEFINED if value is UNDEFINED else ERROR

    return test


def _call(node: Node, arguments: list[Code]) -> Code:
    match node.name, node.children:
        case "ifthenelse", (_, _, _):
            return _conditional(*arguments)
        case "eval", (_,):
            return _eval(*arguments)
        case name, (attribute,) if name in _OF_ATTRIBUTE:
            return _OF_ATTRIBUTE[name](attribute)
        case name, (body, _) if name in _IN_EACH_RECORD:
            return _IN_EACH_RECORD[name](Formula(body, arguments[0]), arguments[1])
        case name, _ if name in FUNCTIONS:
            return FUNCTIONS[name].applied_to(arguments)
    return _constant(ERROR)


def _eval(argument: Code) -> Code:
    def run(scope: Scope) -> Value:
        value = argument(scope)
        if isinstance(value, Special):
            return ERROR
        scope.charge_for(value)
        source = value if isinstance(value, str) else printed(value)
        scope.charge(_STEPS_PER_CHARACTER_PARSED * (len(source) + 1))
        try:
            tree = syntax_tree(source)
        except ParseError:
            return ERROR
        return scope.run(Formula(tree, compiled(tree)), scope.ad, scope.target, scope.outer)

    return run
