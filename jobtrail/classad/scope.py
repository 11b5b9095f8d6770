"""The state of an evaluation: where names are looked up, and how much work is left."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from jobtrail.classad.tree import Node
from jobtrail.classad.values import UNDEFINED, Record, Value

MAX_STEPS = 10_000
MAX_DEPTH = 200  # of the trees of all the attributes being evaluated at once; keeps well inside Python's stack
CHARACTERS_PER_STEP = 16
_STEPS_PER_REFERENCE = 4

Code: TypeAlias = Callable[["Scope"], Value]


class Exhausted(Exception):
    """The evaluation passed a limit. It ends at once, so that not even `isError()` can carry on."""


@dataclass(slots=True)
class Meter:
    """The clock that evaluations read, and the count of steps that they add to."""

    now_s: int
    spent: int = 0


class Formula:
    """A compiled tree, with the steps that running it costs."""

    __slots__ = ("code", "steps", "tree")

    def __init__(self, tree: Node, code: Code) -> None:
        self.tree = tree
        self.code = code
        self.steps = sum(map(_steps, tree.walk()))


def _steps(node: Node) -> int:
    return 1 + (len(node.value) // CHARACTERS_PER_STEP if isinstance(node.value, str) else 0)


class Ad(Protocol):
    """A set of attributes, such as a job's or a node's."""

    def get(self, name: str, /) -> Value | Formula | None:
        """The attribute with this lower-case name: a value, an `Expression`, or None if it is absent."""


class Scope:
    """One attribute being evaluated. `ad` holds it, and `outer` is the record around `ad` if that is nested."""

    __slots__ = ("ad", "caller", "depth", "limit", "meter", "name", "outer", "target")

    def __init__(
        self,
        ad: Ad,
        target: Ad | None,
        meter: Meter,
        limit: int,
        depth: int,
        outer: Record | None = None,
        caller: "Scope | None" = None,
        name: str | None = None,
    ) -> None:
        self.ad = ad
        self.target = target
        self.meter = meter
        self.limit = limit
        self.depth = depth
        self.outer = outer
        self.caller = caller
        self.name = name

    def charge(self, steps: int) -> None:
        meter = self.meter
        meter.spent += steps
        if meter.spent > self.limit:
            meter.spent = self.limit  # work is charged before it is done, and this will not be
            raise Exhausted

    def charge_for(self, value: Value) -> None:
        """Pays for reading or building a value."""
        if isinstance(value, str):
            self.charge(len(value) // CHARACTERS_PER_STEP)
        elif isinstance(value, list):
            self.charge(len(value))
            for item in value:
                if isinstance(item, (str, list, Record)):
                    self.charge_for(item)
        elif isinstance(value, Record) and value.tree:
            self.charge(value.tree.end - value.tree.start)

    def here(self) -> Record:
        return Record(self.ad, self.target, self.outer)

    def root(self) -> Record:
        record = self.here()
        while record.outer:
            record = record.outer
        return record

    def run(self, formula: Formula, ad: Ad, target: Ad | None, outer: Record | None, name: str | None = None) -> Value:
        """Evaluates a formula in an ad. One that is the attribute `name` is UNDEFINED while it is being evaluated."""
        steps = formula.steps + _STEPS_PER_REFERENCE + self.depth // 8
        self.charge(steps)
        scope: Scope | None = self if name is not None else None
        while scope:
            if scope.name == name and scope.ad is ad:
                return UNDEFINED
            scope = scope.caller
        depth = self.depth + formula.tree.height + 1
        if depth > MAX_DEPTH:
            raise Exhausted
        return formula.code(Scope(ad, target, self.meter, self.limit, depth, outer, self, name))

    def select(self, record: Record | None, name: str) -> Value:
        """An attribute of a record or, failing that, of the records around it."""
        while record:
            found = record.ad.get(name)
            if isinstance(found, Formula):
                return self.run(found, record.ad, record.target, record.outer, name)
            if found is not None:
                return found
            self.charge(1)
            record = record.outer
        return self.missing(name)

    def missing(self, name: str) -> Value:
        return self.meter.now_s if name == "currenttime" else UNDEFINED
