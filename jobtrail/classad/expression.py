"""A parsed expression: what it reads, its clauses, and its value."""

from collections.abc import Iterator
from functools import lru_cache

from jobtrail.classad.compiler import KNOWN_FUNCTIONS, compiled
from jobtrail.classad.parser import syntax_tree
from jobtrail.classad.references import WHOLE_ADS
from jobtrail.classad.scope import MAX_STEPS, Ad, Exhausted, Formula, Meter, Scope
from jobtrail.classad.tokens import ParseError
from jobtrail.classad.tree import Node
from jobtrail.classad.values import ERROR, UNDEFINED, Record, Value, is_true, literal

__all__ = [
    "ERROR", "UNDEFINED", "WORK_PER_CHARACTER", "Ad", "Expression", "Meter", "ParseError", "Record", "Value", "is_true",
    "literal", "parse",
]  # fmt: skip

WORK_PER_CHARACTER = 30
"""What compiling costs, in steps of evaluation."""

_CLOCK_FUNCTIONS = frozenset({"time", "random", "eval"})
_LONG_SOURCE = 256


class Expression(Formula):
    """A compiled expression, with what is known of it before it is evaluated. Make one with `parse`.

    references: the lower-case names of the attributes that it reads, in any scope.
    opaque: it may read others too.
    uses_clock: it may have another value later with the same ads, as it reads the time or calls `random()`.
    unknown_functions: the functions that it calls and that do not exist, as written.

    None of these looks into the expressions that an ad holds.
    """

    __slots__ = ("_clauses", "opaque", "references", "source", "unknown_functions", "uses_clock")

    def __init__(self, source: str) -> None:
        tree = syntax_tree(source)
        super().__init__(tree, compiled(tree))
        nodes = [node for node in tree.walk() if node.kind != "constant"]
        calls = [node for node in nodes if node.kind == "call"]
        self.source = source
        self.references = frozenset(name for node in nodes if (name := _name_read(node)) is not None)
        self.opaque = any(map(_reads_unnamed, nodes)) or _is_whole_ad(tree)
        self.uses_clock = "currenttime" in self.references or any(map(_reads_clock, nodes))
        self.unknown_functions = tuple(
            dict.fromkeys(call.labels[0] for call in calls if call.name not in KNOWN_FUNCTIONS)
        )
        self._clauses: tuple[Expression, ...] | None = None

    def __repr__(self) -> str:
        return f"Expression({self.source!r})"

    def clauses(self, meter: Meter | None = None) -> tuple["Expression", ...]:
        """The operands of the outermost `&&`, looking through parentheses."""
        if self._clauses is None:
            parts = list(_conjuncts(self.tree))
            sources = (self.source[part.start : part.end] for part in parts)
            self._clauses = tuple(parse(source, meter) for source in sources) if len(parts) > 1 else ()
        return self._clauses or (self,)  # not stored, as a cycle would keep it in memory until a full collection

    def evaluate(self, my: Ad, target: Ad | None, meter: Meter) -> Value:
        """The value, which is ERROR if it takes too much work. The work is added to the meter."""
        spent = meter.spent
        meter.spent = spent + self.steps
        try:
            return self.code(Scope(my, target, meter, spent + MAX_STEPS, self.tree.height))
        except (Exhausted, RecursionError):
            return ERROR


def parse(source: str, meter: Meter | None = None) -> Expression:
    """Compiles an expression, or raises ParseError. The work is added to the meter, unless a recent call did it."""
    compile_once = _parse_short if len(source) < _LONG_SOURCE else _parse_long
    if meter is None:
        return compile_once(source)
    misses = compile_once.cache_info().misses
    expression = compile_once(source)
    meter.spent += (compile_once.cache_info().misses - misses) * len(source) * WORK_PER_CHARACTER
    return expression


# Closures take far more memory than their source, so few long expressions are kept.
_parse_short = lru_cache(maxsize=4096)(Expression)
_parse_long = lru_cache(maxsize=128)(Expression)


def _conjuncts(node: Node) -> Iterator[Node]:
    node = node.ungrouped()
    if node.kind == "chain" and node.labels[0] == "&&":
        for child in node.children:
            yield from _conjuncts(child)
    else:
        yield node


def _is_whole_ad(node: Node) -> bool:
    return node.kind == "name" and node.name in WHOLE_ADS


def _name_read(node: Node) -> str | None:
    if node.kind in ("name", "absolute", "select") and not _is_whole_ad(node):
        return node.name
    if node.kind == "index" and isinstance(key := node.children[1].value, str):
        return key.lower()
    return None


def _reads_unnamed(node: Node) -> bool:
    if node.kind == "call" and node.name in ("eval", "unresolved"):
        return True
    return bool(node.children) and node.kind != "select" and any(map(_is_whole_ad, node.children))


def _reads_clock(node: Node) -> bool:
    return node.kind == "call" and (node.name in _CLOCK_FUNCTIONS or (node.name == "formattime" and not node.children))
