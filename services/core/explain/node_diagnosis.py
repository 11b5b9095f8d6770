"""The nodes, counted by what keeps a job from each."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.events import blockers, sentences
from jobtrail.events.blockers import (
    Blocker,
    NodesBusy,
    NodesEndSoon,
    Objection,
    RequiredBusy,
    RequiredUnavailable,
    Reserved,
    TooFewFree,
    TooWide,
)
from jobtrail.events.ids import SECOND_US
from jobtrail.projections.memory.nodes import Node
from jobtrail.services.core.scheduler.needs import Needs
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.occupancy import NEVER_US
from jobtrail.services.core.scheduler.placement import WORK_PER_NODE, Shape
from jobtrail.services.core.scheduler.timeline import Timeline
from jobtrail.services.core.scheduler.wide_placement import WideShape

_MOST_NAMED = 20
_MOST_SHOWN = 20

_TooFew = TooFewFree | TooWide | RequiredBusy | RequiredUnavailable


class NodeDiagnosis(Struct):
    """How many nodes each thing keeps a job from.

    Nodes that could never run the job are *filtered*; those that are too busy now are *exhausted*.
    """

    filtered: Counter[Objection] = field(default_factory=Counter)
    exhausted: Counter[NodesBusy] = field(default_factory=Counter)
    reserved: Counter[Reserved] = field(default_factory=Counter)
    longest_s: int = 0
    """The longest time limit that would keep the job clear of the reservations on some node."""
    outside: int = 0
    """Nodes that are free, but not in the job's reservation."""
    incapable: int = 0
    """Nodes that have an objection."""
    absent: int = 0
    """Suitable nodes that are not up."""
    ending: int = 0
    """Suitable nodes that would end before the job."""
    ends_soon: NodesEndSoon | None = None
    ready: int = 0
    unexamined: int = 0
    too_few: _TooFew | None = None
    """For a job of several nodes that some suit, if they are not enough."""

    @property
    def has_room(self) -> bool:
        return bool(self.ready) and not self.too_few

    def is_hopeless(self, nodes: int) -> bool:
        """Whether the job could never run on the pool's nodes, which are so many."""
        return 0 < self.incapable == nodes or isinstance(self.too_few, TooWide | RequiredUnavailable)

    def blockers(self) -> list[Blocker]:
        """What keeps the job from every node, the main thing first. Empty if one is free for it."""
        if self.has_room:
            return []
        if isinstance(self.too_few, TooWide | RequiredUnavailable):
            return [self.too_few]
        found: list[Blocker] = [
            replace(each, fitting_limit_s=self.longest_s or None) for each, _ in self.reserved.most_common()
        ]
        found += [self.too_few] if self.too_few else []
        found += (each for each, _ in self.exhausted.most_common())
        if self.outside:
            found.append(blockers.ReservationFull())
        found += [self.ends_soon] if self.ends_soon else []
        return found or [self._for_want_of_nodes()]

    def _for_want_of_nodes(self) -> Blocker:
        if self.unexamined:
            return blockers.Unknown("too_much_work")
        if self.absent or not self.filtered:
            return blockers.NoNodeUp()
        of_every_node = [objection for objection, count in self.filtered.items() if count == self.incapable]
        return blockers.NoSuitableNode(tuple(of_every_node))

    def lines(self) -> Iterator[str]:
        for busy, count in self.exhausted.most_common():
            yield f"{_nodes(count)} too busy now to give it {sentences.wanted(busy)}"
        for objection, count in self.filtered.most_common(_MOST_SHOWN):
            yield f"{_nodes(count)} ruled out: {'it' if count == 1 else 'each'} {sentences.objection(objection)}"
        for reserved, count in self.reserved.most_common(_MOST_SHOWN):
            yield f"{_nodes(count)} kept for the reservation {sentences.reservation(reserved)}"
        if self.outside:
            yield f"{_nodes(self.outside)} free, but outside its reservation or what is left of it"
        if self.ending:
            yield f"{_nodes(self.ending)} suitable, but due to end before the job would"
        if self.absent:
            yield f"{_nodes(self.absent)} suitable, but not up"
        if self.ready:
            yield f"{_nodes(self.ready)} free for {'a part of it' if self.too_few else 'it'} now"
        if self.unexamined:
            yield f"{_nodes(self.unexamined)} not counted, as the expressions take too much work"


