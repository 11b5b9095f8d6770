"""All the in-memory views of a pool, and the fold that keeps them."""

from msgspec import Struct, field
from msgspec.structs import replace

from jobtrail.events.catalog import (
    Archived,
    AttemptEnded,
    Claimed,
    ClockSet,
    Commanded,
    CommandRefused,
    Completed,
    Edited,
    Erased,
    Erasing,
    Event,
    ExecRequested,
    Failed,
    Held,
    JobEvent,
    LateReport,
    Matched,
    NodeAccountsChanged,
    NodeAdmitted,
    NodeEvent,
    NodeJoined,
    NodeQuarantined,
    NodeRemoved,
    NodeResumed,
    NodeRevoked,
    PasswordAdded,
    PolicyApplied,
    Preempting,
    Redacted,
    ReservationEvent,
    Restored,
    ShareEnded,
    ShareReady,
    Signalled,
    SpoolOpened,
    Started,
    Submitted,
    TokenCreated,
    TokenRevoked,
    UnixGroupsSeen,
    UserAdded,
    UserRevoked,
    WriterStarted,
)
from jobtrail.events.ids import SECOND_US, AttemptId, JobId, Position, node_actor
from jobtrail.events.policy import Policy
from jobtrail.events.spec import CPUS
from jobtrail.projections.memory import attempts, health_evidence, nodes
from jobtrail.projections.memory.attempts import WideAttempts
from jobtrail.projections.memory.claims import Claim, Claims
from jobtrail.projections.memory.jobs import Change, Queue
from jobtrail.projections.memory.logins import Logins
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.receipts import Receipts
from jobtrail.projections.memory.removed_nodes import RemovedNodes
from jobtrail.projections.memory.reservations import Calendar
from jobtrail.projections.memory.run_times import RunTimes
from jobtrail.projections.memory.tokens import Tokens
from jobtrail.projections.memory.usage import Holding, Usage


class User(Struct, frozen=True):
    admin: bool
    unix_user: str
    revoked: bool = False


class PoolState(Struct):
    """The pool as the log has it up to some event."""

    queue: Queue = field(default_factory=Queue)
    nodes: dict[str, Node] = field(default_factory=dict)
    users: dict[str, User] = field(default_factory=dict)
    receipts: Receipts = field(default_factory=Receipts)
    calendar: Calendar = field(default_factory=Calendar)
    usage: Usage = field(default_factory=Usage)
    policy: Policy = field(default_factory=Policy)
    policy_at: Position | None = None
    spooled: int = 0
    """The last command that was taken from the spool."""
    spooled_id: str | None = None
    """Its id, if the log has that."""
    spool_tries: int = 0
    """How many controllers have begun on the next, and stored no outcome."""
    old_leases_end_us: int = 0
    """When every lease that was granted under an earlier policy has run out."""
    clock_steps_us: int = 0
    """The sum of the steps that the pool's clock has made."""
    wide: WideAttempts = field(default_factory=dict)
    claims: Claims = field(default_factory=Claims)
    run_times: dict[str, RunTimes] = field(default_factory=dict)
    unix_groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """These two are by user."""
    removed_nodes: RemovedNodes = field(default_factory=RemovedNodes)
    tokens: Tokens = field(default_factory=Tokens)
    users_lacking_accounts: set[str] = field(default_factory=set)
    """Those whose Unix account some node cannot find."""
    archived: int = 0
    """The last commit that the archive is known to have."""
    redactions: dict[int, bool] = field(default_factory=dict)
    """The submissions that were redacted, each with whether it has been erased from the files too."""
    erased_at: Position | None = None
    """Of the last erasure. A snapshot from before it may hold what was erased."""
    logins: Logins = field(default_factory=Logins)

    def is_admin(self, actor: str) -> bool:
        return actor in self.users and self.users[actor].admin


