"""The nodes, and the shares that live attempts hold of them."""

from msgspec import Struct, field
from msgspec.structs import replace

from jobtrail.events.catalog import (
    ExecRequested,
    LateReport,
    NodeAccountsChanged,
    NodeDrained,
    NodeEvent,
    NodeJoined,
    NodeLost,
    NodeProbed,
    NodeQuarantined,
    NodeRemoved,
    NodeResumed,
    Signalled,
)
from jobtrail.events.ids import AttemptId, JobId, Position, is_system_actor, node_actor
from jobtrail.events.nodes import Allocation, NodeSpec
from jobtrail.events.queries import NodeRow, NodeState
from jobtrail.events.reasons import Preempted
from jobtrail.events.spec import CPUS, Resources, Signal
from jobtrail.events.versions import FIRST_SOFTWARE, Software
from jobtrail.events.wording import done_by, format_time, lacks_accounts
from jobtrail.events.workers import ExecOrder, Hook, Incarnation
from jobtrail.projections.memory.usage import Holding

EVERYBODY = ""

_EXECS_KEPT = 64


class Notice(Struct, frozen=True, array_like=True, gc=False):
    """That an attempt is being preempted."""

    why: Preempted
    at: Position
    stop_after_us: int
    """From its match until its grace is over."""
    is_warned: bool


class Share(Struct, frozen=True, array_like=True, gc=False):
    """A live attempt's part of one node."""

    allocation: Allocation
    matched_at: Position
    matched_us: int
    holding: Holding
    """Of the whole attempt."""
    signals: tuple[Signal, ...] = ()
    warned: bool = False
    execs: tuple[ExecOrder, ...] = ()
    """The latest few. A client gives up on one that its node has not begun within seconds."""
    notice: Notice | None = None


class Drain(Struct, frozen=True, array_like=True, gc=False):
    """Who drained a node, and why."""

    actor: str
    reason: str
    hook: Hook | None = None
    """The one that failed, if it was not an admin."""
    removes: bool = False

    @property
    def text(self) -> str:
        if self.removes:
            return done_by("being removed", self.actor, self.reason)
        return f"drained, as {self.reason}" if self.hook else done_by("drained", self.actor, self.reason)


class Quarantine(Struct, gc=False):
    """A node's closure, to one user or to everybody, as it fails jobs that others complete."""

    reason: str
    until_us: int
    at: Position
    times: int
    is_probing: bool = False
    probe: AttemptId | None = None


class Node(Struct, gc=False):
    """A node: what it offers, what is taken of that, and whether it takes more."""

    name: str
    spec: NodeSpec
    incarnation: Incarnation
    capacity: Resources
    free: Resources
    """Capacity less the live attempts and `kept`. It is negative if a worker came back with less than is in use."""
    software: Software = FIRST_SOFTWARE
    is_open: bool = True
    """Whether it takes jobs: it is not lost, drained or quarantined."""
    lost: str | None = None
    """Why it is lost, if it is."""
    drained: Drain | None = None
    attempts: dict[AttemptId, Share] = field(default_factory=dict)
    unreported: set[AttemptId] = field(default_factory=set)
    """Ended in the log while the node was lost, so a result may still come."""

    quarantines: dict[str, Quarantine] = field(default_factory=dict)
    """By the user whom each is for."""
    successes: dict[str, int] = field(default_factory=dict)
    """For each user whose latest job here succeeded, when it did."""
    claims: dict[JobId, Resources] = field(default_factory=dict)
    """The shares that waiting jobs will have, once those that they preempt have left."""
    owed: Resources = field(default_factory=dict)
    """The claims, less the shares of the attempts that are leaving. It is negative where those leave more."""
    kept: Resources = field(default_factory=dict)
    """As much of `owed` as nobody uses."""
    has_failed_jobs: bool = False
    """Whether the queue may have evidence against it, which takes a walk over all submissions to find."""
    is_pilot: bool = False
    end_us: int | None = None
    """When its worker will leave."""
    lacks_accounts_of: tuple[str, ...] = ()
    """The users whose Unix accounts its worker cannot find."""

    def quarantine_for(self, user: str) -> Quarantine | None:
        return self.quarantines.get(EVERYBODY) or self.quarantines.get(user)

    def bars(self, user: str) -> bool:
        found = (self.quarantines.get(EVERYBODY), self.quarantines.get(user))
        return any(each and (each.probe or not each.is_probing) for each in found)

    @property
    def state(self) -> NodeState:
        if self.lost is not None:
            return "lost"
        if self.drained is not None:
            return "draining" if self.attempts else "drained"
        return "quarantined" if EVERYBODY in self.quarantines else "up"

    @property
    def unused(self) -> Resources:
        """What no attempt holds, be it free or kept."""
        return {name: amount + self.kept.get(name, 0) for name, amount in self.free.items()}

    def room_for(self, claimant: JobId) -> Resources:
        """What would be free without that job's claim."""
        own = self.claims.get(claimant, {})
        return {
            name: amount - max(0, self.owed.get(name, 0) - own.get(name, 0)) for name, amount in self.unused.items()
        }

    def row(self) -> NodeRow:
        used = {name: self.capacity.get(name, 0) - amount for name, amount in self.unused.items()}
        drained = self.drained.text if self.drained else None
        lacks = lacks_accounts(self.lacks_accounts_of) if self.lacks_accounts_of else None
        reasons = self.lost, drained, lacks, *(each.reason for each in self.quarantines.values())
        return NodeRow(
            name=self.name,
            state=self.state,
            reason="; ".join(filter(None, reasons)),
            cpus=self.capacity[CPUS],
            cpus_used=used[CPUS],
            jobs=len(self.attempts),
            resources=self.capacity,
            used=used,
            attributes=self.spec.attributes,
            memory_control=self.spec.memory_control,
            closed_to=sorted(self.quarantines.keys() - {EVERYBODY}),
            version=self.software.version,
            abilities=self.software.abilities,
            controls=self.spec.all_controls,
            drain_reason=self.drained.reason if self.drained else "",
            is_pilot=self.is_pilot,
            end_us=self.end_us,
            filesystem=self.spec.filesystem,
            lacks_accounts_of=self.lacks_accounts_of,
            is_quarantined=EVERYBODY in self.quarantines,
            is_drained=self.drained is not None,
        )

    def shift(self, step_us: int) -> None:
        """Follows a step of the pool's clock."""
        for attempt, share in self.attempts.items():
            self.attempts[attempt] = replace(share, matched_us=share.matched_us + step_us)
        for quarantine in self.quarantines.values():
            quarantine.until_us += step_us
        self.successes = {user: time_us + step_us for user, time_us in self.successes.items()}
        if self.end_us is not None:
            self.end_us += step_us

    def charge(self, allocation: Allocation, sign: int) -> None:
        for name, amount in allocation.resources.items():
            self.free[name] = self.free.get(name, 0) - sign * amount
        if self.owed:
            self.keep_room()

    def owe(self, resources: Resources, sign: int) -> None:
        for name, amount in resources.items():
            if total := self.owed.pop(name, 0) + sign * amount:
                self.owed[name] = total
        self.keep_room()

    def keep_room(self) -> None:
        """Divides what is unused into `kept` and `free` anew."""
        unused = self.unused
        self.kept = {name: kept for name, owed in self.owed.items() if (kept := min(owed, unused.get(name, 0))) > 0}
        self.free = {name: amount - self.kept.get(name, 0) for name, amount in unused.items()}