def diagnose(negotiator: Negotiator, shape: Shape, allowed: int, enough: int | None = None) -> NodeDiagnosis:
    """Looks at the nodes until the matchmaker's meter passes `allowed`, or it has seen `enough` that suit."""
    diagnosis, needs, matchmaker = NodeDiagnosis(), shape.needs, negotiator.matchmaker
    suitable = last_end_us = 0
    if enough and shape.has_room():
        return NodeDiagnosis(ready=1)
    for examined, node in enumerate(negotiator.state.nodes.values()):
        if matchmaker.meter.spent > allowed:
            diagnosis.unexamined = len(negotiator.state.nodes) - examined
            break
        matchmaker.meter.spent += WORK_PER_NODE
        if shape.verdict(node) is None:
            diagnosis.incapable += 1
            diagnosis.filtered.update(matchmaker.objections(needs, shape.ad, node))
        elif not node.is_open:
            diagnosis.absent += 1
        elif negotiator.timeline.is_too_late(needs, node):
            diagnosis.ending += 1
            last_end_us = max(last_end_us, node.end_us or 0)
        else:
            _judge_room(negotiator.timeline, diagnosis, needs, node)
            suitable += 1
            if suitable == enough:
                break
    if diagnosis.ending:
        left_s = round_down((last_end_us - negotiator.timeline.now_us) // SECOND_US)
        diagnosis.ends_soon = NodesEndSoon(needs.time_limit_s, left_s if left_s > 0 else None)
    if isinstance(shape, WideShape) and suitable and not diagnosis.unexamined:
        diagnosis.too_few = _too_few(negotiator, shape)
    return diagnosis


def _too_few(negotiator: Negotiator, shape: WideShape) -> _TooFew | None:
    def ends_too_soon(name: str) -> bool:
        node = negotiator.state.nodes.get(name)
        return node is not None and negotiator.timeline.is_too_late(shape.needs, node)

    width, is_wider_than_pool = shape.width, shape.is_wider_than_pool()
    tally = shape.idle_tally() if is_wider_than_pool else shape.free_tally()
    if tally.is_enough:
        return None
    if missing := sorted(tally.missing, key=hosts.in_order):
        unfit = missing if is_wider_than_pool else [name for name in missing if ends_too_soon(name)]
        return (RequiredUnavailable if unfit else RequiredBusy)(tuple((unfit or missing)[:_MOST_NAMED]))
    found = tally.nodes, tally.chunks * width.tasks_per_chunk
    return (TooWide if is_wider_than_pool else TooFewFree)(width.least_nodes, width.most_nodes, width.tasks, *found)


def round_down(seconds: int) -> int:
    """A time limit to advise: in whole minutes if it is long, so that it still holds when somebody tries it."""
    return seconds - seconds % 60 if seconds > 600 else seconds


def _judge_room(timeline: Timeline, diagnosis: NodeDiagnosis, needs: Needs, node: Node) -> None:
    if not needs.fit(node):
        diagnosis.exhausted.update([NodesBusy(*pair) for pair in needs.lacking(node.free)] or [NodesBusy()])
    elif not timeline.is_inside(needs, node, timeline.now_us):
        diagnosis.outside += 1
    elif reservation := timeline.obstacle(needs, node):
        start_us = reservation.start_us if reservation.start_us > timeline.now_us else None
        end_us = reservation.end_us if reservation.end_us < NEVER_US else None
        diagnosis.reserved[Reserved(reservation.id, start_us, end_us)] += 1
        gap_s = round_down((reservation.start_us - timeline.now_us) // SECOND_US)
        diagnosis.longest_s = max(diagnosis.longest_s, gap_s)
    else:
        diagnosis.ready += 1


def _nodes(count: int) -> str:
    return "1 node is" if count == 1 else f"{count:,} nodes are"
