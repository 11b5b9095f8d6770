"""What the history keeps of each type of event, beside the columns that all have."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec

from jobtrail.events.catalog import (
    Claimed,
    Commanded,
    CommandRefused,
    Completed,
    Edited,
    Event,
    ExecRequested,
    Failed,
    Held,
    LateReport,
    Matched,
    NodeQuarantined,
    PasswordAdded,
    PhaseEntered,
    PolicyApplied,
    Preempting,
    Reopened,
    Requeued,
    ReservationEvent,
    ShareEnded,
    ShareReady,
    Signalled,
    Started,
    Stopped,
    Stopping,
    Submitted,
    ThrottleSet,
    TokenCreated,
    Unblocked,
)
from jobtrail.events.wording import format_time

_IN_COLUMNS_OR_ELSEWHERE = frozenset({"actor", "reason", "cause", "node", "jobs", "spec", "sweep"})


def _of_match(event: Matched) -> dict[str, object]:
    head, *others = event.allocations
    details: dict[str, object] = {"resources": head.resources, "gpus": head.gpus}
    for name in ("charge", "qos", "estimate_s"):
        if (value := getattr(event, name)) is not None:
            details[name] = value
    return details | {"nodes": [share.node for share in event.allocations]} if others else details


def _of_start(event: Started) -> dict[str, object]:
    details = {"pid": event.pid, "cores": event.cores, "lowered_limits": event.lowered_limits}
    return {name: value for name, value in details.items() if value or name == "pid"}


def _of_signal(event: Signalled) -> dict[str, object]:
    step = event.signal.step
    return {"signal": event.signal.number, **({} if step is None else {"to_step": step})}


_OF_ATTEMPTS: dict[type[Event], Callable[[Any], object]] = {
    Matched: _of_match,
    ShareReady: lambda event: {"cores": event.cores} if event.cores else {},
    ExecRequested: lambda event: {"reads": event.reads} if event.reads else {"argv": event.argv},
    Started: _of_start,
    Signalled: _of_signal,
    Stopping: lambda event: {"stop": event.stop},
    Preempting: lambda event: {"why": event.why, "grace_s": event.grace_s},
    PhaseEntered: lambda event: {"phase": event.phase},
    **dict.fromkeys((Completed, LateReport, ShareEnded), attrgetter("result")),
    **dict.fromkeys((Failed, Requeued, Stopped), lambda event: msgspec.to_builtins(event.result) | {"why": event.why}),
}
ATTEMPT_DETAILS = {kind: (str(kind.__struct_config__.tag), details) for kind, details in _OF_ATTEMPTS.items()}


def details_of(event: Event) -> object:
    if type(event) in (Submitted, Held):  # as at the end, but each case before it takes time
        return _other_fields(event)
    match event:
        case Edited():
            return {name: getattr(event.spec, name) for name in event.fields}
        case Commanded():
            return {"spool": event.spool, "outcome": event.outcome} if event.spool else None
        case CommandRefused():
            return {"code": event.code, "unrecorded": event.unrecorded} | _if_set(spool=event.spool)
        case ReservationEvent(reservation=reservation):
            terms = reservation.terms
            times = {"start": format_time(terms.start_us), "end": terms.end_us and format_time(terms.end_us)}
            return {"reservation": reservation.id, **times, "hosts": terms.hosts, "override": reservation.override}
        case NodeQuarantined():
            evidence = [msgspec.structs.asdict(each) | {"attempt": str(each.attempt)} for each in event.evidence]
            until, failed = format_time(event.until_us), list(map(str, event.failed))
            return {"until": until, "evidence": evidence, "failed": failed} | _if_set(user=event.user)
        case Unblocked():
            return event.values | ({"not_before": format_time(event.not_before_us)} if event.not_before_us else {})
        case Reopened():
            return {"attempts": event.attempts} | _if_set(step_retry=event.step_retry)
        case ThrottleSet():
            return {"throttle": event.throttle}
        case Claimed():
            return {"nodes": [share.node for share in event.allocations]}
        case PasswordAdded():
            return {"login": event.login}
        case TokenCreated():
            return {"token": event.token, "expires": format_time(event.expires_us)}
        case PolicyApplied():
            return {"fields": event.fields}
    return _other_fields(event)


def _other_fields(event: Event) -> dict[str, object]:
    return {name: value for name in _other_names(type(event)) if (value := getattr(event, name)) is not None}


@cache
def _other_names(kind: type[Event]) -> list[str]:
    return [name for name in kind.__struct_fields__ if name not in _IN_COLUMNS_OR_ELSEWHERE]


def _if_set(**details: object) -> dict[str, object]:
    return {name: value for name, value in details.items() if value}
