"""The controller without I/O, clock or randomness. The service and the property tests both drive it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Protocol

from msgspec.structs import replace

from jobtrail.events.blockers import Blocker
from jobtrail.events.catalog import (
    Archived,
    ClockSet,
    Commanded,
    Erased,
    Erasing,
    Event,
    NodeRemoved,
    NodeRevoked,
    PasswordAdded,
    PolicyApplied,
    Restored,
    SpoolOpened,
    TokenRevoked,
    UnixGroupsSeen,
    UserAdded,
    UserRevoked,
    WriterStarted,
)
from jobtrail.events.commands import AddUser, Attend, Command, Outcome, Refusal, Reply, Submit, is_command_id, issued_us
from jobtrail.events.ids import SECOND_US, JobId, Position, abbreviated, system_actor
from jobtrail.events.steps import Steps, finished
from jobtrail.events.workers import Heartbeat, Join
from jobtrail.projections.memory.state import PoolState, apply
from jobtrail.services.core import token_logins
from jobtrail.services.core.attempts import matching, orders, workers
from jobtrail.services.core.attempts.client_leases import ClientLeases
from jobtrail.services.core.attempts.deadlines import Deadlines
from jobtrail.services.core.attempts.live_use import LiveUse
from jobtrail.services.core.attempts.max_fails import MaxFailsWatcher
from jobtrail.services.core.attempts.node_removal import NodeRemovalWatcher
from jobtrail.services.core.commands import clock, copies, dispatch, passwords, users
from jobtrail.services.core.commands.copies import SentCommand
from jobtrail.services.core.commands.decision import Decision
from jobtrail.services.core.commands.ended_jobs import Lookup
from jobtrail.services.core.commands.refusals import Refusals, is_final
from jobtrail.services.core.dags.watcher import DagWatcher
from jobtrail.services.core.dependencies.watcher import Dependencies
from jobtrail.services.core.explain.explainer import Explainer
from jobtrail.services.core.explain.warnings import check_fit, warnings
from jobtrail.services.core.node_health.watcher import NodeHealthWatcher
from jobtrail.services.core.preemption.preemptor import Preemptor
from jobtrail.services.core.reservations import standing
from jobtrail.services.core.reservations.watcher import CalendarWatcher
from jobtrail.services.core.rules.periodic import PeriodicRules
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.passes import Proposal
from jobtrail.services.core.watcher import Watcher

CONTROLLER = system_actor("controller")
CLOCK_ACTOR = system_actor("clock")
IDS_SKIPPED_BY_RESTORE = 1_000_000

_ENDING_LOGINS = frozenset({UserAdded, UserRevoked, NodeRevoked, TokenRevoked, PolicyApplied})


class Journal(Protocol):
    """Takes the events of one instant. Whatever the core returns is true only once they are stored."""

    time_us: int

    def add(self, event: Event) -> Position: ...


class Core:
    """Each method decides, then records. One that raises Refused has recorded nothing."""

    def __init__(self, state: PoolState) -> None:
        self.state = state
        self.to_nudge: set[str] = set()
        """Nodes whose orders have changed. Whoever drives the core empties it."""
        self.has_changed_logins = False
        """Whether an open connection may have lost its right. Whoever drives the core resets it."""
        self.skew_us = 0
        """How far the leader's wall clock is ahead of the pool's time. Whoever drives the core keeps it so."""
        self.live_use = LiveUse()
        self._refusals = Refusals()
        self._answered = 0
        """How many commands have been concluded or refused."""
        self._derive()

    def _derive(self) -> None:
        state = self.state
        self.negotiator = Negotiator(state)
        self._preemptor = Preemptor(self.negotiator)
        self.dependencies = Dependencies(state)
        self._dags = DagWatcher(state)
        self._deadlines = Deadlines(state)
        self._client_leases = ClientLeases(state)
        self._watchers: list[Watcher] = [
            self._deadlines,
            self._client_leases,
            NodeRemovalWatcher(state),
            CalendarWatcher(state),
            NodeHealthWatcher(state),
            MaxFailsWatcher(),
            PeriodicRules(state, self.live_use),
            self._dags,
            self.dependencies,
        ]

    @property
    def due_us(self) -> int | None:
        """When `advance` next has something to do, if nothing else happens."""
        moments = [self.negotiator.due_us, self._preemptor.due_us, *(watcher.due_us for watcher in self._watchers)]
        return min((due_us for due_us in moments if due_us is not None), default=None)

    def explainer(self, now_us: int) -> Explainer:
        return Explainer(self.negotiator, now_us, self._unmet)

    def _unmet(self, job_id: JobId, most: int) -> Steps[Sequence[Blocker]]:
        """What a blocked job waits for."""
        submission, job = self.state.queue.job(job_id) or (None, None)
        if submission and submission.dag and job and not submission.specs[job.spec_at].after:
            return self._dags.blockers(job_id, most)
        return self.dependencies.blockers(job_id, most)

    def take_over(self, journal: Journal, host: str, founder: str) -> None:
        at = self._record(journal, WriterStarted(host, actor=CONTROLLER))
        if not self.state.users:
            reason = "started the pool"
            self._record(journal, UserAdded(founder, True, founder, actor=CONTROLLER, reason=reason, cause=at))

    def restore(self, journal: Journal, admin: str, source: str) -> None:
        """Begins a new epoch on a log from a backup, whose workers and attempts belong to the old one."""
        at = self._record(
            journal, Restored(self.state.queue.next_id + IDS_SKIPPED_BY_RESTORE, actor=admin, reason=source)
        )
        if not self.state.is_admin(admin):
            self._record(journal, UserAdded(admin, True, admin, actor=admin, reason="restored the pool", cause=at))
        for token in [name for name, token in self.state.tokens.issued.items() if not token.revoked]:
            reason = "the backup may be older than its revocation"
            self._record(journal, TokenRevoked(token, actor=admin, reason=reason, cause=at))
        for node in self.state.nodes:
            self._record_all(
                journal, workers.expire(self.state, node, journal.time_us, "the pool was restored from a backup")
            )

    def command(self, journal: Journal, actor: str, command: Command, lookup: Lookup | None = None) -> Outcome:
        """Decides and records with no pause, for a driver that has nobody else to serve."""
        sent = SentCommand(actor, command, lookup)
        reply = self.conclude(journal, sent, finished(self.decide(sent, journal.time_us)))
        if isinstance(reply, Refusal):
            raise reply.error()
        return reply

    def decide(self, sent: SentCommand, now_us: int) -> Steps[Decision | Reply]:
        """What the command leads to, or the reply that a copy of it had. Give it to `conclude` as soon as it ends."""
        state = self.state
        if isinstance(sent.command, Attend) and not sent.spool:
            self._client_leases.hear(sent.actor, sent.command.session)
            return Outcome()
        if earlier := self._earlier_reply(sent):
            return earlier
        copies.check_fresh(sent, now_us, self.skew_us)
        while True:
            grounds, answered = (state.policy_at, state.users.get(sent.actor)), self._answered
            rewirings = state.queue.rewirings
            decision = yield from dispatch.decide(state, self.negotiator.matchmaker, sent, now_us, self.skew_us)
            if answered == self._answered:  # no other command came between
                return decision
            is_rewired = decision.has_ruled_out_cycles and rewirings != state.queue.rewirings
            if grounds == (state.policy_at, state.users.get(sent.actor)) and not is_rewired:  # else it is outdated
                return self._earlier_reply(sent) or decision

    def conclude(self, journal: Journal, sent: SentCommand, decision: Decision | Reply) -> Reply:
        """Records a decision. Raises Refused if the scheduler's advice is against a job that must fit."""
        if not isinstance(decision, Decision):
            return decision
        actor, command, outcome = sent.actor, sent.command, decision.outcome
        self._answered += 1
        blocked = warnings(self.negotiator, decision.events, journal.time_us)
        if isinstance(command, Submit) and command.must_fit:
            check_fit(blocked)
        notes = [warning.note for warning in blocked]
        if command.id is not None and sent.age_s is not None:
            notes += clock.skew_notes(command, issued_us(command.id) + sent.age_s * SECOND_US - journal.time_us)
        if notes:
            blockers = tuple([warning.mapping for warning in blocked])
            outcome = replace(outcome, notes=(*outcome.notes, *notes), blockers=blockers)
        if command.dry_run:
            return outcome

        name, selector, reason = dispatch.name_of(command), dispatch.selector_text(command), command.reason
        record = Commanded(
            name, outcome, selector, command.host, command.id, sent.digest, sent.spool, actor=actor, reason=reason
        )
        apply(self.state, record, at := journal.add(record), journal.time_us)  # it changes nothing that is watched
        for event in decision.events:
            self._record(journal, replace(event, actor=actor, reason=event.reason or reason, cause=at))
        self.negotiator.admit_entering()
        return replace(outcome, position=at)

    def refuse(self, journal: Journal, sent: SentCommand, refusal: Refusal) -> None:
        """Records a refusal, which then stands for the command's copies too."""
        self._answered += 1
        command_id = sent.command.id
        has_copies = command_id is not None and is_command_id(command_id) and not sent.command.dry_run
        stands = has_copies and is_final(refusal) and not self.has_receipt(sent)
        if stands:
            self._refusals.remember(sent.actor, sent.digest, refusal)
        if event := self._refusals.event(sent.actor, sent.command, refusal, journal.time_us, sent.spool):
            self._record(journal, replace(event, id=command_id, digest=sent.digest) if stands else event)

    def refuse_unread(self, journal: Journal, actor: str, refusal: Refusal, spool: int | None = None) -> None:
        """Records the refusal of what could not be read as a command."""
        if event := self._refusals.event(actor, None, refusal, journal.time_us, spool):
            self._record(journal, event)

    def has_receipt(self, sent: SentCommand) -> bool:
        """Whether the log has an answer to its id, so that nothing need be stored or looked up for it."""
        return sent.command.id is not None and self.state.receipts.find(sent.actor, sent.command.id) is not None

    def has_key(self, sent: SentCommand) -> bool:
        """Whether it is a submit that will queue nothing, as its key was used before."""
        return isinstance(sent.command, Submit) and (sent.actor, sent.command.key) in self.state.queue.keys

    def note_unix_groups(self, journal: Journal, user: str, groups: tuple[str, ...]) -> None:
        if self.state.unix_groups.get(user, ()) != groups:
            reason = f"the account of {user} is in {abbreviated(groups, 20) or 'no Unix group'}"
            self._record(journal, UnixGroupsSeen(user, groups, actor=CONTROLLER, reason=reason))

    def note_archiver(self, journal: Journal, event: Archived | Erasing | Erased) -> None:
        self._record(journal, event)

    def open_spool(self, journal: Journal, sequence: int) -> None:
        self._record(journal, SpoolOpened(sequence, actor=CONTROLLER))

    def may_follow_wall_clock(self, now_us: int) -> bool:
        """Whether the pool's time may jump ahead to the wall clock's.

        Not across a reservation's start or end. That could evict jobs, and no step back would undo it.
        """
        due_us = standing.next_due_us(self.state, now_us)
        return due_us is None or due_us > now_us + self.skew_us

    def doubt_the_time(self) -> None:
        """After an outage of unknown length: no job is stopped on its limit before its node has said that it runs."""
        self._deadlines.unheard = set(self.state.nodes)

    def follow_wall_clock(self, journal: Journal) -> None:
        """Steps the pool's time to the leader's wall clock. Nothing may follow in the journal."""
        reason = "the leading controller's clock has long differed from the pool's, and most parts agree with it"
        self._record(journal, ClockSet(self.skew_us, actor=CLOCK_ACTOR, reason=reason))

    def log_in(self, journal: Journal, login: str, password: str) -> None:
        """Raises Refused unless the bus may accept this login by a token."""
        self._record_all(journal, token_logins.log_in(self.state, login, password, journal.time_us))

    def record_passwords(self, journal: Journal, digests: Mapping[str, str], *, readmits_nodes: bool = False) -> None:
        """Takes up those that the pool's home has, by login."""
        for login, digest in passwords.unrecorded(self.state, digests, readmits_nodes=readmits_nodes).items():
            self._record(journal, PasswordAdded(login, digest, actor=CONTROLLER, reason="found in the pool's home"))

    def add_munge_user(self, journal: Journal, account: str) -> None:
        """Adds the user of a Unix account that the policy admits, at its first login."""
        if account not in self.state.users:
            for event in users.added(self.state, AddUser(account)):
                self._record(journal, replace(event, actor=CONTROLLER, reason="logged in by MUNGE"))

    def hear(self, journal: Journal, node: str, request: Join | Heartbeat) -> None:
        """Ask `orders.for_worker` for the answer after `advance`, so that it has the jobs that fill the freed room."""
        if isinstance(request, Join) or node in self.state.nodes:  # else it may be a pilot's farewell
            token_logins.check_worker(self.state, node, journal.time_us)
        if isinstance(request, Join):
            self._record_all(journal, workers.join(self.state, node, request, journal.time_us))
        elif node in self.state.nodes:
            self._record_all(journal, workers.heartbeat(self.state, node, request, journal.time_us))
            self._deadlines.hear(node)
            self.live_use.hear(node, request.reports, journal.time_us)

    def expire(self, journal: Journal, node: str) -> None:
        self._record_all(journal, workers.expire(self.state, node, journal.time_us))

    def advance(self, journal: Journal, most_matches: int | None = None) -> None:
        """Does what is due without being asked, and then starts jobs where they fit."""
        for watcher in self._watchers:
            if watcher.due_us is not None and watcher.due_us <= journal.time_us:
                self._record_all(journal, watcher.act(journal.time_us))
        now_us, preemptor = journal.time_us, self._preemptor
        if preemptor.is_active:
            self._record_all(journal, preemptor.stops(now_us))
            for outcome in islice(preemptor.settled_claims(now_us), most_matches):
                event = matching.match(self.negotiator, outcome) if isinstance(outcome, Proposal) else outcome
                self._record(journal, event)
        if (due_us := self.negotiator.due_us) is not None and due_us <= now_us:
            for proposal in islice(self.negotiator.negotiate(now_us), most_matches):
                self._record(journal, matching.match(self.negotiator, proposal))
        if preemptor.is_active:
            self._record_all(journal, preemptor.new_claims(now_us))

    def _earlier_reply(self, sent: SentCommand) -> Reply | None:
        if sent.command.id is None:
            return None
        remembered = None if sent.spool else self._refusals.earlier(sent.actor, sent.digest)
        return remembered or copies.earlier_reply(self.state.receipts, sent)

    def _record_all(self, journal: Journal, events: Iterable[Event]) -> None:
        for event in events:
            self._record(journal, event)

    def _record(self, journal: Journal, event: Event) -> Position:
        at = journal.add(event)
        changes = apply(self.state, event, at, journal.time_us)
        if type(event) is ClockSet:
            self._refusals.shift(event.step_us)
            self.skew_us -= event.step_us
            self._derive()
            return at
        if type(event) in _ENDING_LOGINS:
            self.has_changed_logins = True
        if type(event) is NodeRemoved:
            self.live_use.forget(event.node)
            self._deadlines.unheard.discard(event.node)
        self.negotiator.observe(event, changes)
        self._preemptor.observe(event, changes)
        for watcher in self._watchers:
            watcher.observe(event, changes)
        self.to_nudge.update(orders.to_nudge(self.state, event, changes))
        return at
