"""What `redact` takes out of a job's records: its arguments, its variables and its sweep's values.

Its script and its environment are blobs, whose names stay, as a keyed digest tells nothing. This works on records as
JSON has them, so one code serves the answers and the stored commits of every format.
"""

from collections.abc import Container
from typing import Any, TypeVar

import msgspec

from jobtrail.events import dags

MARK = "[redacted]"

Json = dict[str, Any]
R = TypeVar("R", bound=msgspec.Struct)


def submission_of(event: Json) -> int | None:
    """The submission of an event that may hold what is to be redacted."""
    if "spec" in event and "jobs" in event:
        return int(event["jobs"][0][0])
    return int(event["attempt"][0]) if "argv" in event and "attempt" in event else None


def without_secrets(fields: Json) -> Json:
    """An event, a spec, a sweep, a run of jobs or the details of an event, less what is to be redacted."""
    kept = {name: value for name, value in fields.items() if name != "variables"}
    for part in ("spec", "sweep"):
        if isinstance(kept.get(part), dict):
            kept[part] = without_secrets(kept[part])
    if len(argv := kept.get("argv", ())) > 1:
        kept["argv"] = [argv[0], MARK]
    if "rows" in kept:
        shown = len(dags.COLUMNS) if dags.has_step_columns(kept["columns"]) else 0
        kept["rows"] = [[*row[:shown], *[MARK] * (len(row) - shown)] for row in kept["rows"]]
    return kept


def redacted(record: R) -> R:
    return msgspec.convert(without_secrets(msgspec.to_builtins(record)), type(record))


def redacted_commit(commit: Json, submissions: Container[int]) -> Json:
    events = [without_secrets(event) if submission_of(event) in submissions else event for event in commit["events"]]
    return commit | {"events": events}
