"""How attempts begin, and what the end of one means for its job."""

import signal

from msgspec.structs import replace

from jobtrail.events.catalog import Blame, Completed, Edited, Event, Failed, Held, Matched, Requeued, Stopped
from jobtrail.events.errors import Refused
from jobtrail.events.ids import SECOND_US, AttemptId, JobId, Position, Span, system_actor
from jobtrail.events.limits import REASON_CHARS
from jobtrail.events.nodes import Allocation
from jobtrail.events.spec import MEMORY, StopReason
from jobtrail.events.workers import Ending, Result
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.node_health import quarantine
from jobtrail.services.core.node_health.node_avoidance import trial_since_us
from jobtrail.services.core.rules import evaluation

SCHEDULER = system_actor("scheduler")
LAUNCH_ACTOR = system_actor("launch-failure")
LOSS_ACTOR = system_actor("lost-attempts")
MEMORY_ACTOR = system_actor("memory-limit")

_MOST_LAUNCH_FAILURES = 3
_MOST_EXCUSES = 5  # for failures on suspect nodes, after which the job is the suspect
_MOST_LOSSES = 10  # a job that brings its nodes down must not go round them all
_SIGNAL_NAMES = {known.value: f" ({known.name})" for known in signal.Signals}
_WHY_REQUEUED: dict[StopReason | Ending, str] = {
    "hold": "stopped for a hold",
    "requeue": "requeued",
    "eviction": "evicted",
    "evicted": "evicted by the shutdown of the worker",
    "stopped": "taken back before it started",
    "lost": "lost",
}


def match(state: PoolState, job_id: JobId, allocation: Allocation, limits: tuple[tuple[str, int], ...]) -> Matched:
    """Validates the scheduler's proposal against the state, so that a fault in its indexes cannot reach the log."""
    found, node = state.queue.job(job_id), state.nodes[allocation.node]
    if not found or not found[1].is_ready or found[0].throttled:
        raise Refused("conflict", f"job {job_id} may not start")
    if not node.is_open or any(amount > node.free.get(name, 0) for name, amount in allocation.resources.items()):
        raise Refused("conflict", f"node {node.name} has no room for job {job_id}")
    submission, job = found
    attempt = AttemptId(job_id.submission, job_id.index, job.attempts + 1)
    return Matched(
        attempt,
        node.name,
        (allocation,),
        submission.specs[job.spec_at].tasks,
        limits,
        actor=SCHEDULER,
        cause=submission.cause,
    )


def end(state: PoolState, node: Node, attempt: AttemptId, result: Result, actor: str, now_us: int) -> list[Event]:
    ending = _Ending(state, node, attempt, result, actor, now_us)
    return ending.events() + quarantine.after_probe(state, node, attempt, result, ending.error, now_us)


