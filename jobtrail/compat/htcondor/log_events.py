"""The events of a job log as ads, and the jobs that they tell of."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from jobtrail.compat.htcondor import logformat
from jobtrail.compat.htcondor.jobs import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from jobtrail.compat.htcondor.plain_ads import Attributes

_KINDS = {
    logformat.SUBMIT: ("SubmitEvent", IDLE),
    logformat.EXECUTE: ("ExecuteEvent", RUNNING),
    logformat.EVICTED: ("JobEvictedEvent", IDLE),
    logformat.TERMINATED: ("JobTerminatedEvent", COMPLETED),
    logformat.ABORTED: ("JobAbortedEvent", REMOVED),
    logformat.HELD: ("JobHeldEvent", HELD),
    logformat.RELEASED: ("JobReleaseEvent", IDLE),
}
_FACTS = {
    "EventTime": r"\A\S+ \S+ ([0-9-]{10}[ T][0-9:]{8})",
    "SubmitHost": r"\A000 .*? host: (.*)",
    "ExecuteHost": r"\A001 .*? host: (.*)",
    "HoldReason": r"\A012 .*\n\t(.*)",
    "Reason": r"\A(?:009|013) .*\n\t(.*)",
}
_NUMBERS = {
    "ReturnValue": r"\n\t\(1\) Normal termination \(return value ([0-9]{1,9})\)",
    "TerminatedBySignal": r"\n\t\(0\) Abnormal termination \(signal ([0-9]{1,9})\)",
    "HoldReasonCode": r"\A012 .*\n.*\n\tCode ([0-9]{1,9})",
    "HoldReasonSubCode": r"\A012 .*\n.*\n\tCode [0-9]+ Subcode ([0-9]{1,9})",
}
_IN_A_JOB = {
    "SubmitHost": "SubmitHost", "ExecuteHost": "RemoteHost", "HoldReason": "HoldReason", "ReturnValue": "ExitCode",
    "HoldReasonCode": "HoldReasonCode", "TerminatedBySignal": "ExitSignal",
}  # fmt: skip
_DATES = {IDLE: "EnteredCurrentStatus", RUNNING: "JobCurrentStartDate", COMPLETED: "CompletionDate"}


def ad_of(head: re.Match[str]) -> Attributes:
    """Of the event that `logformat.HEAD` has matched."""
    text, code = head.string, int(head["code"])
    facts = {name: found[1] for name, pattern in _FACTS.items() if (found := re.search(pattern, text))}
    numbers = {name: int(found[1]) for name, pattern in _NUMBERS.items() if (found := re.search(pattern, text))}
    return {
        "MyType": _KINDS[code][0] if code in _KINDS else "FutureEvent",
        "EventTypeNumber": code,
        "Cluster": int(head["cluster"]),
        "Proc": int(head["proc"]),
        "Subproc": 0,
        **facts,
        **({"EventTime": facts["EventTime"].replace(" ", "T")} if "EventTime" in facts else {}),
        **numbers,
        **({"TerminatedNormally": "ReturnValue" in numbers} if code == logformat.TERMINATED else {}),
    }


def jobs_in(log: str, owner: str) -> Iterable[Attributes]:
    """Each as its last event leaves it."""
    jobs: dict[tuple[int, int], Attributes] = {}
    for head in _heads(log):
        event, cluster, proc = ad_of(head), int(head["cluster"]), int(head["proc"])
        status, when = _KINDS[int(head["code"])][1], _seconds(str(event.get("EventTime")))
        first: Attributes = {"MyType": "Job", "ClusterId": cluster, "ProcId": proc, "Owner": owner, "Cmd": "???"}
        job = jobs.setdefault((cluster, proc), first | {"QDate": when, "RemoteWallClockTime": 0.0})
        if job.get("JobStatus") == RUNNING:
            started, before = job["JobCurrentStartDate"], job["RemoteWallClockTime"]
            assert isinstance(started, int) and isinstance(before, float)
            job["RemoteWallClockTime"] = before + when - started
        for name in ("HoldReason", "HoldReasonCode", "RemoteHost"):
            job.pop(name, None)
        job |= {"JobStatus": status, "EnteredCurrentStatus": when, _DATES.get(status, _DATES[IDLE]): when}
        job |= {name: event[fact] for fact, name in _IN_A_JOB.items() if fact in event}
    return jobs.values()


def _heads(log: str) -> Iterator[re.Match[str]]:
    heads = (logformat.HEAD.match(text.lstrip()) for text in log.split(f"\n{logformat.END}")[:-1])
    return (head for head in heads if head and int(head["code"]) in _KINDS)


def _seconds(local_time: str) -> int:
    with suppress(ValueError, OverflowError):
        return int(time.mktime(time.strptime(local_time, "%Y-%m-%dT%H:%M:%S")))
    return 0
