"""A job's life, as one table that every view follows.

Each state names what the job waits for: `pending` a node, `held` a release, `running` its process's end, and
`stopping` a worker's word that the processes are gone. Holds are a set beside the state, so a hold or a release that
meets a live attempt changes only that set. When the attempt ends and the job waits again, the set says as what.
Hence no order of holds, releases and reports can lose a job: only `Completed`, `Failed` and `Removed` end one, and
the controller decides on those knowing why the attempt was stopped. An ended job can be `Reopened`, which begins its
record anew, with only the count of its attempts.
"""

from collections.abc import Container
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from jobtrail.events.catalog import (
    AttemptEnded,
    AttemptEvent,
    Claimed,
    ClaimLapsed,
    Completed,
    Edited,
    Failed,
    Held,
    JobEvent,
    JobsEvent,
    Matched,
    PhaseEntered,
    Refunded,
    Released,
    Removed,
    Reopened,
    Requeued,
    Started,
    Stopped,
    Stopping,
    Submitted,
    Unblocked,
)
from jobtrail.events.errors import LogDamaged
from jobtrail.events.ids import Position, Span, system_actor
from jobtrail.events.nodes import Allocation
from jobtrail.events.phases import Phase
from jobtrail.events.queries import HoldRecord
from jobtrail.events.spec import HoldKind, JobSpec, JobState, StopReason
from jobtrail.events.workers import Result

NODES_REMEMBERED = 8
_FILES_REMEMBERED = 16

CLIENT_LOSS_ACTOR = system_actor("client-lost")
"""Who removes an interactive job that has no client any more."""

WAITING: Literal["waiting"] = "waiting"
"""`held` if the job has a hold after the event, else `pending`."""

TRANSITIONS: dict[JobState, dict[type[JobEvent], JobState | Literal["waiting"]]] = {
    "pending": {
        Held: "held",
        Edited: "pending",
        Matched: "running",
        Removed: "removed",
        Unblocked: "pending",
        Refunded: "pending",
        Claimed: "pending",
        ClaimLapsed: "pending",
    },
    "held": {Held: "held", Released: WAITING, Edited: "held", Removed: "removed", Unblocked: "held", Refunded: "held"},
    "running": {
        Started: "running",
        PhaseEntered: "running",
        Held: "running",
        Released: "running",
        Edited: "running",
        Refunded: "running",
        Stopping: "stopping",
        Removed: "stopping",
        Completed: "completed",
        Failed: "failed",
        Requeued: WAITING,
    },
    "stopping": {
        Started: "stopping",
        PhaseEntered: "stopping",
        Held: "stopping",
        Released: "stopping",
        Refunded: "stopping",
        Removed: "stopping",
        Completed: "completed",
        Failed: "failed",
        Requeued: WAITING,
        Stopped: "removed",
    },
}


class Verdict(Struct, frozen=True, array_like=True, gc=False):
    """Who last stopped, requeued or ended a job, and why."""

    actor: str
    reason: str
    cause: Position | None


class Job(Struct, frozen=True, array_like=True, gc=False):
    """All that varies over a job's life. Jobs with the same past share one of these."""

    state: JobState
    spec_at: Position
    """The position of the event that gave the job its spec."""
    pending_since_us: int | None
    waited_us: int = 0
    """How long it was pending before `pending_since_us`."""
    holds: tuple[HoldRecord, ...] = ()
    attempts: int = 0
    node: str | None = None
    stop: StopReason | None = None
    verdict: Verdict | None = None
    exit_code: int | None = None
    signal: int | None = None
    started_us: int | None = None
    ended_us: int | None = None
    not_before_us: int = 0
    is_blocked: bool = False
    """Whether it waits for its dependencies, or for its turn in a DAG."""
    entered_us: int = 0
    ran_us: int = 0
    """The time of attempts that were cut short. It counts as age, so that a retry keeps its place in the line."""
    failures: int = 0
    node_faults: int = 0
    """Attempts that went wrong through no fault of the job's."""
    failed_on: tuple[str, ...] = ()
    cpu_us: int = 0
    peak_memory_kib: int = 0
    shares: tuple[Allocation, ...] = ()
    """What its live attempt holds of each node. A job that ends on several nodes keeps them, to show."""
    phase: Phase | None = None
    ending: str | None = None
    """The code of how its last attempt ended, or `removed`."""
    wrote: tuple[str, ...] | None = ()
    """The output files that its earlier attempts began. None stands for any."""
    run_us: int = 0
    """Of the last attempt that has ended, like `cpu_us`."""
    charge: float | None = None
    """Of its latest match."""
    values: tuple[tuple[str, str], ...] = ()
    """What its DAG gave for its late placeholders."""

    @property
    def is_ready(self) -> bool:
        return self.state == "pending" and not self.is_blocked

    def hold_of(self, kind: HoldKind) -> HoldRecord | None:
        for hold in self.holds:
            if hold.kind == kind:
                return hold
        return None

    def is_on(self, nodes: Container[str]) -> bool:
        """Whether its live attempt, or the one that ended it, has one of these nodes."""
        return self.node in nodes or any(share.node in nodes for share in self.shares)

    def wait_us(self, now_us: int) -> int:
        since_us = self.pending_since_us
        return self.waited_us if since_us is None or now_us < since_us else self.waited_us + now_us - since_us

    def age_us(self, now_us: int) -> int:
        """How long it has been in line. Time in which it was held, deferred or blocked does not count."""
        return self.wait_us(now_us) + self.ran_us


