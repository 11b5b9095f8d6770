"""Keeps the scheduler's indexes in step with the state, and makes a pass when something has changed."""

from collections.abc import Iterator

from jobtrail.classad.expression import is_true, parse
from jobtrail.events.catalog import (
    AttemptEnded,
    Claimed,
    Edited,
    Event,
    Held,
    Matched,
    NodeEvent,
    NodeRemoved,
    PolicyApplied,
    Preempting,
    ReservationEvent,
    Started,
    Submitted,
    ThrottleSet,
    UnixGroupsSeen,
    UserAdded,
)
from jobtrail.events.ids import SECOND_US
from jobtrail.events.spec import CPUS, JobSpec
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.claims import Claim
from jobtrail.projections.memory.jobs import Change, Submission
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.projections.memory.usage import AccountKey, account_of
from jobtrail.services.core.scheduler.backlog import Backlog, Cohort
from jobtrail.services.core.scheduler.budgets import period_at
from jobtrail.services.core.scheduler.ceilings import Ceilings
from jobtrail.services.core.scheduler.charges import Charges
from jobtrail.services.core.scheduler.free_nodes import FreeNodes
from jobtrail.services.core.scheduler.indexing import Indexer
from jobtrail.services.core.scheduler.matchmaker import Matchmaker
from jobtrail.services.core.scheduler.needs import Needs
from jobtrail.services.core.scheduler.order import Order
from jobtrail.services.core.scheduler.passes import Pass, Proposal
from jobtrail.services.core.scheduler.placeable_shapes import PlaceableShapes
from jobtrail.services.core.scheduler.placement import NodeIndex, Shares, in_all
from jobtrail.services.core.scheduler.quotas import Quotas
from jobtrail.services.core.scheduler.timeline import Timeline

_CLOCK_PERIOD_US = 60 * SECOND_US
_FEW_REMOVALS = 100


