"""How `jobtrail show` prints one job: its fields, and a line for each attempt."""

import shlex
from datetime import datetime

from jobtrail import hosts
from jobtrail.client import HistoryRow, JobRow, Pool, row_builders
from jobtrail.client.link import Link
from jobtrail.client.rows import UseRow
from jobtrail.events.ids import SECOND_US, Position
from jobtrail.events.wording import format_duration
from jobtrail.rendering.text import local_time, localised
from jobtrail.terminal import output
from jobtrail.units import format_size

_BESIDE_AN_ATTEMPT = ("late_report", "signalled", "exec", "share_ready", "share_ended", "preempting")
_ENDINGS_WITH_ERROR = ("launch_failed", "stage_out_failed", "node_lost", "other")
"""Those whose reason has the node's own message in it."""


async def describe(link: Link, job: JobRow, now: datetime, *, with_unset: bool) -> None:
    events = await _events_so_far(link, job, now)
    fields = dict(job)
    if not job.use and (job.phase or not job.peak_memory_mib):  # a zero, or an earlier attempt's, is no measurement
        fields["cpu_s"] = fields["peak_memory_mib"] = None
    texts = {name: _readable(name, value) for name, value in fields.items()}
    output.Table("", "").add((name, text) for name, text in texts.items() if text or with_unset)
    attempts: dict[int, list[HistoryRow]] = {}
    for event in events:
        if event.attempt and event.type not in _BESIDE_AN_ATTEMPT:
            attempts.setdefault(event.attempt, []).append(event)
    if attempts:
        output.say("")
        table = output.Table("ATTEMPT", "NODE", "BEGAN", "TIME", "CPU", "MEMORY", "EXIT", "OUTCOME")
        table.add(_attempt(its_events, now) for its_events in attempts.values())


def _attempt(events: list[HistoryRow], now: datetime) -> tuple[str, ...]:
    first, last = events[0], events[-1]
    end = now if last.type in ("matched", "started", "phase_entered", "stopping") else last.time
    exit_code, cpu_us, peak_kib = map(last.details.get, ("exit_code", "cpu_us", "peak_memory_kib"))
    is_error_told = last.type == "completed" or last.details.get("why", {}).get("code") in _ENDINGS_WITH_ERROR
    outcome = filter(None, (last.type, last.reason, "" if is_error_told else last.details.get("error")))
    return (
        str(first.attempt),
        hosts.shown(first.details.get("nodes") or [first.node or ""]),
        local_time(first.time),
        format_duration(max(0, int((end - first.time).total_seconds()))),
        _cpu_time(cpu_us / SECOND_US) if cpu_us else "",
        format_size(row_builders.whole_mib(peak_kib)) if peak_kib else "",
        "" if exit_code is None else str(exit_code),
        ": ".join(outcome),
    )


def _cpu_time(seconds: float) -> str:
    return f"{seconds:.2f}s" if seconds < 60 else format_duration(round(seconds))


def _readable(name: str, value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int() if name.endswith("_mib"):
            return f"{value} ({format_size(value)})"
        case int() if name.endswith("_s"):
            return f"{value} ({format_duration(value)})"
        case float() if name.endswith("_efficiency"):
            return f"{value:.1%}"
        case UseRow():
            return " ".join(f"{key}={figure}" for key, figure in dict(value).items() if figure is not None)
        case str() if name == "reason":
            return localised(value)
        case datetime():
            return local_time(value)
        case list():
            return shlex.join(value)
        case dict():
            return " ".join(f"{key}={shlex.quote(str(item))}" for key, item in value.items())
    return str(value)


async def _events_so_far(link: Link, job: JobRow, now: datetime) -> list[HistoryRow]:
    events = await Pool(link).history(job.id) if job.attempts else []
    if isinstance(link.moment, Position):  # the events of one commit share their time
        return [event for event in events if Position.parse(event.position) <= link.moment]
    return [event for event in events if link.moment is None or event.time <= now]