class ImpossibleEvent(LogDamaged):
    """An event that cannot happen to its job. If the job came from a cache, the fault may be the cache's."""


def submitted(spec: JobSpec, at: Position, time_us: int) -> Job:
    begin_us, is_blocked = spec.begin_us or 0, bool(spec.after or spec.step)
    since_us = None if is_blocked else max(time_us, begin_us)
    return Job("pending", at, since_us, not_before_us=begin_us, is_blocked=is_blocked, entered_us=time_us)


def entered(event: Submitted, at: Position, time_us: int) -> Job:
    job = submitted(event.spec, at, time_us)
    return replace(job, attempts=event.attempts, failed_on=event.failed_on) if isinstance(event, Reopened) else job


def with_result(job: Job, result: Result) -> Job:
    return replace(_with_figures(job, result), exit_code=result.exit_code, signal=result.signal)


def _with_figures(job: Job, result: Result) -> Job:
    return replace(job, cpu_us=result.cpu_us, peak_memory_kib=result.peak_memory_kib, run_us=result.run_us)


def shifted(job: Job, step_us: int) -> Job:
    """A live job after the pool's clock was stepped: it is as old, and has run for as long, as it was before.

    The time at which its owner asked it to begin is one on the wall clock, and stays.
    """
    is_deferred = job.not_before_us and not job.attempts
    since_us = job.pending_since_us
    if since_us is not None and not (is_deferred and since_us == job.not_before_us):
        since_us += step_us
    return replace(
        job,
        pending_since_us=since_us,
        entered_us=job.entered_us + step_us,
        started_us=job.started_us and job.started_us + step_us,
        not_before_us=job.not_before_us if is_deferred else job.not_before_us and job.not_before_us + step_us,
    )


def spans_of(event: JobsEvent | AttemptEvent) -> tuple[Span, ...]:
    return event.jobs if isinstance(event, JobsEvent) else (Span.of(event.attempt),)


def advance(job: Job, event: JobEvent, at: Position, time_us: int) -> Job:
    """The job after the event. It only records: whether the event was wise was settled before it was stored."""
    if (moves := TRANSITIONS.get(job.state)) is None:
        return job
    if (target := moves.get(type(event))) is None:
        raise ImpossibleEvent(f"the event at {at} is `{event.type}`, which cannot happen to a job that is {job.state}")

    # The three that nearly every job goes through take one step each, as a large log is little else.
    if type(event) is Matched:
        return replace(
            job,
            state="running",
            attempts=event.attempt.number,
            node=event.node,
            shares=event.allocations,
            charge=event.charge,
            phase="prolog",
            ending=None,
            verdict=None,
            waited_us=job.wait_us(time_us),
            pending_since_us=None,
            entered_us=time_us,
        )
    if type(event) is Started:
        return replace(job, started_us=time_us, phase="run")
    if target != WAITING and isinstance(event, AttemptEnded):
        result = event.result
        verdict = job.verdict if job.stop == "removal" else Verdict(event.actor, event.reason, event.cause)
        return replace(
            job,
            state=target,
            exit_code=result.exit_code,
            signal=result.signal,
            cpu_us=result.cpu_us,
            peak_memory_kib=result.peak_memory_kib,
            run_us=result.run_us,
            verdict=verdict,
            stop=None,
            shares=job.shares if len(job.shares) > 1 else (),
            phase=None,
            ending=event.why.code,
            wrote=(),
            holds=(),
            ended_us=time_us,
            entered_us=time_us,
        )
    return _moved(job, _recorded(job, event, at, time_us), target, time_us)


