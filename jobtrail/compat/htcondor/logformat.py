"""HTCondor's job event log: our history as its events, and the heads of events as its readers find them."""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from jobtrail.ads import hold_code
from jobtrail.compat.htcondor import wording
from jobtrail.events.ids import SECOND_US
from jobtrail.events.queries import HistoryEntry, HoldRecord
from jobtrail.rendering.text import safe

SUBMIT, EXECUTE, EVICTED, TERMINATED, ABORTED, HELD, RELEASED = 0, 1, 4, 5, 9, 12, 13
TYPES = (
    "submitted", "matched", "started", "requeued", "completed", "failed", "stopped", "held", "released", "removed",
    "reopened", "unblocked", "dag_ended",
)  # fmt: skip
HEAD = re.compile(r"(?P<code>[0-9]{3}) \((?P<cluster>[0-9]{1,18})\.(?P<proc>[0-9]{1,18})\.[0-9]+\) ")
END = "...\n"


class Event(NamedTuple):
    code: int
    body: str

    def text(self, submission: int, index: int, time_us: int) -> str:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_us // SECOND_US))
        return f"{self.code:03} ({submission:03}.{index:03}.000) {when} {self.body}\n{END}"


class _Indented(str):
    """A line of ours that HTCondor indents once more."""


def event_of(entry: HistoryEntry) -> Event | None:
    match entry.type:
        case "submitted" | "reopened":
            return submit_event(entry)
        case "started":
            return _event(EXECUTE, f"Job executing on host: <{entry.node}>")
        case "held" if not (entry.command and entry.command.text in ("submit", "resubmit")):
            why = entry.details.get("why", {}).get("code", "")
            code = hold_code(HoldRecord(entry.details["kind"], entry.actor, entry.reason, why))
            return _event(HELD, "Job was held.", _reason(entry), f"Code {code} Subcode 0")
        case "released":
            return _event(RELEASED, "Job was released.", _reason(entry))
        case "removed":
            return _event(ABORTED, "Job was aborted.", _reason(entry))
        case "requeued" if entry.details["ending"] == "exited":
            lines = *_usage(entry, "Run"), *_termination(entry), entry.reason
            return _event(EVICTED, "Job was evicted.", "(0) Job terminated and was requeued", *lines)
        case "requeued":
            return _event(EVICTED, "Job was evicted.", "(0) CPU times", *_usage(entry, "Run"))
        case "completed" | "failed" | "dag_ended":
            return _event(TERMINATED, "Job terminated.", *_termination(entry), *_usage(entry, "Run", "Total"))
    return None


def submit_event(entry: HistoryEntry) -> Event:
    return _event(SUBMIT, f"Job submitted from host: <{entry.command.host if entry.command else ''}>")


def _event(code: int, title: str, *lines: str) -> Event:
    # No reason can end the event or forge another, as it is indented and has no line break.
    indented = (f"\t{line}" if isinstance(line, _Indented) else safe(line) for line in lines)
    return Event(code, "\n\t".join([safe(title), *indented]))


def _reason(entry: HistoryEntry) -> str:
    return wording.reason(entry.actor, entry.reason, entry.type)


def _termination(entry: HistoryEntry) -> list[str]:
    if signal := entry.details.get("signal"):
        return [f"(0) Abnormal termination (signal {signal})", "(0) No core file"]
    # A job that failed must not read as a success, though it exited with 0 when stopped at its time limit.
    return [f"(1) Normal termination (return value {entry.details.get('exit_code') or int(entry.type == 'failed')})"]


def _usage(entry: HistoryEntry, *periods: str) -> Iterator[str]:
    for period in periods:
        for side, cpu_us in (("Remote", entry.details.get("cpu_us", 0)), ("Local", 0)):
            used = wording.duration(cpu_us // SECOND_US, " ")
            yield _Indented(f"Usr {used}, Sys 0 00:00:00  -  {period} {side} Usage")
    for period in periods:
        yield from (f"0  -  {period} Bytes {way} By Job" for way in ("Sent", "Received"))