def apply(nodes: dict[str, Node], event: NodeEvent | LateReport | Signalled | ExecRequested, at: Position) -> None:
    if isinstance(event, NodeJoined):
        node = nodes.setdefault(event.node, Node(event.node, event.spec, event.incarnation, {}, {}))
        node.spec, node.incarnation, node.software, node.lost = event.spec, event.incarnation, event.software, None
        node.is_pilot, node.end_us = event.is_pilot, event.end_us
        node.capacity, node.free, node.kept = event.spec.capacity, event.spec.capacity, {}
        for share in node.attempts.values():
            node.charge(share.allocation, +1)
        node.keep_room()
    node = nodes[event.node]
    match event:
        case NodeLost():
            node.lost, node.unreported = event.reason, set()
        case NodeDrained():
            hook = event.hook_failure.hook if event.hook_failure else None
            node.drained = Drain(event.actor, event.reason, hook, event.removes)
        case NodeRemoved():
            node.lost = "removed"  # for a paused search that still holds it
            del nodes[event.node]
        case NodeResumed() if event.actor == node_actor(node.name):
            node.drained = None
        case NodeResumed() if is_system_actor(event.actor):
            del node.quarantines[event.user or EVERYBODY]
        case NodeResumed():
            node.drained, node.quarantines = None, {}
        case NodeQuarantined():
            before = node.quarantines.get(event.user or EVERYBODY)
            scope = f"closed to {event.user}" if event.user else "quarantined"
            reason = f"{scope} until a probe at {format_time(event.until_us)}: {event.reason}"
            node.quarantines[event.user or EVERYBODY] = Quarantine(
                reason, event.until_us, at, before.times + 1 if before else 1
            )
        case NodeProbed():
            node.quarantines[event.user or EVERYBODY].is_probing = True
        case NodeAccountsChanged():
            node.lacks_accounts_of = event.missing
        case LateReport():
            node.unreported.discard(event.attempt)
        case Signalled():
            old = node.attempts[event.attempt]
            warned = old.warned or event.is_warning
            node.attempts[event.attempt] = replace(old, signals=(*old.signals, event.signal), warned=warned)
        case ExecRequested():
            old = node.attempts[event.attempt]
            ordinal = old.execs[-1].ordinal + 1 if old.execs else 1
            order = ExecOrder(event.attempt, ordinal, event.actor, event.session, event.argv, event.reads)
            node.attempts[event.attempt] = replace(old, execs=(*old.execs, order)[-_EXECS_KEPT:])
    whole = node.quarantines.get(EVERYBODY)
    node.is_open = node.lost is None and node.drained is None and (whole is None or whole.is_probing)
