"""Finding a node for a job.

The naive way tries every node for every waiting job in every pass. Three departures make it cheap. Jobs with equal
needs share one `Shape`, which is placed once for all of them. A shape that did not fit a node does not try it again
until that node has gained room, so a shape that fits nowhere costs nothing until something changes. And a node is
judged only when it is the next in line, so an idle pool of any size costs one judgement. Nodes that are alike share it.
"""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from heapq import heappop, heappush, heapreplace
from itertools import islice
from typing import NamedTuple

from jobtrail.events.blockers import Blocker
from jobtrail.events.ids import JobId
from jobtrail.events.nodes import Allocation, NodeSpec
from jobtrail.events.spec import MEMORY, Resources
from jobtrail.projections.memory.nodes import Node
from jobtrail.services.core.scheduler.free_nodes import FreeNodes
from jobtrail.services.core.scheduler.matchmaker import Matchmaker, NodeKind
from jobtrail.services.core.scheduler.needs import Needs
from jobtrail.services.core.scheduler.plans import Plan
from jobtrail.services.core.scheduler.timeline import Timeline

WORK_PER_SEARCH = 50_000
"""What one search for a node may cost, in steps of evaluation.

A search that needs more goes on in a later pass, so costly expressions delay only their own jobs.
"""
WORK_PER_NODE = 5

_UNRANKED = float("-inf")
_END = "~"  # sorts after every node's name

Shares = tuple[Allocation, ...]
"""An attempt's, the head's first."""

_Verdict = tuple[NodeSpec | None, Node | None, float | None]
"""A cached verdict, after the spec and the node that it was reached on."""


def in_all(shares: Shares) -> Resources:
    """What the shares hold together."""
    if len(shares) == 1:
        return shares[0].resources
    total: Counter[str] = Counter()
    for share in shares:
        total.update(share.resources)
    return dict(total)


class NodeIndex(NamedTuple):
    """What every shape consults to find a node."""

    free_nodes: FreeNodes
    matchmaker: Matchmaker
    timeline: Timeline