class Negotiator:
    """The scheduler as the core sees it: it observes every event, and proposes matches."""

    def __init__(self, state: PoolState) -> None:
        self.state = state
        self._entering: list[Change] = []
        """Jobs that were just submitted, and are not yet indexed, as their hold may be the next event."""
        self._rebuild()

    def _rebuild(self) -> None:
        """Derives every index from the state anew."""
        state = self.state
        self.matchmaker, self.timeline, self.quotas = Matchmaker(state), Timeline(state), Quotas(state.policy)
        self._free_nodes = FreeNodes(state.nodes)
        node_index = NodeIndex(self._free_nodes, self.matchmaker, self.timeline)
        self.backlog = Backlog(state, node_index, self.quotas)
        self._indexer = Indexer(state.queue, self.backlog, self.matchmaker)
        self.charges = Charges(state.policy)
        self.order = Order(state, self.backlog, self.charges)
        self.ceilings = Ceilings(state, self.charges, self.timeline)
        self._budget_periods = {each.budget_period for each in state.policy.groups.values() if each.budget_hours}
        self._budgets_renew_us = 0
        self._claims: dict[int, dict[int, Claim]] = {
            number: dict(claims) for number, claims in state.claims.by_submission.items()
        }
        """A copy of the state's, by which the end of one is seen."""
        for node in state.nodes.values():
            self._count_node(node)
        for key in state.usage.accounts:
            self._charge(key)
        for submission in state.queue.submissions.values():
            for first, last, job in submission.live.runs:
                if job.is_ready:
                    self._indexer.add(submission, first, last, job)
                elif job.stop:
                    self._count_stopping(submission, job, last - first + 1)
        self._placeable = PlaceableShapes(self.backlog, node_index)
        self.last_pass = self._new_pass()
        self._changed = True
        self._clock_read_us = 0
        self._removals = 0
        """How many nodes that are gone the shapes may still remember."""

    @property
    def due_us(self) -> int | None:
        if self._changed:
            return 0
        wake_us = self.backlog.next_wake_us
        if self._budget_periods and self.backlog.waiting:
            wake_us = min(wake_us or self._budgets_renew_us, self._budgets_renew_us)
        if self.matchmaker.uses_clock and self.backlog.waiting:
            tick_us = self._clock_read_us + _CLOCK_PERIOD_US
            return min(tick_us, wake_us) if wake_us else tick_us
        return wake_us

    def observe(self, event: Event, changes: list[Change]) -> None:
        if type(event) is Started:  # room is taken, and planned for, from the match
            return
        if self._entering:
            if type(event) is Held and _are_same_runs(changes, self._entering):
                self._entering = []
                return
            self.admit_entering()
        if type(event) is Submitted:
            self._entering = changes
        else:
            self._follow(event, changes)

    def admit_entering(self) -> None:
        """Indexes the jobs that were just submitted. Call it after the last event of a command."""
        entering, self._entering = self._entering, []
        for change in entering:
            self._changed = True
            if change.new.is_ready:
                self._placeable.recheck(self._indexer.add(change.submission, change.first, change.last, change.new))

    def _follow(self, event: Event, changes: list[Change]) -> None:
        for change in changes:
            self._changed = True
            old, new = change.old, change.new
            if old is new:  # as after a claim
                continue
            if old and old.is_ready:
                self._indexer.discard(change.submission, change.first, change.last, old)
            if new.is_ready:
                self._placeable.recheck(self._indexer.add(change.submission, change.first, change.last, new))
            if old and old.stop:
                self._count_stopping(change.submission, old, -(change.last - change.first + 1))
            if new.stop:
                self._count_stopping(change.submission, new, change.last - change.first + 1)
            if new.node or (old and old.node):
                self.timeline.observe(change)
            if new.node and (new.stop or isinstance(event, Edited)) and self.timeline.reservations:
                for share in new.shares:
                    self._note_room(share.node)  # it may now end before a reservation begins
        if self._claims or type(event) is Claimed:
            self._follow_claims(changes)
        match event:
            case Matched():
                self._charge(account_of(changes[0]))
                for share in event.allocations:
                    self._free_nodes.note_use(share.node)
            case AttemptEnded():
                self._charge(account_of(changes[0]))
                self._placeable.recheck(self.backlog.unthrottle(event.attempt.submission))
                for share in changes[0].old.shares if changes[0].old else ():
                    self._note_room(share.node)
            case ThrottleSet():
                self._placeable.recheck(self.backlog.unthrottle(event.jobs[0].submission))
                self._changed = True
            case NodeRemoved():
                self._forget_node(event.node)
            case NodeEvent():
                node = self.state.nodes[event.node]
                if self.matchmaker.note_node(node):
                    self._rebuild()
                self._count_node(node)
                self._note_room(event.node)
            case ReservationEvent():
                if self.matchmaker.note_reservation(event.reservation):
                    self._rebuild()
                self.timeline.reload_reservations()
                self._reconsider(verdicts_too=False)
            case Preempting():
                _, job = self.state.queue.job(event.attempt) or (None, None)
                for share in job.shares if job else ():
                    self._note_room(share.node)  # less may have to be kept there
            case UnixGroupsSeen() if self.matchmaker.has_access_lists and event.user in self.state.usage.loads:
                self._rebuild()
            case PolicyApplied():
                self._rebuild()
            case UserAdded() if self.matchmaker.accounts_matter and event.user in self.state.usage.loads:
                self._rebuild()

    def _follow_claims(self, changes: list[Change]) -> None:
        for change in changes:
            number = change.submission.id
            known, live = self._claims.pop(number, {}), self.state.claims.by_submission.get(number, {})
            indices = [change.first] if change.first == change.last else list(known)
            for index in indices:
                for claim in filter(None, (known.pop(index, None), live.get(index))):
                    self._charge(claim.holding.account)
                    for share in claim.allocations:
                        self._note_room(share.node)
                if index in live:
                    known[index] = live[index]
            if known:
                self._claims[number] = known

    def set_time(self, now_us: int) -> None:
        self.quotas.refresh()
        self.matchmaker.meter.now_s, self.timeline.now_us = now_us // SECOND_US, now_us
        if self._budget_periods and now_us >= self._budgets_renew_us:
            self._budgets_renew_us = min(period_at(period, now_us)[1] for period in self._budget_periods)
            self._changed = True
        for shape in self.backlog.wake(now_us):
            self._placeable.recheck((shape,))
            self._changed = True
        if self.matchmaker.uses_clock and now_us >= self._clock_read_us + _CLOCK_PERIOD_US:
            self._clock_read_us = now_us
            self._reconsider(verdicts_too=True)

    def negotiate(self, now_us: int) -> Iterator[Proposal]:
        """Makes a pass, and yields its matches.

        Record each match before asking for the next. A pass that is left unfinished is made up by the next one.
        """
        self.set_time(now_us)
        placeable = self._placeable
        placeable.recheck(self._indexer.catch_up())
        placeable.refresh()
        self._changed, self.last_pass = True, self._new_pass()
        if placeable:
            yield from self.last_pass.matches()
        self._changed = placeable.is_behind or self._indexer.is_behind

    def charge_for(self, shares: Shares, needs: Needs) -> float | None:
        """What the log is to say of a job's charge: None if that is just its CPUs."""
        amounts = in_all(shares)
        return None if (charge := self.charges.of(amounts, needs, shares[0].node)) == amounts[CPUS] else charge

    def estimate_s(self, owner: str, spec: JobSpec) -> int | None:
        """For how long such a job is expected to run, if the order is learnt."""
        learnt = self.order.learnt
        return round(learnt.estimate_s(owner, spec.resources.get(CPUS, 1), spec.time_limit_s)) if learnt else None

    def cohort(self, submission: Submission, index: int, job: Job, *, may_index: bool) -> Cohort | None:
        """The cohort of a ready job. None if the job has yet to enter the backlog, and may not do so out of turn."""
        if self._indexer.is_postponed(submission, index, job):
            if not may_index:
                return None
            self._placeable.recheck(self._indexer.index_now(submission, index, job))
        return self.backlog.cohort(submission, index, job)

    def _new_pass(self) -> Pass:
        return Pass(self.state, self.backlog, self._placeable, self.timeline, self.order, self.ceilings)

    def _reconsider(self, *, verdicts_too: bool) -> None:
        self.backlog.invalidate(verdicts_too=verdicts_too)
        self._placeable.recheck(self.backlog.shapes.values())
        self._changed = True

    def _note_room(self, node: str) -> None:
        self._free_nodes.note_gain(node)
        self._changed = True

    def _charge(self, key: AccountKey) -> None:
        submitter, (group, _) = self.backlog.submitter(key), key
        submitter.note_account(group, self.state.usage.accounts[key])
        self.backlog.note_usage(submitter)

    def _count_stopping(self, submission: Submission, job: Job, count: int) -> None:
        """Counts so many jobs like this one as stopping, or with a negative count no longer."""
        charge = in_all(job.shares)[CPUS] if job.charge is None else job.charge
        account = submission.specs[job.spec_at].group or "", submission.owner
        self.backlog.submitter(account).stopping_charge += count * charge

    def _forget_node(self, name: str) -> None:
        self._free_nodes.forget(name)
        self.matchmaker.forget_node(name)
        self.timeline.forget_node(name)
        self.charges.forget_node(name)
        self.quotas.offer(name, {})
        self._changed = True
        self._removals += 1
        # To visit every shape for each removal would cost too much, so they forget many nodes at once.
        if self._removals >= max(_FEW_REMOVALS, len(self.state.nodes)):
            self._removals = 0
            self._reconsider(verdicts_too=True)

    def _count_node(self, node: Node) -> None:
        """Counts the node towards the pool's size; and for the quotas, if it is open and `quota_nodes` has it."""
        self.charges.note_node(node)
        source, matchmaker = self.state.policy.quota_nodes, self.matchmaker
        counts = source is None or is_true(parse(source).evaluate(matchmaker.ad_of(node), None, matchmaker.meter))
        self.quotas.offer(node.name, node.capacity if counts and node.is_open else {})


def _are_same_runs(changes: list[Change], others: list[Change]) -> bool:
    return len(changes) == len(others) and all(
        (one.submission.id, one.first, one.last) == (other.submission.id, other.first, other.last)
        for one, other in zip(changes, others, strict=True)
    )