def apply(state: PoolState, event: Event, at: Position, time_us: int) -> list[Change]:
    """Records an event, and says which jobs it changed. It decides nothing, so an old log always replays alike."""
    match event:
        case Commanded() | CommandRefused():
            state.receipts.apply(event, at, time_us)
            if event.spool:
                state.spooled, state.spooled_id, state.spool_tries = event.spool, event.id, 0
        case Submitted() | Held() | Started():  # as the last case, but each case before it takes time
            return _apply_to_jobs(state, event, at, time_us)
        case Matched() | AttemptEnded():
            [change] = changes = state.queue.apply(event, at, time_us)
            if isinstance(event, Matched):
                _begin_attempt(state, event, change, at, time_us)
            else:
                _end_attempt(state, event, change, time_us)
            state.usage.count(changes)
            health_evidence.record(state.queue, state.nodes, event, change, time_us, state.policy.black_holes.failures)
            return changes
        case SpoolOpened():
            if event.next != state.spooled + 1:
                state.spooled, state.spooled_id, state.spool_tries = event.next - 1, None, 0
            state.spool_tries += 1
        case ClockSet():
            _shift(state, event.step_us)
        case Restored():
            state.queue.next_id, state.archived = event.next_submission, 0
            state.spooled, state.spooled_id, state.spool_tries = 0, None, 0
        case ShareReady() | ShareEnded():
            attempts.advance(state.nodes, state.wide[event.attempt], event)
        case Signalled() | ExecRequested():
            nodes.apply(state.nodes, event, at)
            if isinstance(event, Signalled) and event.attempt in state.wide:
                attempts.advance(state.nodes, state.wide[event.attempt], event)
        case Preempting():
            attempts.give_notice(state.nodes, state.wide, event, at, time_us)
        case Archived() | Redacted() | Erasing() | Erased():
            _apply_to_archive(state, event, at)
        case UnixGroupsSeen():
            state.unix_groups[event.user] = event.groups
        case NodeEvent():
            _apply_to_node(state, event, at, time_us)
        case LateReport():
            nodes.apply(state.nodes, event, at)
        case TokenCreated() | TokenRevoked() | NodeAdmitted():
            state.tokens.apply(event, time_us)
        case ReservationEvent():
            state.calendar.apply(event, time_us)
        case PasswordAdded() | NodeRevoked():
            state.logins.apply(event)
        case UserAdded():
            state.logins.apply(event)
            state.users[event.user] = User(event.admin, event.unix_user or event.user)
        case UserRevoked():
            state.logins.apply(event)
            state.users[event.user] = User(False, state.users[event.user].unix_user, revoked=True)
        case PolicyApplied():
            state.logins.apply(event)
            for account in state.usage.accounts.values():  # the past keeps the half-life that it had
                account.settle(time_us, state.policy.half_life_s)
            state.old_leases_end_us = max(state.old_leases_end_us, time_us + state.policy.term_s * SECOND_US)
            state.calendar.keep_slots_of(event.policy.reservations)
            state.policy, state.policy_at = event.policy, at
        case WriterStarted():  # after an outage the time may be a wrong clock's, by which ids would seem old
            for generation in state.receipts.forgotten:
                generation.time_us = time_us
        case _:
            return _apply_to_jobs(state, event, at, time_us)
    return []


def _apply_to_jobs(state: PoolState, event: JobEvent, at: Position, time_us: int) -> list[Change]:
    changes = state.queue.apply(event, at, time_us)
    state.usage.count(changes)
    if state.claims.by_submission:
        _end_claims(state, changes, time_us)
    if type(event) is Claimed:
        _begin_claim(state, event, changes[0], at, time_us)
    elif type(event) is Edited and "time_limit_s" in event.fields:
        _follow_time_limit(state, event, changes)
    return changes


def _apply_to_archive(state: PoolState, event: Archived | Redacted | Erasing | Erased, at: Position) -> None:
    match event:
        case Archived():
            state.archived = event.through
        case Redacted():
            state.redactions[event.jobs[0].submission] = False
        case Erased():
            state.redactions |= dict.fromkeys(event.submissions, True)
            state.erased_at = at
            for name in event.blobs:
                state.queue.released_blobs.pop(name, None)


