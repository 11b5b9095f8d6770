"""What workers say, and what follows when one falls silent."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from jobtrail.ads import check_attributes
from jobtrail.events import limits, sentences
from jobtrail.events.catalog import (
    Event,
    LateReport,
    NodeJoined,
    NodeLost,
    PhaseEntered,
    ShareReady,
    Started,
)
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.formats.format_1 import upcast_result
from jobtrail.events.ids import SECOND_US, Position, check_name, node_actor
from jobtrail.events.nodes import Allocation, NodeSpec
from jobtrail.events.phases import Phase, is_later
from jobtrail.events.spec import CPUS, JobSpec, check_resources, is_gpu
from jobtrail.events.wording import with_detail
from jobtrail.events.workers import (
    Heartbeat,
    Join,
    Report,
    Result,
)
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.attempts import shares
from jobtrail.services.core.attempts.endings import LEASE_ACTOR
from jobtrail.services.core.node_health import accounts, hooks

_LONGEST_VERSION = 64


def join(state: PoolState, name: str, request: Join, now_us: int) -> list[Event]:
    _check_node(name, request)
    if removal := state.removed_nodes.against(name, request.incarnation):
        raise Refused(
            "forbidden",
            f"it was {removal}; to join as a new node, delete the worker's state folder, nodes/{name} in its home",
        )
    drain = state.nodes[name].drained if name in state.nodes else None
    return _joined(state, name, request, now_us) + hooks.after_check(name, drain, request.health)


def _joined(state: PoolState, name: str, request: Join, now_us: int) -> list[Event]:
    actor = node_actor(name)
    end_us = None if request.time_left_s is None else now_us + round(request.time_left_s * SECOND_US)
    joined = NodeJoined(
        name, request.node, request.incarnation, request.software, request.is_pilot, end_us, actor=actor
    )
    node = state.nodes.get(name)
    if node is None:
        return [joined]
    if node.incarnation == request.incarnation:
        return [] if node.lost is None else [joined]

    if node.incarnation.store == request.incarnation.store:
        if request.incarnation.start < node.incarnation.start:
            raise Refused("conflict", f"a later start of this worker has already joined as {name}")
    elif node.lost is None or shares.live(state, node):
        raise Refused(
            "conflict",
            f"another worker is already running as {name}; choose another --name, stop that worker, "
            "or if it is dead wait until `jobtrail node list` shows it as lost",
        )
    gone = Result("lost", error="the restarted worker found no trace of it")
    missing = sorted(set(shares.live(state, node)).difference(request.attempts))
    if request.follows_handover and node.lost is None:
        missing = [attempt for attempt in missing if not _is_offered(node.attempts[attempt].allocation, request.node)]
    return [
        joined,
        *(event for attempt in missing for event in shares.end(state, node, attempt, gone, actor, now_us)),
    ]


def _is_offered(allocation: Allocation, offer: NodeSpec) -> bool:
    capacity, gpus = offer.capacity, {gpu.id for gpu in offer.gpus}
    is_enough = all(amount <= capacity.get(name, 0) for name, amount in allocation.resources.items())
    return is_enough and gpus.issuperset(allocation.gpus)


def heartbeat(state: PoolState, name: str, request: Heartbeat, now_us: int) -> list[Event]:
    node = node_of_sender(state, name, request)
    if node is None:
        return []
    actor = node_actor(name)
    events = hooks.after_check(name, node.drained, request.health)
    events += accounts.after_heartbeat(state, node, request.missing_accounts)
    if request.leaving and node.lost is None:
        reason = with_detail("its worker shut down", request.why_leaving[: limits.REASON_CHARS // 2])
        events.append(NodeLost(name, actor=actor, reason=reason))
    for report in {report.attempt: report for report in request.reports}.values():
        result = report.result and _checked(upcast_result(report.result))
        if shares.is_live(state, node, report.attempt):
            events += _progress(state, node, report)
            if result:
                events += shares.end(state, node, report.attempt, result, actor, now_us)
        elif result and report.attempt in node.unreported:
            events.append(LateReport(report.attempt, name, result, actor=actor))
            if result.hook_failure:
                events += hooks.after_failure(name, node.drained, result.hook_failure)
    return events


def _progress(state: PoolState, node: Node, report: Report) -> Iterator[Event]:
    """What is new in the report of a live share, short of its end."""
    attempt, name, actor = report.attempt, node.name, node_actor(node.name)
    (submission, job), cause = state.queue.live_job(attempt), node.attempts[attempt].matched_at
    if job.node != name:
        wide = state.wide[attempt]
        if report.pid is not None and name in wide.unready and not (report.result or wide.results):
            yield ShareReady(attempt, name, report.cores[: limits.REASON_CHARS], actor=actor, cause=cause)
        return
    if report.pid is not None and job.started_us is None:
        yield _started(submission.specs[job.spec_at], name, report, report.pid, cause)
    if report.phase and not report.result and _is_news(report.phase, report, job):
        yield PhaseEntered(attempt, name, report.phase, actor=actor, cause=cause)


def _started(spec: JobSpec, node: str, report: Report, pid: int, cause: Position) -> Started:
    lowered = {name: limit for name, limit in report.lowered_limits.items() if 0 <= limit < 2**63}
    reason = sentences.lowered_limits(spec.soft_limits, lowered) if lowered else ""
    cores = report.cores[: limits.REASON_CHARS]
    return Started(report.attempt, node, pid, cores, lowered, actor=node_actor(node), reason=reason, cause=cause)


def expire(state: PoolState, name: str, now_us: int, reason: str = "") -> list[Event]:
    """The node's lease and the kill grace have run out, so its shepherds have ended its jobs."""
    if not (node := state.nodes.get(name)):
        return []
    reason = reason or f"its worker was silent for over {state.policy.lease_s:,} s"
    events: list[Event] = [NodeLost(name, actor=LEASE_ACTOR, reason=reason)] if node.lost is None else []
    for attempt in shares.live(state, node):
        events += shares.end(state, node, attempt, Result("lost", error=reason), LEASE_ACTOR, now_us)
    return events


