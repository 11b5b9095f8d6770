"""The sentence for each ending, hold, blocker and skip. It is for people: no program reads one."""

import signal
from typing import Any, assert_never

from jobtrail.events import blockers, reasons
from jobtrail.events.blockers import Blocker, Ceiling, Objection
from jobtrail.events.ids import abbreviated, node_actor
from jobtrail.events.phases import PHASES
from jobtrail.events.reasons import SkipCode, WhyEnded, WhyHeld
from jobtrail.events.spec import CPUS, DISK, GPU_MODEL_PREFIX, GPUS, MEMORY, NO_LIMIT, ProcessLimit
from jobtrail.events.transfers import Returned
from jobtrail.events.versions import CONTAINERS
from jobtrail.events.wording import done_by, format_duration, format_time, with_detail
from jobtrail.events.workers import HookFailure

_SIGNAL_NAMES = {known.value: f" ({known.name})" for known in signal.Signals}
_OBJECTIONS_SAID = 3
_UNITS = {CPUS: "CPU{s}", MEMORY: "MiB of memory", DISK: "MiB of disk", GPUS: "GPU{s}", "jobs": "job{s}"}
_SKIPS: dict[SkipCode, str] = {
    "already_held": "already held",
    "not_held": "not held",
    "admin_hold": "held by an admin, and only an admin can lift that",
    "not_owner": "owned by another user, and you are not an admin",
    "owner_only": "owned by another user, who alone can change what runs under that account",
    "not_admin": "to get an admin's hold, and you are not an admin",
    "already_ended": "already {state}",
    "already_being_removed": "already being removed",
    "already_stopping": "already stopping",
    "already_waiting": "already waiting",
    "already_so": "already so",
    "already_resubmitted": "already resubmitted as {submission}",
    "at_time_limit": "being stopped at the time limit; resubmit once it has failed",
    "not_running": "not running",
    "stopping": "still stopping; edit once that is over",
    "running": "running; hold, edit and release to start anew with the change",
    "admin_only": "running, and only an admin can change a running job's time limit",
    "not_failed": "{state}, not failed or removed",
    "not_ended": "not all of its jobs have ended, and they need their command; remove them first",
    "redacted": "redacted, so its command is gone",
    "never_twice": "interactive or submitted with --no-requeue, so only a new job can run it again",
    "dag_order": "a step of a DAG waits for what its file says; change that, and submit the file again",
    "dag_step": "part of a DAG, which goes on by `jobtrail resubmit`",
    "no_failed_step": "part of a DAG of which no step has ended without success",
    "no_requeue": "running with --no-requeue, so a stop would end it for good; remove it instead",
    "interactive": "interactive, so only `jobtrail run` can run it again",
    "other": "for other reasons",
}
_CEILINGS = {
    "group_quota": "the quota of {}, which takes no surplus,",
    "max_running": "max_running for {}",
    "max_cpus": "max_cpus for {}",
    "max_gpus": "max_gpus for {}",
    "max_memory": "max_memory for {}",
    "pool_limit": "the pool's limit on {}",
}
_UNKNOWN = {
    "no_controller": "the controller does not answer",
    "not_indexed": "the scheduler has yet to read its requirements",
    "too_much_work": "no node has been found for it yet",
}
_WHY_IT_STAYS: dict[blockers.WhyItStays, str] = {
    "no_files": "it stages no files",
    "not_stored": "its files were not stored at its submit (submit it anew)",
    "dag": "a DAG's jobs cannot stage files",
    "several_nodes": "a job on several nodes cannot stage files",
}


def ending(why: WhyEnded, node: str, note: str = "") -> str:
    """Why an attempt ended, in words. `note` is the reason that was given for a stop."""
    match why:
        case reasons.Exited():
            return f"exit code {why.exit_code}"
        case reasons.KilledBySignal():
            return f"killed by signal {why.signal}{_SIGNAL_NAMES.get(why.signal, '')}"
        case reasons.TimeLimit():
            reached = f"time limit of {format_duration(why.limit_s)} reached"
            return reached if why.phase == "run" else f"{reached} while {PHASES[why.phase].activity}"
        case reasons.OutOfMemory():
            return _memory(why)
        case reasons.OutOfDisk():
            return _disk(why)
        case reasons.LaunchFailed():
            return f"not launched on {node}: {why.error}"
        case reasons.StageOutFailed():
            return _stage_out(why)
        case reasons.LostWithNode():
            return with_detail(f"lost on {node}", why.error)
        case reasons.NotStarted():
            return f"taken back before it started on {node}"
        case reasons.StoppedForHold():
            return done_by("stopped for a hold", why.by, note)
        case reasons.StoppedForRequeue():
            return done_by("requeued", why.by, note)
        case reasons.Evicted() if why.by == node_actor(node):
            return with_detail(f"evicted by the shutdown of the worker on {node}", note)
        case reasons.Evicted():
            return done_by("evicted", why.by, note)
        case reasons.Preempted():
            return _preempted(why)
        case reasons.Checkpointed():
            return f"it saved a checkpoint (exit code {why.exit_code})"
        case reasons.StoppedForRemoval():
            return done_by("removed", why.by, note)
        case reasons.ClientLost():
            return "its client died, or could not reach the pool"
        case reasons.Other():
            return note
    assert_never(why)


