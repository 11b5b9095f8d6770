"""Hold, release, remove, requeue and signal."""

from __future__ import annotations  # or those of the inner functions are evaluated for each command

from collections import defaultdict

from jobtrail.events.catalog import Event, Held, Released, Removed, Signalled, Stopping
from jobtrail.events.commands import Hold, Release, Remove, Requeue, SendSignal
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import AttemptId, Span
from jobtrail.events.spec import FINAL_STATES, HoldKind, StopReason
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.events.versions import STREAMS
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import Decision, Skip, Tally, in_batches
from jobtrail.services.core.commands.ended_jobs import Lookup
from jobtrail.services.core.commands.reopening import Reopening
from jobtrail.services.core.commands.selection import NOT_YOURS, Selection, may_change
from jobtrail.services.core.scheduler.matchmaker import Matchmaker


def hold(state: PoolState, actor: str, command: Hold, now_us: int) -> Steps[Decision]:
    may_hand_over = command.as_user and command.hands_over and state.is_admin(actor)

    def new_kind(submission: Submission, job: Job) -> HoldKind | None:
        is_users = command.as_user or (submission.owner == actor and not command.as_admin)
        kind: HoldKind = "user" if is_users else "admin"
        return None if job.hold_of(kind) else kind

    def must_stop(job: Job) -> bool:
        return command.stop and job.state == "running"

    def hands_over(job: Job) -> bool:
        """From an admin's hold to one that the owner may release."""
        return may_hand_over and job.hold_of("admin") is not None

    def objection(submission: Submission, job: Job) -> Skip | None:
        if command.as_admin and not state.is_admin(actor):
            return Skip("forbidden", "not_admin")
        if must_stop(job) and (skip := _against_another_start(submission, job)):
            return skip
        changes = new_kind(submission, job) or must_stop(job) or hands_over(job)
        return None if changes else Skip("already", "already_held")

    tally = Tally("hold")
    runs = yield from Selection(state, actor, command, tally, objection).runs(now_us)
    held: dict[HoldKind, list[Span]] = defaultdict(list)
    handed_over: list[Span] = []
    stops: list[Stopping] = []
    for span, submission, job in runs:
        if kind := new_kind(submission, job):
            held[kind].append(span)
        if hands_over(job):
            handed_over.append(span)
        if must_stop(job):
            stops += _stops(span, job, "hold")
    events: list[Event] = [Held(jobs, kind) for kind, spans in held.items() for jobs in in_batches(spans)]
    if handed_over:
        events += (Released(jobs, ("admin",)) for jobs in in_batches(handed_over))
    events += stops
    return Decision(events, tally.outcome())


def release(state: PoolState, actor: str, command: Release, now_us: int) -> Steps[Decision]:
    tally, is_admin = Tally("release"), state.is_admin(actor)

    def wanted(job: Job) -> tuple[HoldKind, ...]:
        return tuple([hold.kind for hold in job.holds if command.kinds is None or hold.kind in command.kinds])

    def liftable(kinds: tuple[HoldKind, ...]) -> tuple[HoldKind, ...]:
        return kinds if is_admin or "admin" not in kinds else tuple(kind for kind in kinds if kind != "admin")

    def objection(_: Submission, job: Job) -> Skip | None:
        if not (kinds := wanted(job)):
            return Skip("already", "not_held")
        if not (lifted := liftable(kinds)):
            return Skip("forbidden", "admin_hold")
        if lifted != kinds:
            tally.note("an admin's hold stays on some of these jobs; only an admin can lift it")
        return None

    released: dict[tuple[HoldKind, ...], list[Span]] = defaultdict(list)
    for span, _, job in (yield from Selection(state, actor, command, tally, objection).runs(now_us)):
        released[liftable(wanted(job))].append(span)
    events: list[Event] = [
        Released(jobs, kinds, new_budget=True) for kinds, spans in released.items() for jobs in in_batches(spans)
    ]
    return Decision(events, tally.outcome())


def remove(state: PoolState, actor: str, command: Remove, now_us: int) -> Steps[Decision]:
    tally = Tally("remove")
    runs = yield from Selection(state, actor, command, tally, lambda submission, job: None).runs(now_us)
    return Decision([Removed(jobs) for jobs in in_batches(run.span for run in runs)], tally.outcome())


def requeue(
    state: PoolState, matchmaker: Matchmaker, actor: str, command: Requeue, lookup: Lookup, now_us: int
) -> Steps[Decision]:
    def objection(submission: Submission, job: Job) -> Skip | None:
        if job.state == "running":
            return _against_another_start(submission, job)
        if job.stop == "time_limit":
            return Skip("conflict", "at_time_limit")
        return Skip("already", "already_stopping" if job.stop else "already_waiting")

    tally = Tally("requeue")
    reopening = Reopening(state, matchmaker, actor, lookup, tally)
    for run, spec in (pair for pair in lookup.selected if pair[0].state in FINAL_STATES):
        if not may_change(state, actor, run.owner):
            tally.skip(run.jobs, NOT_YOURS)
        elif spec.step or not spec.requeue:
            tally.skip(run.jobs, Skip("conflict", "dag_step" if spec.step else "never_twice"))
        else:
            yield from reopening.add(run, spec)
        yield WORK_PER_RUN
    runs = yield from Selection(state, actor, command, tally, objection).runs(now_us)
    events = reopening.events(command.hold)
    return tally.decision(events + [stop for span, _, job in runs for stop in _stops(span, job, "requeue")])


def signal(state: PoolState, actor: str, command: SendSignal, now_us: int) -> Steps[Decision]:
    if not 1 <= command.signal.number <= 64:
        raise Invalid(f"there is no signal {command.signal.number}")
    if (step := command.signal.step) is not None and not (command.signal.to_steps and 0 <= step < 2**31):
        raise Invalid("a signal for one step needs `to_steps`, and a step's number from 0 to 2^31")

    def objection(_: Submission, job: Job) -> Skip | None:
        return None if job.node else Skip("conflict", "not_running")

    tally = Tally("signal")
    runs = yield from Selection(state, actor, command, tally, objection).runs(now_us)
    if step is not None:
        for node in (state.nodes[job.node] for _, _, job in runs if job.node):
            if STREAMS not in node.software.abilities:  # it would signal every step
                raise Invalid(f"the worker on {node.name} is too old to tell a job's steps apart; upgrade it")
    events: list[Event] = [
        Signalled(attempt, node, command.signal) for span, _, job in runs for attempt, node in _attempts(span, job)
    ]
    return Decision(events, tally.outcome())


def _against_another_start(submission: Submission, job: Job) -> Skip | None:
    spec = submission.specs.get(job.spec_at)  # if it is gone, the job has changed and will be looked at again
    if spec is None or spec.requeue:
        return None
    return Skip("conflict", "interactive" if spec.session else "no_requeue")


def _attempts(span: Span, job: Job) -> list[tuple[AttemptId, str]]:
    """The live attempt of each job of a run, with its node."""
    assert job.node
    return [(AttemptId(span.submission, index, job.attempts), job.node) for index in range(span.first, span.last + 1)]


def _stops(span: Span, job: Job, reason: StopReason) -> list[Stopping]:
    return [Stopping(attempt, node, reason) for attempt, node in _attempts(span, job)]