def _moved(job: Job, new: Job, target: JobState | Literal["waiting"], time_us: int) -> Job:
    waiting: JobState = "held" if new.holds else "pending"
    state = waiting if target == WAITING else target
    if (state, new.is_blocked, new.not_before_us) == (job.state, job.is_blocked, job.not_before_us):
        return new
    if state == "removed":
        ending = "client_lost" if new.verdict and new.verdict.actor == CLIENT_LOSS_ACTOR else "removed"
        new = replace(new, holds=(), wrote=(), ending=ending, ended_us=time_us)
    since_us = None
    if state == "pending" and not new.is_blocked:
        since_us = time_us if job.node else max(time_us, new.not_before_us)
    # An attempt is one stretch of time, whether or not it is being stopped.
    entered_us = job.entered_us if state in (job.state, "stopping") else time_us
    return replace(new, state=state, waited_us=job.wait_us(time_us), pending_since_us=since_us, entered_us=entered_us)


def _recorded(job: Job, event: JobEvent, at: Position, time_us: int) -> Job:
    match event:
        case Requeued():
            return _requeued(job, event, time_us)
        case Held():
            return replace(job, holds=_with_hold(job.holds, event.kind, event.actor, event.reason, event.why.code))
        case Released():
            holds = tuple(hold for hold in job.holds if hold.kind not in event.kinds)
            if event.new_budget:
                job = replace(job, failures=0, node_faults=0)
            # Why a job once went back to the queue is no longer why it waits.
            return replace(job, holds=holds, verdict=job.verdict if job.stop else None)
        case Stopping():
            return replace(job, stop=event.stop, verdict=_verdict(event))
        case Removed():
            return replace(job, stop="removal" if job.node else None, verdict=_verdict(event))
        case PhaseEntered():
            return replace(job, phase=event.phase)
        case Unblocked():
            not_before_us = max(job.not_before_us, event.not_before_us)
            return replace(job, is_blocked=False, not_before_us=not_before_us, values=tuple(event.values.items()))
        case Refunded():
            return replace(job, failures=max(0, job.failures - 1))
        case Claimed() | ClaimLapsed():
            return job
    assert isinstance(event, Edited)
    if "begin_us" in event.fields or ("after" in event.fields and not job.attempts):  # which ends a dependency's delay
        job = replace(job, not_before_us=event.spec.begin_us or 0)
    return replace(job, spec_at=at, is_blocked=job.is_blocked or "after" in event.fields)


@lru_cache(maxsize=16)  # so that the jobs of one command, or of a loop, share one copy
def _with_hold(
    holds: tuple[HoldRecord, ...], kind: HoldKind, actor: str, reason: str, why: str
) -> tuple[HoldRecord, ...]:
    return *(hold for hold in holds if hold.kind != kind), HoldRecord(kind, actor, reason, why)


def _requeued(job: Job, event: Requeued, time_us: int) -> Job:
    if event.result.ending in ("exited", "over_memory"):
        job = with_result(job, event.result)
    elif event.keeps_figures:
        job = _with_figures(job, event.result)
    if event.blame:
        is_own = event.blame == "job"
        job = replace(job, failures=job.failures + is_own, node_faults=job.node_faults + (not is_own))
        if failed := event.at_fault if len(job.shares) > 1 else event.node:
            others = (node for node in job.failed_on if node != failed)
            job = replace(job, failed_on=(*others, failed)[-NODES_REMEMBERED:])
    ran_us = job.ran_us + time_us - job.entered_us
    wrote = None
    if job.wrote is not None and event.wrote is not None:
        wrote = tuple(dict.fromkeys(job.wrote + event.wrote))[-_FILES_REMEMBERED:]
    return replace(
        job,
        stop=None,
        node=None,
        shares=(),
        phase=None,
        ending=event.why.code,
        wrote=wrote,
        started_us=None,
        verdict=_verdict(event),
        ran_us=ran_us,
        not_before_us=event.not_before_us,
    )


def _verdict(event: JobEvent) -> Verdict:
    return Verdict(event.actor, event.reason, event.cause)
