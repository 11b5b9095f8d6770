"""The parts of `nodes` or `select`, which `+` joins, and the one request that they make."""

from collections import Counter
from dataclasses import dataclass, field

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import Resources
from jobtrail.events.spread import Spread


@dataclass
class Request:
    """What a job asks for, or one node or chunk of it."""

    amounts: Counter[str] = field(default_factory=Counter)
    tasks: int = 0
    threads: int | None = None
    exclusive: bool = False
    clauses: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    host: str = ""
    """The one of `clauses` that names its host."""
    spread: Spread | None = None

    @property
    def resources(self) -> Resources:
        return dict(+self.amounts)

    @property
    def requirements(self) -> str | None:
        return " && ".join(dict.fromkeys(filter(None, self.clauses))) or None

    def on_host(self, clause: str) -> None:
        self.host = clause
        self.clauses.append(clause)


Parts = list[tuple[int, Request]]
"""Each with the number of times that it is wanted."""


def packed(parts: Parts) -> Request:
    """All on one node."""
    total = Request()
    for count, part in parts:
        total.amounts.update({name: amount * count for name, amount in part.amounts.items()})
        total.tasks += part.tasks * count
        total.threads = total.threads or part.threads
        total.clauses += part.clauses
        total.notes += part.notes
    return total


def spread_out(parts: Parts, *, apart: bool) -> Request:
    """On as many nodes as they need, or if `apart`, each on its own."""
    if (count := sum(count for count, _ in parts)) == 1:
        return packed(parts)
    hosts = list(dict.fromkeys(part.host for _, part in parts))
    if len(hosts) > 1 and (len(hosts) < count or "" in hosts):
        raise Invalid("name a host of its own for every part, or name none")
    apart = apart or len(hosts) > 1
    if apart and count > limits.NODES_PER_JOB:
        raise Invalid(f"a job has at most {limits.NODES_PER_JOB:,} nodes")
    largest = _largest([part for _, part in parts])
    total = packed([(count, largest)])
    total.clauses.append(f"({' || '.join(hosts)})" if len(hosts) > 1 else hosts[0])
    total.spread = Spread(count, count, largest.tasks) if apart else Spread(chunk=largest.tasks)
    return total


def _largest(parts: list[Request]) -> Request:
    """What is enough for any of them, on whatever host."""
    largest, kinds = Request(), set()
    for part in parts:
        clauses = [clause for clause in part.clauses if clause != part.host]
        largest.amounts |= part.amounts
        largest.tasks = max(largest.tasks, part.tasks, 1)
        largest.threads = largest.threads or part.threads
        largest.clauses += clauses
        largest.notes += (note for note in part.notes if note not in largest.notes)
        kinds.add((max(part.tasks, 1), frozenset(part.resources.items()), frozenset(clauses)))
    if len(kinds) > 1:
        largest.notes.append("has parts that differ; each gets the most that any asks for, and all their features")
    return largest
