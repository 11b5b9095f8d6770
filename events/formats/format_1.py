"""The upcaster of format 1: the only code that knows what its events lack, and that reads their sentences.

Every type, field and default of format 1 is still one of today's, so its events decode as they are. But they gave their
reasons only in words. The sentences below are those that 0.1 wrote, and never change with today's wording.
"""

import re
from collections.abc import Callable

from msgspec.structs import replace

from jobtrail.events import reasons
from jobtrail.events.catalog import AttemptEnded, Commanded, Event, Failed, Held, Requeued, Stopped
from jobtrail.events.commands import Skipped
from jobtrail.events.reasons import SkipCode, WhyEnded, WhyHeld
from jobtrail.events.workers import Result

_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_TIME_LIMIT = re.compile(r"time limit of (\w+) reached")
_MEMORY = re.compile(r"it used ([\d,]+) MiB of memory, with a request of ([\d,]+) MiB")
_INTERRUPTED = re.compile(r"(stopped for a hold|requeued|evicted) by (\S+?)(?:: |$)")
_INTERRUPTIONS: dict[str, Callable[[str], WhyEnded]] = {
    "stopped for a hold": reasons.StoppedForHold,
    "requeued": reasons.StoppedForRequeue,
    "evicted": reasons.Evicted,
}
_STAGE_OUT = "cannot transfer the output"
_STAGE_IN = ("cannot transfer the input", "cannot transfer the program")

_HOLDS: dict[str, Callable[..., WhyHeld]] = {
    r"it waits for (\S+?)(?: to \d+\.(\d+))?, which (failed|was removed);.*": lambda first, last, ended: (
        reasons.DependencyFailed("failed" if ended == "failed" else "removed", f"{first}-{last}" if last else first)
    ),
    r"it was to run only if (\S+) failed, which completed": lambda jobs: reasons.DependencyFailed("completed", jobs),
    r"the submission that it waits for has no job of its index": lambda: reasons.DependencyFailed("missing"),
    r"([\d,]+) of its submission's jobs failed, with --max-fails ([\d,]+); the last was (\S+): (.*)": (
        lambda failed, most, job, reason: reasons.MaxFails(_number(failed), _number(most), job, reason)
    ),
    r"(\d+) attempts went wrong; the last was lost on ([^\s:]+)(?:: (.*))?": lambda attempts, node, error: (
        reasons.TooManyLosses(int(attempts), node, error or "")
    ),
    r"the reservation (.+) has ended;.*": reasons.ReservationOver,
    _MEMORY.pattern + ".*": lambda used, requested: reasons.OutOfMemory(_number(used), _number(requested)),
}
_SKIPS: dict[str, SkipCode] = {
    r"already held": "already_held",
    r"not held": "not_held",
    r"held by an admin.*": "admin_hold",
    r"owned by another user.*": "not_owner",
    r"already (?P<state>completed|failed|removed)": "already_ended",
    r"already being removed": "already_being_removed",
    r"already stopping": "already_stopping",
    r"already waiting": "already_waiting",
    r"already so": "already_so",
    r"already resubmitted as (?P<submission>\d+)": "already_resubmitted",
    r"being stopped at the time limit.*": "at_time_limit",
    r"not running": "not_running",
    r"still stopping.*": "stopping",
    r"running; hold.*": "running",
    r"running, and only an admin.*": "admin_only",
    r"(?P<state>\w+), not failed or removed": "not_failed",
}

_GIVE_REASONS = frozenset({Failed, Requeued, Stopped, Held, Commanded})


def upcast(events: list[Event]) -> list[Event]:
    return [_upcast(event) if type(event) in _GIVE_REASONS else event for event in events]


def upcast_result(result: Result) -> Result:
    """A worker of 0.1 does not say in which phase it failed, and calls a failed stage-out a failed launch."""
    if result.ending != "launch_failed" or result.failed_in:
        return result
    if result.run_us:
        return replace(result, ending="exited", failed_in="stage_out")
    return replace(result, failed_in="stage_in" if result.error.startswith(_STAGE_IN) else "prolog")


def _upcast(event: Event) -> Event:
    match event:
        case Requeued() if not event.result.run_us and event.result.ending != "lost":
            return replace(event, why=_why_ended(event), wrote=())
        case Failed() | Requeued() | Stopped():
            return replace(event, why=_why_ended(event))
        case Held(kind="system"):
            return replace(event, why=_why_held(event))
        case Commanded(outcome=outcome) if outcome.skipped:
            return replace(event, outcome=replace(outcome, skipped=tuple(map(_skipped, outcome.skipped))))
    return event


def _why_ended(event: AttemptEnded) -> WhyEnded:
    result = upcast_result(event.result)
    if isinstance(event, Stopped):
        return reasons.StoppedForRemoval("")  # who removed it is in the `removed` event alone
    if limit := _TIME_LIMIT.match(event.reason):
        parts = re.findall(r"(\d+)([dhms])", limit[1])
        return reasons.TimeLimit(sum(int(amount) * _SECONDS[unit] for amount, unit in parts))
    if result.failed_in == "stage_out":
        return reasons.StageOutFailed(result.error)
    if result.failed_in:
        return reasons.LaunchFailed(result.error, result.failed_in)
    if result.ending == "exited":
        return reasons.KilledBySignal(result.signal) if result.signal else reasons.Exited(result.exit_code or 0)
    if memory := _MEMORY.match(event.reason):
        return reasons.OutOfMemory(*map(_number, memory.groups()))
    if interrupted := _INTERRUPTED.match(event.reason):
        return _INTERRUPTIONS[interrupted[1]](interrupted[2])
    if result.ending == "evicted":
        return reasons.Evicted(event.actor)
    return reasons.NotStarted() if result.ending == "stopped" else reasons.LostWithNode(result.error)


def _why_held(event: Held) -> WhyHeld:
    name = event.actor.removeprefix("rule:").removeprefix("pool.")
    if name == "launch-failure":
        if event.reason.startswith(_STAGE_OUT):
            return reasons.StageOutFailed(event.reason)
        return reasons.LaunchFailed(event.reason, "stage_in" if event.reason.startswith(_STAGE_IN) else "prolog")
    for pattern, reason_of in _HOLDS.items():
        if match := re.fullmatch(pattern, event.reason, re.DOTALL):
            return reason_of(*match.groups())
    return reasons.RuleFired(name)


def _skipped(skipped: Skipped) -> Skipped:
    for pattern, code in _SKIPS.items():
        if match := re.fullmatch(pattern, skipped.reason):
            facts = {name: int(text) if text.isdecimal() else text for name, text in match.groupdict().items()}
            return replace(skipped, code=code, facts=facts)
    return replace(skipped, code="other")


def _number(text: str) -> int:
    return int(text.replace(",", ""))