def _is_news(phase: Phase, report: Report, job: Job) -> bool:
    """Whether the phase comes after all that the log has, or will have from this report."""
    has_started = report.pid is not None
    return is_later(phase, job.phase or "prolog") and (is_later(phase, "run") or not has_started)


def node_of_sender(state: PoolState, name: str, request: Join | Heartbeat) -> Node | None:
    """The node, if the log has the sender as its worker."""
    node = state.nodes.get(name)
    leaving = isinstance(request, Heartbeat) and request.leaving
    return node if node and node.incarnation == request.incarnation and (node.lost is None or leaving) else None


def _checked(result: Result) -> Result:
    """The result as it goes into the log, where every view must be able to hold it. Raises Invalid."""
    figures = (result.exit_code or 0, result.signal or 0, result.run_us, result.cpu_us, result.peak_memory_kib)
    if not all(0 <= figure < 2**63 for figure in (*figures, result.over_disk_mib)):
        raise Invalid("a figure in a result is out of range")
    hook_failure = result.hook_failure and hooks.shortened(result.hook_failure)
    if result.steps and len(msgspec.json.encode(result.steps)) > limits.STEP_RECORDS_BYTES:
        result = replace(result, steps=())
    return replace(result, error=result.error[: limits.REASON_CHARS], hook_failure=hook_failure)


def _check_node(name: str, request: Join) -> None:
    check_name("node", name)
    for text in (request.software.version, *request.software.abilities):
        if not (text.isprintable() and 0 < len(text) <= _LONGEST_VERSION):
            raise Invalid(
                f"a worker's version and each of its abilities take 1 to {_LONGEST_VERSION} printable characters"
            )
    if not 0 <= (request.time_left_s or 0) <= limits.TIME_LIMIT_S:
        raise Invalid("a worker's lifetime is at most 10 years")
    check_resources(request.node.capacity)
    check_attributes(request.node.attributes, reserved=("name", "machine"))
    if CPUS not in request.node.resources or any(map(is_gpu, request.node.resources)):
        raise Invalid("a node must offer CPUs, and list its GPUs one by one")
    if len({gpu.id for gpu in request.node.gpus}) < len(request.node.gpus):
        raise Invalid("two of the node's GPUs have the same id")
    if len(msgspec.json.encode([request.node, request.incarnation, request.software])) > limits.SPEC_BYTES:
        raise Invalid(f"the node's description is larger than the limit of {limits.SPEC_BYTES:,} bytes")