def hold(why: WhyHeld) -> str:
    """Why a job is held, in words.

    Empty where the hold's own reason says it: a person's words, or a rule's expression with its values.
    """
    match why:
        case reasons.Requested() | reasons.RuleFired() | reasons.Other():
            return ""
        case reasons.DependencyFailed():
            return _failed_dependency(why)
        case reasons.MaxFails():
            return (
                f"{why.failed:,} of its submission's jobs failed, with --max-fails {why.most:,}; "
                f"the last was {why.last_job}: {why.last_reason}"
            )
        case reasons.TooManyLosses():
            last = ending(reasons.LostWithNode(why.last_error), why.last_node)
            return f"{why.attempts} attempts went wrong; the last was {last}"
        case reasons.ReservationOver():
            return f"the reservation {why.reservation} has ended; `jobtrail edit --reservation ''` frees the job"
        case reasons.TooManyRanges():
            return f"its rules split the submission into over {why.most:,} ranges; edit them"
        case reasons.LaunchFailed():
            return why.error
        case reasons.OutOfMemory():
            return f"{_memory(why)}; `jobtrail edit --memory` gives it more"
        case reasons.OutOfDisk():
            return f"{_disk(why)}; `jobtrail edit --disk` gives it more"
        case reasons.StageOutFailed():
            return f"{_stage_out(why)}; a release runs it again"
        case reasons.DagStuck():
            return f"its DAG cannot go on while the step {why.step} is held; see `jobtrail why {why.job}`"
    assert_never(why)


def hook_failure(failure: HookFailure) -> str:
    outcome = "passed its deadline" if failure.exit_code is None else f"failed with exit code {failure.exit_code}"
    return with_detail(f"its {failure.hook.replace('_', ' ')} {outcome}", failure.last_words)


def lowered_limits(asked: dict[ProcessLimit, int], given: dict[ProcessLimit, int]) -> str:
    def limit(value: int) -> str:
        return "unlimited" if value == NO_LIMIT else f"{value:,}"

    changes = [f"{name} from {limit(asked[name])} to {limit(given[name])}" for name in given if name in asked]
    return f"limits lowered to the node's own: {'; '.join(changes)}" if changes else ""


def skip(code: SkipCode, facts: dict[str, Any]) -> str:
    return _SKIPS[code].format_map(facts)


def blocker(why: Blocker) -> str:
    match why:
        case blockers.OnHold():
            return done_by("held", why.actor, why.reason)
        case blockers.AwaitsJobs():
            return _awaited(why) + _alternatives(why.alternatives)
        case blockers.AwaitsSteps():
            return _awaited_steps(why)
        case blockers.AwaitsCategory():
            return f"its DAG lets {why.most:,} of the category {why.category} go at once"
        case reasons.DependencyFailed():
            return _failed_dependency(why)
        case blockers.BeginTime():
            return f"deferred until {format_time(why.until_us)}"
        case blockers.RetryDelay():
            return f"{'backing off' if why.after_failure else 'deferred'} until {format_time(why.until_us)}"
        case blockers.ReservationAhead():
            return f"its reservation {why.reservation} begins at {format_time(why.start_us)}"
        case blockers.ReservationDenied():
            return f"its reservation {why.reservation} does not admit it"
        case reasons.ReservationOver():
            return f"its reservation {why.reservation} has ended"
        case blockers.ReservationFull():
            return "waiting for room in its reservation"
        case blockers.Throttled():
            return f"throttled to {why.most:,} at once"
        case blockers.GroupBudget():
            return _budget(why)
        case blockers.Ceiling():
            return _ceiling(why)
        case blockers.NodesBusy():
            return f"waiting for {wanted(why)}"
        case blockers.TooFewFree():
            return f"waiting for {_width(why)}; {_room(why, 'free')}"
        case blockers.TooWide():
            return f"it is wider than the pool: it needs {_width(why)}, and {_room(why, 'up and suitable')}"
        case blockers.RequiredBusy():
            return f"waiting for room on {abbreviated(why.nodes, joint=', ')}, which it must have"
        case blockers.RequiredUnavailable():
            return f"a node that it must have is not up, or does not suit it: {abbreviated(why.nodes, joint=', ')}"
        case blockers.Reserved():
            return f"it would run into the reservation {reservation(why)}{_shorter_limit(why.fitting_limit_s)}"
        case blockers.NodesEndSoon():
            return _ends_soon(why)
        case blockers.NoNodeUp():
            return "no node that could run it is up"
        case blockers.NoSuitableNode():
            each = abbreviated(map(objection, why.objections), _OBJECTIONS_SAID, " and ")
            return f"no node could ever run it: {f'each {each}' if each else 'none meets all its needs'}"
        case blockers.Quarantined():
            return f"{why.node} has room, but is quarantined; `jobtrail node list` says why"
        case blockers.Avoided():
            who = "it" if why.failed_this_job else "a job like it"
            return f"waiting for another node than {why.node}, where {who} has failed"
        case blockers.LacksAccount():
            return f"{why.node} has room, but cannot find the Unix account {why.unix_user}"
        case blockers.Priority():
            return _priority(why)
        case blockers.AwaitsPreemption():
            return f"room is kept for it on {abbreviated(why.nodes)}, once {abbreviated(why.leaving)} is preempted"
        case blockers.Unknown():
            return _UNKNOWN[why.cause]
    assert_never(why)


