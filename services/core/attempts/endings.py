"""How an attempt ended, and what that means for its job."""

from msgspec.structs import replace

from jobtrail.events import reasons, sentences
from jobtrail.events.catalog import Completed, Edited, Event, Failed, Held, Requeued, Stopped
from jobtrail.events.ids import SECOND_US, AttemptId, Position, Span, node_actor, system_actor
from jobtrail.events.phases import PHASES, Blame, Phase, timeouts_s
from jobtrail.events.policy import Policy
from jobtrail.events.reasons import WhyEnded, WhyHeld
from jobtrail.events.spec import DISK, MEMORY, JobSpec, StopReason
from jobtrail.events.wording import format_duration
from jobtrail.events.workers import Result, Use
from jobtrail.projections.lifecycle import CLIENT_LOSS_ACTOR, Job, advance
from jobtrail.projections.memory.nodes import Node, Notice
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.attempts import output_files, requests
from jobtrail.services.core.holds import system_hold
from jobtrail.services.core.job_ads import job_ad
from jobtrail.services.core.node_health import quarantine
from jobtrail.services.core.node_health.node_avoidance import trial_since_us
from jobtrail.services.core.rules import evaluation

LEASE_ACTOR = system_actor("lease")
LAUNCH_ACTOR = system_actor("launch-failure")
STAGE_OUT_ACTOR = system_actor("stage-out")
LOSS_ACTOR = system_actor("lost-attempts")
MEMORY_ACTOR = system_actor("memory-limit")
DISK_ACTOR = system_actor("disk-limit")

_MOST_LAUNCH_FAILURES = 3
_MOST_EXCUSES = 5  # for failures on suspect nodes, after which the job is the suspect
_MOST_LOSSES = 10  # a job that brings its nodes down must not go round them all
_HASTY_CHECKPOINT_US = 10 * SECOND_US  # a program that does nothing else must not spin
_INTERRUPTIONS: dict[StopReason, type[reasons.StoppedForHold | reasons.StoppedForRequeue | reasons.Evicted]] = {
    "hold": reasons.StoppedForHold,
    "requeue": reasons.StoppedForRequeue,
    "eviction": reasons.Evicted,
}


def end(state: PoolState, node: Node, attempt: AttemptId, result: Result, actor: str, now_us: int) -> list[Event]:
    """The events for the end of a live attempt. Of several nodes, `node` is the one whose result this is."""
    decider = _Decider(state, node, attempt, result, actor, now_us)
    events = decider.events()
    for probed in decider.nodes:
        if probed.quarantines and (probed is node or result.ending == "exited"):
            error = decider.why.error if isinstance(decider.why, reasons.LaunchFailed) else decider.sentence
            events += quarantine.after_probe(state, probed, attempt, result, error, now_us)
    return events


