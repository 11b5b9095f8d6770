"""What workers are told to do."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.catalog import (
    Event,
    ExecRequested,
    Matched,
    NodeRemoved,
    ShareEnded,
    ShareReady,
    Signalled,
)
from jobtrail.events.errors import Refused
from jobtrail.events.ids import AttemptId
from jobtrail.events.phases import is_later, timeouts_s
from jobtrail.events.workers import (
    ASSIGNMENTS_PER_REPLY,
    Assignment,
    ExecOrder,
    Heartbeat,
    Indices,
    Join,
    Orders,
    Rejoin,
    Report,
    SignalOrder,
)
from jobtrail.projections.memory.jobs import Change, Submission
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.attempts import output_files, shares
from jobtrail.services.core.attempts.workers import node_of_sender

_REPLY_BYTES = limits.BUS_MESSAGE_BYTES // 2


def for_worker(state: PoolState, name: str, request: Join | Heartbeat) -> Orders | Rejoin:
    """The difference between what the log gives the node and what its worker has."""
    node = node_of_sender(state, name, request)
    if node is None:
        has_left = name not in state.nodes and isinstance(request, Heartbeat) and request.leaving
        return Orders(state.policy.lease_s, state.policy.kill_grace_s) if has_left else Rejoin()
    reports = request.reports if isinstance(request, Heartbeat) else [Report(attempt) for attempt in request.attempts]
    has = {report.attempt: report for report in reports}
    stop = [each.attempt for each in reports if not each.result and not shares.is_live(state, node, each.attempt)]
    spared: list[AttemptId] = []
    start: list[Assignment] = []
    room, more = _REPLY_BYTES, False
    for attempt in shares.live(state, node):
        (_, job), wide = state.queue.live_job(attempt), state.wide.get(attempt)
        is_head = job.node == name
        # A stop reaches the head first. If its tasks elsewhere ended before that, it would seem to end by itself.
        is_to_stop = bool(job.stop and is_head) or bool(wide and wide.results)
        if attempt in has:
            if is_to_stop and (job.stop == "removal" or not is_head):
                stop.append(attempt)
            elif is_to_stop and not _is_past_run(has[attempt]):
                spared.append(attempt)
        elif is_to_stop or node.lost is not None:
            stop.append(attempt)
        elif wide and is_head and wide.unready:
            continue
        elif len(start) == ASSIGNMENTS_PER_REPLY or room <= 0:
            more = True
        else:
            start.append(_assignment(state, node, attempt))
            room -= len(msgspec.json.encode(start[-1]))
    policy, signals = state.policy, _signals(node, reports)
    terms, execs = (policy.lease_s, policy.kill_grace_s), _execs(node, reports)
    return Orders(*terms, tuple(start), (*stop, *spared), more, signals, tuple(spared), execs)


def to_nudge(state: PoolState, event: Event, changes: list[Change]) -> Sequence[str]:
    """The nodes whose orders the event has changed."""
    if changes:
        is_match = type(event) is Matched
        return [share.node for change in changes if is_match or change.new.stop for share in change.new.shares]
    if isinstance(event, NodeRemoved):
        return (event.node,)
    if not isinstance(event, Signalled | ExecRequested | ShareReady | ShareEnded):
        return ()
    if not (wide := state.wide.get(event.attempt)) or isinstance(event, ExecRequested):
        return (event.node,)
    if isinstance(event, ShareReady):
        return () if wide.unready else wide.nodes[:1]
    return wide.nodes if isinstance(event, Signalled) or len(wide.results) == 1 else ()


def blob_owner(state: PoolState, name: str, attempt: AttemptId, blob: str) -> str:
    """Whose blob this is, if the node has an attempt that needs it."""
    found = state.queue.job(attempt)
    if found and name in state.nodes and attempt in state.nodes[name].attempts:
        submission, job = found
        if blob in submission.specs[job.spec_at].blobs:
            return submission.owner
    raise Refused("forbidden", f"node {name} has no attempt {attempt} that needs this blob")


def _signals(node: Node, reports: Iterable[Report]) -> tuple[SignalOrder, ...]:
    return tuple(
        SignalOrder(report.attempt, ordinal, signal)
        for report in reports
        if report.pid is not None and (live := node.attempts.get(report.attempt))
        for ordinal, signal in enumerate(live.signals, 1)
        if ordinal > report.signals
    )


def _execs(node: Node, reports: Iterable[Report]) -> tuple[ExecOrder, ...]:
    return tuple(
        order
        for report in reports
        if report.pid is not None and (live := node.attempts.get(report.attempt))
        for order in live.execs
        if order.ordinal > report.execs
    )


def _assignment(state: PoolState, node: Node, attempt: AttemptId) -> Assignment:
    submission, job = state.queue.live_job(attempt)
    spec = submission.filled_spec(attempt.index, job)
    if excepted := state.policy.propagate_except:
        spec = replace(spec, soft_limits={name: n for name, n in spec.soft_limits.items() if name not in excepted})
    owner, share = state.users[submission.owner], node.attempts[attempt]
    timeouts, appends_to = timeouts_s(state.policy, spec), output_files.appended_to(spec, job)
    wide = state.wide.get(attempt)
    return Assignment(
        attempt,
        submission.owner,
        spec,
        share.allocation,
        owner.unix_user,
        owner.admin,
        timeouts,
        appends_to,
        submission.submitted_us,
        _indices(submission) if spec.dialect and spec.templated else None,
        nodes=wide.nodes if wide else (),
        shares=job.shares if wide and job.node == node.name else (),
    )


def _indices(submission: Submission) -> Indices:
    runs = submission.live.runs, submission.ended.runs
    first, last = min(each[0][0] for each in runs if each), max(each[-1][1] for each in runs if each)
    step, rest = divmod(last - first, max(1, submission.size - 1))
    return Indices(submission.size, first, last, step if step and not rest else 1)


def _is_past_run(report: Report) -> bool:
    """Whether its program has ended, so that a stop could only cost the job its outputs."""
    return report.phase is not None and is_later(report.phase, "run")