def as_mapping(why: Blocker) -> dict[str, Any]:
    """A blocker as replies have it."""
    return why.with_text(blocker(why))


def objection(why: Objection) -> str:
    """Why a node will not take a job, as a sentence with the node left out as its subject."""
    match why:
        case blockers.TooSmall():
            return f"has less than {amount_of(why.resource, why.amount)}"
        case blockers.OutsidePartition():
            return f"is not in the partition {why.partition}"
        case blockers.PartitionClosed():
            return f"is in the partition {why.partition}, which does not admit the job"
        case blockers.OtherAccount():
            return f"runs only the jobs of the Unix account {why.account}"
        case blockers.OtherFilesystem():
            own, needed = _filesystem(why.of_node), _filesystem(why.of_job)
            return f"has {own}; the job's folder is on {needed}, and {_WHY_IT_STAYS[why.cause]}"
        case blockers.LacksAbility() if why.ability == CONTAINERS:
            return "cannot run containers, as its worker has found no Apptainer"
        case blockers.LacksAbility():
            return f"has a worker that lacks the ability `{why.ability}`"
        case blockers.OtherSystem():
            return f'runs {why.system.title()}, which the job does not ask for by requiring `OpSys == "{why.system}"`'
        case blockers.FailsRequirement():
            return f"fails the job's requirement `{why.clause}`"
        case blockers.RefusesJob():
            return f"refuses the job by its requirement `{why.clause}`"
    assert_never(why)


def wanted(why: blockers.NodesBusy) -> str:
    """Like `2 CPUs`."""
    return amount_of(why.resource, why.amount) if why.resource else "a whole node"


def reservation(why: blockers.Reserved) -> str:
    """The reservation's name, and when it is in the way."""
    if why.start_us is not None:
        return f"{why.reservation} (from {format_time(why.start_us)})"
    end = "with no end" if why.end_us is None else f"until {format_time(why.end_us)}"
    return f"{why.reservation} ({end})"


def amount_of(resource: str, amount: int) -> str:
    model = resource.removeprefix(GPU_MODEL_PREFIX)
    unit = _UNITS.get(resource, resource) if model == resource else f"{model} GPU{{s}}"
    return f"{amount:,} {unit.format(s='' if amount == 1 else 's')}"


def _ends_soon(why: blockers.NodesEndSoon) -> str:
    if why.time_limit_s is None:
        return "the pilots that could run it are about to end"
    longest = f"; the longest-lived has {format_duration(why.fitting_limit_s)} left" if why.fitting_limit_s else ""
    return f"the pilots that could run it end within its time limit of {format_duration(why.time_limit_s)}{longest}"


def _width(why: blockers.FewNodes) -> str:
    least, most = why.least_nodes, why.most_nodes
    if most is None and least == 1:
        return f"room for {why.tasks:,} tasks"
    if least == most:
        nodes = f"{least:,} nodes"
    else:
        nodes = f"{least:,} or more nodes" if most is None else f"{least:,} to {most:,} nodes"
    return f"{nodes} with room for {why.tasks:,} tasks" if why.tasks > least else nodes


def _room(why: blockers.FewNodes, state: str) -> str:
    nodes = f"1 node is {state}" if why.found_nodes == 1 else f"{why.found_nodes:,} nodes are {state}"
    return f"{nodes}, with room for {why.found_tasks:,}" if why.tasks > why.least_nodes else nodes


def _memory(why: reasons.OutOfMemory) -> str:
    return f"it used {why.used_mib:,} MiB of memory, with a request of {why.requested_mib:,} MiB"