def why_ended(policy: Policy, spec: JobSpec, job: Job, result: Result, actor: str) -> WhyEnded:
    """Why an attempt ended.

    After a stop, its reason decides and the exit code does not. Only a removal beats a job that had exited.
    """
    stopped_by = job.verdict.actor if job.verdict else ""
    if job.stop == "removal":
        return reasons.ClientLost() if stopped_by == CLIENT_LOSS_ACTOR else reasons.StoppedForRemoval(stopped_by)
    if result.failed_in == "stage_out":
        return reasons.StageOutFailed(_error(policy, spec, result, "stage_out"), result.exit_code)
    if result.ending == "exited":
        if result.signal is not None:
            return reasons.KilledBySignal(result.signal)
        # A worker that gives no exit code has not shown that the job succeeded.
        exit_code = -1 if result.exit_code is None else result.exit_code
        return reasons.Exited(exit_code) if exit_code else reasons.SUCCESS
    if job.stop == "time_limit":
        return reasons.TimeLimit(spec.time_limit_s or 0)
    if result.ending == "launch_failed":
        phase = result.failed_in or "prolog"
        return reasons.LaunchFailed(_error(policy, spec, result, phase), phase)
    if result.ending == "over_memory":
        return reasons.OutOfMemory(-(-result.peak_memory_kib // 1024), spec.resources.get(MEMORY, 0))
    if result.over_disk_mib:
        return reasons.OutOfDisk(result.over_disk_mib, spec.resources.get(DISK, 0))
    if job.stop:
        return _INTERRUPTIONS[job.stop](stopped_by)
    if result.ending == "evicted":
        return reasons.Evicted(actor)
    return reasons.NotStarted() if result.ending == "stopped" else reasons.LostWithNode(result.error)


def _error(policy: Policy, spec: JobSpec, result: Result, phase: Phase) -> str:
    if result.hook_failure and result.hook_failure.hook == phase == "prolog":
        return sentences.hook_failure(result.hook_failure)
    if not (result.timed_out and (timeout_s := timeouts_s(policy, spec).get(phase))):
        return result.error
    return f"{PHASES[phase].activity} took more than {format_duration(timeout_s)}, as on a hung mount or a FIFO"


def _follows_from(notice: Notice, spec: JobSpec, job: Job, why: WhyEnded) -> bool:
    """Whether the preemption ended the attempt. A job that exits on its warning, with any code, goes again."""
    if isinstance(why, reasons.Evicted):
        return True
    if why == reasons.SUCCESS and not spec.requeue:
        return False
    has_exited = isinstance(
        why, reasons.Exited | reasons.KilledBySignal | reasons.Checkpointed | reasons.StageOutFailed
    )
    return has_exited and notice.is_warned and job.stop != "time_limit"


class _Decider:
    """Decides what follows from the end of one attempt: the job is done, fails, goes again or is held."""

    def __init__(
        self, state: PoolState, node: Node, attempt: AttemptId, result: Result, actor: str, now_us: int
    ) -> None:
        self._submission, self._job = submission, job = state.queue.live_job(attempt)
        self._spec = submission.specs[job.spec_at]
        self.nodes = [state.nodes[share.node] for share in job.shares]
        self._head = self.nodes[0].name
        if len(self.nodes) > 1 and result.ending == "exited":  # a node that is being probed is the likely culprit
            node = next((each for each in self.nodes if each.quarantine_for(submission.owner)), node)
        self._state, self._node, self._attempt, self._result = state, node, attempt, result
        self._actor, self._now_us = actor, now_us
        self._matched_at = node.attempts[attempt].matched_at
        self._stop = job.verdict if job.stop else None
        self._is_on_bad_node = job.node_faults < _MOST_EXCUSES and bool(node.quarantine_for(submission.owner))
        if result.ending == "evicted":
            actor = node_actor(node.name)
        self.why = why_ended(state.policy, self._spec, job, result, actor)
        if isinstance(self.why, reasons.Exited) and self.why.exit_code == self._spec.checkpoint_exit_code:
            self.why = reasons.Checkpointed(self.why.exit_code)
        if (notice := node.attempts[attempt].notice) and _follows_from(notice, self._spec, job, self.why):
            self.why, self._matched_at = notice.why, notice.at
        if isinstance(self.why, reasons.OutOfMemory) and self._spec.spread and MEMORY in self._spec.spread.per_task:
            self.why = replace(self.why, requested_mib=node.attempts[attempt].allocation.resources[MEMORY])

    @property
    def sentence(self) -> str:
        return sentences.ending(self.why, self._node.name, self._stop.reason if self._stop else self._result.error)

    def events(self) -> list[Event]:
        events = self._outcome()
        if not any(isinstance(event, Requeued) for event in events):
            return events
        if not self._spec.requeue and self._may_have_started():
            if self.why == reasons.SUCCESS:
                return [self._final(Completed, "")]
            cause = self._stop.cause if self._stop else None
            which = "an interactive job" if self._spec.session else "with --no-requeue it"
            return [self._final(Failed, f"{self.sentence}; {which} does not start again", cause)]
        if self._spec.requests and not any(isinstance(event, Edited) for event in events):
            events += self._requests_after(events)
        return events

    def _requests_after(self, events: list[Event]) -> list[Edited]:
        job, result = self._job, self._result
        for event in events:
            assert isinstance(event, Held | Requeued)
            job = advance(job, event, self._matched_at, self._now_us)
        ad = job_ad(self._submission, self._attempt.index, job)
        if result.over_disk_mib:
            ad.use = Use(result.cpu_us, 0, result.peak_memory_kib, result.run_us, result.over_disk_mib * 1024)
        return requests.worked_out(ad, self._matched_at, self._now_us)

    def _outcome(self) -> list[Event]:
        """What follows for a job that may start again."""
        stop_cause = self._stop.cause if self._stop else None
        match self.why:
            case reasons.Exited() | reasons.KilledBySignal():
                return self._exited()
            case reasons.Checkpointed():
                is_hasty = self._now_us - self._job.entered_us < _HASTY_CHECKPOINT_US
                return [self._again(self.sentence, not_before_us=self._back_off_us(0) if is_hasty else 0)]
            case reasons.StoppedForRemoval() | reasons.ClientLost():
                return [self._final(Stopped, "", stop_cause)]
            case reasons.TimeLimit():
                return [self._final(Failed, self.sentence, stop_cause)]
            case reasons.LaunchFailed() if self._result.hook_failure and self._result.hook_failure.hook == "prolog":
                return [self._again(self.sentence)]  # the node is drained, and nothing counts against the job
            case reasons.LaunchFailed() as why:
                return self._failed_in(why.phase, why, LAUNCH_ACTOR)
            case reasons.StageOutFailed() as why:
                return self._failed_in("stage_out", why, STAGE_OUT_ACTOR)
            case reasons.OutOfMemory() as why:
                return self._over_memory(why)
            case reasons.OutOfDisk() as why:
                return self._over_request(why, DISK_ACTOR)
            case reasons.LostWithNode() as why:
                return self._lost(why)
        return [self._again(self.sentence, cause=stop_cause)]

    def _exited(self) -> list[Event]:
        job, spec, node, has_failed = self._job, self._spec, self._node.name, self.why != reasons.SUCCESS
        if has_failed and self._is_on_bad_node:
            return [self._again(f"{self.sentence} on {node}, which is quarantined; it costs no retry", "node")]
        if has_failed and self._is_on_trial():
            reason = f"{self.sentence} on {node}, which is on trial; it goes again elsewhere, and costs no retry"
            return [self._again(reason, "node")]

        hold, leave = evaluation.at_exit(self._state, self._submission, self._attempt, job, self._result, self._now_us)
        if hold:
            jobs, why = (Span.of(self._attempt),), reasons.RuleFired("on_exit_hold")
            held = Held(jobs, "system", why, actor=hold.actor, reason=hold.reason, cause=hold.cause)
            return [held, self._again(self.sentence)]
        if leave and not leave.value and not spec.retries:
            reason = f"{self.sentence}; {leave.actor}: {leave.reason}"
            return [self._again(reason, None, self._back_off_us(job.attempts - 1), leave.cause)]
        wants_retry = not leave.value if leave else has_failed
        if wants_retry and job.failures < spec.retries:
            reason = f"{self.sentence} on {node}; retry {job.failures + 1} of {spec.retries}"
            return [self._again(reason, "job", self._back_off_us(job.failures))]
        if not has_failed:
            is_untidy = self._result.failed_in == "epilog"
            return [
                self._final(Completed, _error(self._state.policy, spec, self._result, "epilog") if is_untidy else "")
            ]
        if job.failures and not leave and (suspect := self._suspect()):
            return [self._again(f"{self.sentence} on {node}; it goes again, as other jobs fail on {suspect}", "node")]
        return [
            self._final(Failed, f"{self.sentence}, after {job.attempts} attempts" if job.failures else self.sentence)
        ]

    def _is_on_trial(self) -> bool:
        """Whether the attempt's node awaits a verdict, and another node could show whose fault this failure is."""
        if len(self.nodes) > 1 or self._job.failed_on:
            return False
        since_us = trial_since_us(self._state, self._submission, self._node)
        is_the_trial = since_us is not None and self._job.entered_us >= since_us
        if not (is_the_trial or quarantine.awaits_verdict(self._state, self._submission, self._node)):
            return False
        return any(other.is_open and other is not self._node for other in self._state.nodes.values())

    def _suspect(self) -> str | None:
        """A node that took one of the job's retries, and may yet turn out to be a black hole."""
        stats = self._state.queue.failure_stats(self._submission)
        if len(self.nodes) > 1 or not (stats and stats.successes and self._state.policy.black_holes.enabled):
            return None
        nodes = self._job.failed_on if self._job.node_faults < _MOST_EXCUSES else ()
        return next((node for node in nodes if node != self._node.name and stats.is_suspect(node, 2)), None)

    def _failed_in(self, phase: Phase, why: WhyHeld, actor: str) -> list[Event]:
        """A phase other than `run` went wrong. If the node is blamed, another may have what this one lacks."""
        if PHASES[phase].blame == "job":
            return [self._hold(why, actor), self._again(self.sentence)]
        if self._is_on_bad_node or self._has_untried_node():
            return [self._again(self.sentence, "node")]
        limit_s = self._spec.time_limit_s
        if self._result.timed_out and limit_s and limit_s <= timeouts_s(self._state.policy, self._spec)[phase]:
            self.why = reasons.TimeLimit(limit_s, phase)
            return [self._final(Failed, self.sentence)]
        return [self._hold(why, actor), self._again(self.sentence, "node")]

    def _has_untried_node(self) -> bool:
        job = self._job
        if job.node_faults + 1 >= _MOST_LAUNCH_FAILURES:
            return False
        latest_first = job.failed_on[::-1]
        tried = {*(node.name for node in self.nodes), *latest_first[: job.node_faults]}
        return any(node.is_open and name not in tried for name, node in self._state.nodes.items())

    def _lost(self, why: reasons.LostWithNode) -> list[Event]:
        if self._node.is_pilot and (self._actor == LEASE_ACTOR or self._node.lost is not None):
            return [self._again(self.sentence)]  # that is how allocations end
        again = self._again(self.sentence, "node")
        if self._job.node_faults + 1 < _MOST_LOSSES:
            return [again]
        return [self._hold(reasons.TooManyLosses(_MOST_LOSSES, self._node.name, why.error), LOSS_ACTOR), again]

    def _over_memory(self, why: reasons.OutOfMemory) -> list[Event]:
        spec, reason = self._spec, self.sentence
        largest_mib = max(node.capacity.get(MEMORY, 0) for node in self._state.nodes.values())
        asked_mib = spec.resources.get(MEMORY, 0)
        if spec.spread and MEMORY in spec.spread.per_task:
            largest_mib *= len(self.nodes)
        more_mib = min(max(2 * asked_mib, why.used_mib), spec.retry_memory_mib or 0, largest_mib)
        if more_mib > asked_mib:
            jobs, larger = (Span.of(self._attempt),), replace(spec, resources=spec.resources | {MEMORY: more_mib})
            edit = Edited(jobs, larger, ("resources",), actor=MEMORY_ACTOR, reason=reason, cause=self._matched_at)
            return [self._again(f"{reason}; it goes again with {more_mib:,} MiB"), edit]
        return self._over_request(why, MEMORY_ACTOR)

    def _over_request(self, why: reasons.OutOfMemory | reasons.OutOfDisk, actor: str) -> list[Event]:
        if self._spec.dialect == "slurm":  # its dependents and workflow tools wait for it to end, as it would in Slurm
            return [self._final(Failed, self.sentence)]
        return [self._hold(why, actor), self._again(self.sentence)]

    def _back_off_us(self, failures: int) -> int:
        policy = self._state.policy
        return self._now_us + min(policy.retry_delay_s << min(failures, 30), policy.max_retry_delay_s) * SECOND_US

    def _final(self, kind: type[Completed | Failed | Stopped], reason: str, cause: Position | None = None) -> Event:
        node, cause = self._head, cause or self._matched_at
        if (returned := self._result.returned) and not returned.is_delivered:
            reason = "; ".join(filter(None, (reason, sentences.undelivered(returned))))
        return kind(self._attempt, node, self._result, why=self.why, actor=self._actor, reason=reason, cause=cause)

    def _again(
        self, reason: str, blame: Blame | None = None, not_before_us: int = 0, cause: Position | None = None
    ) -> Requeued:
        return Requeued(
            self._attempt,
            self._head,
            self._result,
            blame,
            not_before_us,
            self._files_written(),
            keeps_figures=self._result.ending == "stopped" and bool(self._result.run_us),
            at_fault=self._node.name if blame == "node" and len(self.nodes) > 1 else None,
            why=self.why,
            actor=self._actor,
            reason=reason,
            cause=cause or self._matched_at,
        )

    def _has_started(self) -> bool:
        """Whether the attempt is known to have started. A lost node may have started it without a word."""
        return self._job.started_us is not None or self._result.exit_code is not None or bool(self._result.run_us)

    def _may_have_started(self) -> bool:
        wide = self._state.wide.get(self._attempt)
        return self._has_started() or (self._result.ending == "lost" and not (wide and wide.unready))

    def _files_written(self) -> tuple[str, ...]:
        if not self._has_started():
            return ()
        return output_files.to_remember(self._submission.filled_spec(self._attempt.index, self._job))

    def _hold(self, why: WhyHeld, actor: str) -> Held:
        return system_hold((Span.of(self._attempt),), why, actor, self._matched_at)