def _apply_to_node(state: PoolState, event: NodeEvent, at: Position, time_us: int) -> None:
    match event:
        case NodeJoined():
            state.removed_nodes.by_name.pop(event.node, None)
            state.tokens.note_joined(event.node, time_us)
        case NodeRemoved():
            state.tokens.note_absent(event.node, time_us)
            state.removed_nodes.add(node := state.nodes[event.node], event)
            if node.has_failed_jobs:
                health_evidence.forget(state.queue, event.node, None)
        case NodeQuarantined() | NodeResumed() if event.actor != node_actor(event.node):
            health_evidence.forget(state.queue, event.node, event.user)
    nodes.apply(state.nodes, event, at)
    if isinstance(event, NodeAccountsChanged) or (isinstance(event, NodeRemoved) and state.users_lacking_accounts):
        state.users_lacking_accounts = {user for each in state.nodes.values() for user in each.lacks_accounts_of}


def _begin_attempt(state: PoolState, event: Matched, change: Change, at: Position, time_us: int) -> None:
    if state.claims.by_submission:
        _end_claims(state, [change], time_us)
    holding = Holding.of(event, change)
    attempts.begin(state.nodes, state.wide, event, holding, at, time_us)
    state.usage.charge(holding, +1, time_us, state.policy.half_life_s)


def _end_attempt(state: PoolState, event: AttemptEnded, change: Change, time_us: int) -> None:
    assert change.old
    head, *_ = attempts.end(state.nodes, state.wide, event, change.old.shares)
    state.usage.charge(head.holding, -1, time_us, state.policy.half_life_s)
    state.usage.spend(head.holding, head.matched_us, time_us)
    if isinstance(event, (Completed, Failed)):
        owner, spec = change.submission.owner, change.submission.specs[change.new.spec_at]
        run_times = state.run_times.get(owner) or state.run_times.setdefault(owner, RunTimes())
        run_times.add(spec.resources.get(CPUS, 1), spec.time_limit_s, (time_us - head.matched_us) // SECOND_US)


def _follow_time_limit(state: PoolState, event: Edited, changes: list[Change]) -> None:
    """What a live attempt may yet be charged goes by its new limit."""
    for change in (each for each in changes if each.new.node):
        for index in range(change.first, change.last + 1):
            attempt = AttemptId(change.submission.id, index, change.new.attempts)
            places = [state.nodes[share.node].attempts for share in change.new.shares]
            old = places[0][attempt].holding
            new = old.with_time_limit(event.spec.time_limit_s)
            for shares in places:
                shares[attempt] = replace(shares[attempt], holding=new)
            state.usage.promise(old, -1)
            state.usage.promise(new, +1)


def _begin_claim(state: PoolState, event: Claimed, change: Change, at: Position, time_us: int) -> None:
    holding = Holding.of(event, change)
    state.claims.add(state.nodes, Claim(JobId(change.submission.id, change.first), event.allocations, holding, at))
    state.usage.charge(holding, +1, time_us, state.policy.half_life_s)


def _end_claims(state: PoolState, changes: list[Change], time_us: int) -> None:
    for change in changes:
        for claim in state.claims.end(state.nodes, change):
            state.usage.charge(claim.holding, -1, time_us, state.policy.half_life_s)


def _shift(state: PoolState, step_us: int) -> None:
    """A step of the clock is no time gone by, so all that measures time moves with it. The calendar stays."""
    state.clock_steps_us += step_us
    state.old_leases_end_us += step_us
    state.queue.shift(step_us)
    state.tokens.shift(step_us)
    for node in state.nodes.values():
        node.shift(step_us)
    for account in state.usage.accounts.values():
        account.settled_us += step_us
    for generation in state.receipts.forgotten:
        generation.time_us += step_us