def _disk(why: reasons.OutOfDisk) -> str:
    return f"its scratch folder held {why.used_mib:,} MiB, with a request of {why.requested_mib:,} MiB of disk"


def _stage_out(why: reasons.StageOutFailed) -> str:
    exited = "it exited" if why.exit_code is None else f"it exited with {why.exit_code}"
    return f"{exited}, but its outputs are not all back: {why.error}"


def _failed_dependency(why: reasons.DependencyFailed) -> str:
    if why.outcome == "missing":
        return "the submission that it waits for has no job of its index"
    if why.outcome == "completed":
        return f"it was to run only if {why.jobs} failed, which completed"
    first, _, last = why.jobs.partition("-")
    jobs = f"{first} to {first.partition('.')[0]}.{last}" if last else first
    ended = "failed" if why.outcome == "failed" else "was removed"
    return f"it waits for {jobs}, which {ended}; resubmit that, or `jobtrail edit --after ''`"


def _awaited(why: blockers.AwaitsJobs) -> str:
    jobs = f"{why.jobs} (resubmitted as {why.resubmitted_as})" if why.resubmitted_as else why.jobs
    match why.kind:
        case None if why.unnamed:
            return f"waiting for {why.unnamed:,} more job{'s' * (why.unnamed > 1)} to be put before it"
        case None:
            return "waiting for its dependencies"
        case "singleton":
            return f"waiting for {jobs}, which has the same name, to end"
        case "each":
            return f"waiting for the job of its index in {jobs} to complete"
    if why.at_start:
        return f"waiting for {jobs} to start"
    return f"waiting for {jobs} to {'complete' if why.kind == 'ok' else 'end'}"


def _alternatives(count: int) -> str:
    if not count:
        return ""
    return ", or for its other dependency" if count == 1 else f", or for one of its {count:,} other dependencies"


def _awaited_steps(why: blockers.AwaitsSteps) -> str:
    if why.role:
        return f"waiting for its step's {'PRE script' if why.role == 'pre' else 'job'} to end"
    if not why.steps:
        return "waiting for its turn in its DAG"
    return f"waiting for the step{'s' * (len(why.steps) > 1)} {abbreviated(why.steps, joint=', ')} to succeed"


def _ceiling(why: Ceiling) -> str:
    if isinstance(why, blockers.QosLimit):
        name = f"the limit of the QOS {why.qos} for {why.name}"
    else:
        name = _CEILINGS[why.code].format(why.name)
    if isinstance(why, blockers.GroupQuota | blockers.QosLimit):
        most = amount_of(why.resource, why.most)
    else:
        most = f"{why.most:,} {why.unit}".rstrip()
    if why.saved_for:
        return f"the room under {name.rstrip(',')} is being saved for {why.saved_for}"
    if why.wanted > why.most:
        return f"{name} is {most}, and the job needs {why.wanted:,}"
    return f"{name} is reached: {why.used:,} of {most} in use"


def _budget(why: blockers.GroupBudget) -> str:
    def hours(seconds: int) -> str:
        return f"{round(max(0, seconds) / 3600, 2):,g} h"

    if why.needs_time_limit:
        return f"its group {why.name} has a budget, so it needs a time limit; `jobtrail edit --time` gives it one"
    cost = f"at its time limit it would be charged {hours(why.wanted)}"
    if why.wanted > why.most:
        return f"{cost}, and the whole budget of {why.name} is {hours(why.most)}"
    return (
        f"{cost}, and the budget of {why.name} has {hours(why.most - why.used)} of {hours(why.most)} "
        f"left until {format_time(why.until_us)}"
    )


def _preempted(why: reasons.Preempted) -> str:
    if why.rule == "qos":
        rule = f"the QOS {why.claimant} preempts {why.victim}"
    else:
        borrower = f"the group {why.victim}" if why.victim else "jobs with no group"
        rule = f"{borrower} had borrowed the quota of {why.claimant}"
    return f"preempted for {why.for_job} of {why.for_user}, as {rule}"


def _priority(why: blockers.Priority) -> str:
    if not why.backfill:
        return f"{why.first} goes first, and the pool does not backfill"
    advice = "; with a time limit it would start now" if why.needs_time_limit else _shorter_limit(why.fitting_limit_s)
    return f"it would delay {why.first}, which goes first{advice}"


def _shorter_limit(limit_s: int | None) -> str:
    return f"; a limit of {format_duration(limit_s)} or less would start now" if limit_s else ""


def undelivered(returned: Returned) -> str:
    cause = f"could not be brought back ({returned.error})" if returned.error else "found its submitter out of reach"
    return f"its outputs {cause}, and went to the file store for `jobtrail fetch`"


def _filesystem(name: str | None) -> str:
    return f"the file system {name}" if name else "the shared file system"