class Shape:
    """The needs that some jobs have in common, with the nodes that may still have room for them."""

    _KEEPS_EVERY_VERDICT = False
    """What took no expression is cheaper to find again than to keep, if a search ends at its first node."""

    def __init__(self, needs: Needs, node_index: NodeIndex) -> None:
        self.needs = needs
        self.ad = needs.as_ad()
        self.cohorts = 0
        self.memory_mib = 0 if needs.width else dict(needs.demand).get(MEMORY, 0)
        """What tells it from the others of its family."""
        self.undecided = False
        """Whether the last search ran out of work before it ran out of nodes."""
        self._free_nodes, self._matchmaker, self._timeline = node_index
        self.invalidate(verdicts_too=True)

    def invalidate(self, *, verdicts_too: bool) -> None:
        """Begins the search for a node anew and, with `verdicts_too`, judges each node anew."""
        self._candidates: list[tuple[float, str]] = []
        """A heap of the nodes that may have room, by negated rank and name."""
        self._candidate_names: set[str] = set()
        self._scanned = ""
        """The nodes up to this name are candidates, or were found wanting."""
        self._seen_version = 0
        if verdicts_too:
            self._verdicts: dict[str, _Verdict] = {}
            self._verdicts_by_kind: dict[NodeKind, float | None] | None = None
            if self.ad and self._matchmaker.judges_by_kind(self.needs, self.ad):
                self._verdicts_by_kind = {}
            self._latest: _Verdict = (None, None, None)
            self._satisfiability = (-1, 0, False)
            """The search of `is_satisfiable`: the nodes' version, how many it has tried, and whether one will do."""
            self.unsatisfiable: tuple[int, Blocker] | None = None
            """The nodes' version at which none of them could ever run such a job, and why."""

    @cached_property
    def least(self) -> Resources:
        """The least that such a job takes of all its nodes together."""
        if width := self.needs.width:
            return dict(width.divided) | {name: amount * width.least_nodes for name, amount in width.per_node}
        return dict(self.needs.demand)

    def has_room(self) -> bool:
        return self.best_node() is not None

    def plan(self, job: JobId, limit_s: int | None, avoids: Callable[[Node], bool]) -> Plan | None:
        """The earliest start of such a job."""
        is_suitable = self.node_filter()
        return self._timeline.plan(job, self.needs, limit_s, lambda node: not avoids(node) and is_suitable(node))

    def best_shares(self, is_unfit: Callable[[Node], bool], *, may_grow: bool = True) -> Shares | None:
        """What such a job would get now. A node that is unfit stays a candidate, for another time or another job."""
        passed = []
        while (node := self.best_node()) and is_unfit(node):
            passed.append(heappop(self._candidates))
        for entry in passed:
            heappush(self._candidates, entry)
        return (self.needs.allocation(node),) if node else None

    def is_satisfiable(self) -> bool:
        """Whether some node that takes jobs could run such a job, once it has room."""
        version, looked_at, found = self._satisfiability
        if version != self._matchmaker.nodes_version:
            version, looked_at, found = self._matchmaker.nodes_version, 0, False
        nodes, meter = self._free_nodes.nodes, self._matchmaker.meter
        if not found and looked_at < len(nodes):
            allowed = meter.spent + WORK_PER_SEARCH
            for node in islice(nodes.values(), looked_at, None):
                looked_at += 1
                meter.spent += WORK_PER_NODE
                found = node.is_open and self.verdict(node) is not None
                if found or meter.spent > allowed:
                    break
        self._satisfiability = version, looked_at, found
        return found

    def is_worth_waiting_for(self) -> bool:
        """Whether it is satisfiable, and not only by nodes that end too soon."""
        if not self.is_satisfiable():
            return False
        return not self._matchmaker.nodes_end or self.is_satisfiable_without(lambda node: False)

    def is_satisfiable_without(self, avoids: Callable[[Node], bool]) -> bool:
        """Whether an open node that it does not avoid, and that the timeline does not exclude, could run such a job."""
        is_suitable, timeline = self.node_filter(), self._timeline
        nodes = (node for node in self._free_nodes.nodes.values() if node.is_open and not avoids(node))
        return any(is_suitable(node) and not timeline.excludes(self.needs, node) for node in nodes)

    def node_filter(self) -> Callable[[Node], bool]:
        """A test for the nodes that could run such a job. Once it has done the work of one search, it passes none."""
        meter = self._matchmaker.meter
        allowed = meter.spent + WORK_PER_SEARCH
        return lambda node: meter.spent <= allowed and self.verdict(node) is not None

    def verdict(self, node: Node) -> float | None:
        """The node's rank for such a job, or None if the node could never run one."""
        matchmaker = self._matchmaker
        if (by_kind := self._verdicts_by_kind) is not None:
            if (kind := matchmaker.kind_of(node)) not in by_kind:
                by_kind[kind] = self._judge(node)
            return by_kind[kind]
        judged_spec, judged_node, verdict = self._verdicts.get(node.name) or self._latest
        if judged_spec is node.spec and judged_node is node:
            return verdict
        before = matchmaker.meter.spent
        verdict = self._judge(node)
        self._latest = node.spec, node, verdict
        if self._KEEPS_EVERY_VERDICT or matchmaker.meter.spent > before:
            self._verdicts[node.name] = self._latest
        return verdict

    def _judge(self, node: Node) -> float | None:
        objection = next(self._matchmaker.objections(self.needs, self.ad, node), None)
        return None if objection else self._matchmaker.rank(self.ad, node)

    def best_node(self) -> Node | None:
        """The node with room that comes first by rank, and then by name.

        Filling nodes in one order keeps the later ones whole for wide jobs.
        """
        free_nodes, needs = self._free_nodes, self.needs
        if self._seen_version != free_nodes.version:
            self._catch_up(free_nodes)
        candidates, meter = self._candidates, self._matchmaker.meter
        allowed = meter.spent + WORK_PER_SEARCH
        is_ranked, allows = "rank" in self.ad, self._timeline.allows
        self.undecided = False
        while True:
            if self._scanned != _END and (is_ranked or not candidates):
                self._scanned = next(free_nodes.open.irange(self._scanned, inclusive=(False, True)), _END)
                if self._scanned != _END:
                    self._add_candidate(self._scanned)
            if not candidates:
                return None
            order, name = candidates[0]
            node = free_nodes.nodes.get(name)
            if not (node and needs.fit(node)) or (rank := self.verdict(node)) is None or not allows(needs, node):
                heappop(candidates)
                self._candidate_names.remove(name)
            elif is_ranked and order != -rank:
                heapreplace(candidates, (-rank, name))
            elif not is_ranked or self._scanned == _END:
                return node
            meter.spent += WORK_PER_NODE
            if meter.spent > allowed:
                self.undecided = True
                return None

    def _catch_up(self, free_nodes: FreeNodes) -> None:
        """Takes the nodes that have gained room since the last search back among the candidates."""
        gained = free_nodes.since(self._seen_version) if self._scanned else []
        for name in gained:
            if name <= self._scanned and name not in self._candidate_names and self.needs.fit(free_nodes.nodes[name]):
                self._add_candidate(name)
        self._seen_version = free_nodes.version

    def _add_candidate(self, name: str) -> None:
        self._candidate_names.add(name)
        heappush(self._candidates, (_UNRANKED, name))
