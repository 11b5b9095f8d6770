"""The nodes, counted by what keeps a job from each."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct, field

from jobtrail.events.ids import SECOND_US
from jobtrail.events.wording import format_duration, format_time
from jobtrail.projections.memory.nodes import Node
from jobtrail.services.core.scheduler.needs import Needs, amount_of
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.occupancy import NEVER_US, ReservationView
from jobtrail.services.core.scheduler.placement import WORK_PER_NODE, Shape
from jobtrail.services.core.scheduler.timeline import Timeline

RESERVED = "it would run into the reservation"

_OBJECTIONS_SHOWN = 20


class NodeDiagnosis(Struct):
    """Nodes that could never run the job are *filtered*; those that are too busy now are *exhausted*."""

    filtered: Counter[str] = field(default_factory=Counter)
    exhausted: Counter[str] = field(default_factory=Counter)
    reserved: Counter[str] = field(default_factory=Counter)
    longest_s: int = 0
    """The longest time limit that would keep the job clear of the reservations on some node."""
    outside: int = 0
    incapable: int = 0
    absent: int = 0
    ready: int = 0
    unexamined: int = 0

    @property
    def headline(self) -> str | None:
        if self.ready:
            return None
        if self.reserved:
            shorter = (
                f"; a limit of {format_duration(self.longest_s)} or less would start now" if self.longest_s else ""
            )
            return f"{RESERVED} {self.reserved.most_common(1)[0][0]}{shorter}"
        if self.outside and not self.exhausted:
            return "waiting for room in its reservation"
        if self.exhausted:
            return f"waiting for {self.exhausted.most_common(1)[0][0]}"
        if self.unexamined:
            return "no node has been found for it yet"
        if self.absent or not self.filtered:
            return "no node that could run it is up"
        if universal := [what for what, count in self.filtered.items() if count == self.incapable]:
            return f"no node could ever run it: each {' and '.join(universal[:3])}"
        return "no node could ever run it: none meets all its needs"

    def lines(self) -> Iterator[str]:
        for what, count in self.exhausted.most_common():
            yield f"{_nodes(count)} too busy now to give it {what}"
        for what, count in self.filtered.most_common(_OBJECTIONS_SHOWN):
            yield f"{_nodes(count)} ruled out: {'it' if count == 1 else 'each'} {what}"
        for what, count in self.reserved.most_common(_OBJECTIONS_SHOWN):
            yield f"{_nodes(count)} kept for the reservation {what}"
        if self.outside:
            yield f"{_nodes(self.outside)} free, but outside its reservation or what is left of it"
        if self.absent:
            yield f"{_nodes(self.absent)} suitable, but not up"
        if self.ready:
            yield f"{_nodes(self.ready)} free for it now"
        if self.unexamined:
            yield f"{_nodes(self.unexamined)} not counted, as the expressions take too much work"


def take(negotiator: Negotiator, shape: Shape, allowed: int, enough: int | None = None) -> NodeDiagnosis:
    """`enough` suitable nodes that are up end it early."""
    diagnosis, needs, matchmaker = NodeDiagnosis(), shape.needs, negotiator.matchmaker
    suitable = 0
    if enough and shape.best_node():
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
        else:
            _judge_room(negotiator.timeline, diagnosis, needs, node)
            if (suitable := suitable + 1) == enough:
                break
    return diagnosis


def _judge_room(timeline: Timeline, diagnosis: NodeDiagnosis, needs: Needs, node: Node) -> None:
    if not needs.fit(node):
        diagnosis.exhausted.update([amount_of(*pair) for pair in needs.lacking(node.free)] or ["a whole node"])
    elif not timeline.is_inside(needs, node, timeline.now_us):
        diagnosis.outside += 1
    elif reservation := timeline.obstacle(needs, node):
        span = (
            f"from {format_time(reservation.start_us)}"
            if reservation.start_us > timeline.now_us
            else _until(reservation)
        )
        diagnosis.reserved[f"{reservation.id} ({span})"] += 1
        diagnosis.longest_s = max(
            diagnosis.longest_s, round_down((reservation.start_us - timeline.now_us) // SECOND_US)
        )
    else:
        diagnosis.ready += 1


def _nodes(count: int) -> str:
    return "1 node is" if count == 1 else f"{count:,} nodes are"


def _until(reservation: ReservationView) -> str:
    return f"until {format_time(reservation.end_us)}" if reservation.end_us < NEVER_US else "with no end"


def round_down(seconds: int) -> int:
    """So that the advice still holds by the time that somebody follows it."""
    return seconds - seconds % 60 if seconds > 600 else seconds