class _Ending:
    def __init__(
        self, state: PoolState, node: Node, attempt: AttemptId, result: Result, actor: str, now_us: int
    ) -> None:
        found = state.queue.job(attempt)
        assert found
        self._submission, self._job = found
        self._spec = self._submission.specs[self._job.spec_at]
        self._state, self._node, self._attempt, self._result = state, node, attempt, result
        self._actor, self._now_us = actor, now_us
        self._matched_at = node.attempts[attempt].matched_at
        self._is_nodes_fault = self._job.node_faults < _MOST_EXCUSES and bool(
            node.quarantine_for(self._submission.owner)
        )
        self.error = _describe_exit(result) if result.ending == "exited" else result.error[:REASON_CHARS]

    def events(self) -> list[Event]:
        """After a stop, its reason decides and the exit code does not."""
        job, ending, node = self._job, self._result.ending, self._node.name
        stop = job.verdict if job.stop else None
        if stop and job.stop == "removal":
            return [self._event(Stopped, "", stop.cause)]
        if ending == "exited":
            return self._exited()
        if stop and job.stop == "time_limit":
            return [self._event(Failed, stop.reason, stop.cause)]
        if ending == "launch_failed":
            return self._not_launched()
        if ending == "over_memory":
            return self._over_memory()
        if stop and job.stop:
            return [
                self._event(Requeued, _joined(f"{_WHY_REQUEUED[job.stop]} by {stop.actor}", stop.reason), stop.cause)
            ]
        reason = _joined(f"{_WHY_REQUEUED[ending]} on {node}", self.error)
        if ending != "lost":
            return [self._event(Requeued, reason)]
        hold = [self._hold(LOSS_ACTOR, f"{_MOST_LOSSES} attempts went wrong; the last was {reason}")]
        return [*hold[: job.node_faults + 1 >= _MOST_LOSSES], self._again(reason, "node")]

    def _exited(self) -> list[Event]:
        job, spec, failed = self._job, self._spec, self._result.exit_code != 0
        if failed and self._is_nodes_fault:
            return [self._again(f"{self.error} on {self._node.name}, which is quarantined; it costs no retry", "node")]
        if failed and self._is_trial():
            reason = (
                f"{self.error} on {self._node.name}, which is on trial; it goes again elsewhere, and costs no retry"
            )
            return [self._again(reason, "node")]
        hold, leave = evaluation.at_exit(self._state, self._submission, self._attempt, job, self._result, self._now_us)
        if hold:
            held = Held((Span.of(self._attempt),), "system", actor=hold.actor, reason=hold.reason, cause=hold.cause)
            return [held, self._event(Requeued, self.error)]
        if leave and not leave.value and not spec.retries:
            again = self._again(
                f"{self.error}; {leave.actor}: {leave.reason}", None, self._back_off_us(job.attempts - 1)
            )
            return [replace(again, cause=leave.cause)]
        if (not leave.value if leave else failed) and job.failures < spec.retries:
            reason = f"{self.error} on {self._node.name}; retry {job.failures + 1} of {spec.retries}"
            return [self._again(reason, "job", self._back_off_us(job.failures))]
        if not failed:
            return [self._event(Completed, "")]
        if job.failures and not leave and (suspect := self._suspect()):
            return [
                self._again(
                    f"{self.error} on {self._node.name}; it goes again, as other jobs fail on {suspect}", "node"
                )
            ]
        return [self._event(Failed, f"{self.error}, after {job.attempts} attempts" if job.failures else self.error)]

    def _is_trial(self) -> bool:
        """Whether the attempt was its node's trial, and another node could show whose fault its failure is."""
        since_us = trial_since_us(self._state, self._submission, self._node)
        if since_us is None or self._job.failed_on or self._job.entered_us < since_us:
            return False
        return any(other.is_open and other is not self._node for other in self._state.nodes.values())

    def _suspect(self) -> str | None:
        """A node that took one of the job's retries, and may yet turn out to be a black hole."""
        failure_stats = self._state.queue.failure_stats(self._submission)
        if not (failure_stats and failure_stats.successes and self._state.policy.black_holes.enabled):
            return None
        nodes = self._job.failed_on if self._job.node_faults < _MOST_EXCUSES else ()
        return next((node for node in nodes if node != self._node.name and failure_stats.is_suspect(node, 2)), None)

    def _not_launched(self) -> list[Event]:
        """Another node may have what this one lacks."""
        tried = {*self._job.failed_on[::-1][: self._job.node_faults], self._node.name}
        can_go_on = self._job.node_faults + 1 < _MOST_LAUNCH_FAILURES and any(
            node.is_open and name not in tried for name, node in self._state.nodes.items()
        )
        again = self._again(f"not launched on {self._node.name}: {self.error}", "node")
        return [again] if can_go_on or self._is_nodes_fault else [self._hold(LAUNCH_ACTOR, self.error), again]

    def _over_memory(self) -> list[Event]:
        spec = self._spec
        asked_mib, used_mib = spec.resources.get(MEMORY, 0), -(-self._result.peak_memory_kib // 1024)
        reason = f"it used {used_mib:,} MiB of memory, with a request of {asked_mib:,} MiB"
        largest_mib = max(node.capacity.get(MEMORY, 0) for node in self._state.nodes.values())
        if (more_mib := min(max(2 * asked_mib, used_mib), spec.retry_memory_mib or 0, largest_mib)) <= asked_mib:
            if spec.dialect == "slurm":  # its dependents and workflow tools wait for it to end, as it would in Slurm
                return [self._event(Failed, reason)]
            advice = f"{reason}; `jobtrail edit --memory` gives it more"
            return [self._hold(MEMORY_ACTOR, advice), self._event(Requeued, reason)]
        larger = replace(spec, resources=spec.resources | {MEMORY: more_mib})
        edit = Edited(
            (Span.of(self._attempt),), larger, ("resources",), actor=MEMORY_ACTOR, reason=reason, cause=self._matched_at
        )
        return [self._event(Requeued, f"{reason}; it goes again with {more_mib:,} MiB"), edit]

    def _back_off_us(self, failures: int) -> int:
        policy = self._state.policy
        return self._now_us + min(policy.retry_delay_s << min(failures, 30), policy.max_retry_delay_s) * SECOND_US

    def _event(
        self, kind: type[Completed | Failed | Requeued | Stopped], reason: str, cause: Position | None = None
    ) -> Event:
        cause = cause or self._matched_at
        return kind(self._attempt, self._node.name, self._result, actor=self._actor, reason=reason, cause=cause)

    def _again(self, reason: str, blame: Blame | None, not_before_us: int = 0) -> Requeued:
        node, cause = self._node.name, self._matched_at
        return Requeued(
            self._attempt, node, self._result, blame, not_before_us, actor=self._actor, reason=reason, cause=cause
        )

    def _hold(self, actor: str, reason: str) -> Held:
        return Held((Span.of(self._attempt),), "system", actor=actor, reason=reason, cause=self._matched_at)


def _describe_exit(result: Result) -> str:
    if result.signal is None:
        return f"exit code {result.exit_code}"
    return f"killed by signal {result.signal}{_SIGNAL_NAMES.get(result.signal, '')}"


def _joined(what: str, detail: str) -> str:
    return f"{what}: {detail}" if detail else what
