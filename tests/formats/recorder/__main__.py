"""Records `release/` with the code of the release. It imports that release's `tests.support`, and never today's.

    make record-release

The files are frozen: record them again only to add to them.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import backup
import black_holes
import endings
import holds
import msgspec
import settings
from story import Story

from jobtrail.events.commit import Commit

sys.path.append(str(Path(__file__).parents[1]))
import answers
import served

SCENES = (
    settings.founding,
    endings.exits,
    endings.time_limits,
    endings.memory,
    endings.stops,
    endings.launches,
    endings.losses,
    holds.dependencies,
    holds.max_fails,
    holds.own_rules,
    holds.skips,
    settings.whole_policy,
    holds.pool_rules,
    settings.whole_job,
    black_holes.for_everybody,
    black_holes.for_one_user,
    settings.reservations,
    settings.refusals,
    settings.long_decisions,
    settings.restoring,
    settings.last_jobs,
)
# The other schedulers' words for each ending and hold.
SHIM_LINES = (
    "sacct --allusers --starttime 2025-12-30 --parsable2 --format JobID,State,ExitCode",
    "squeue --array --format %i|%T|%r",
    "condor_q -allusers -af ClusterId ProcId JobStatus HoldReasonCode HoldReason",
    "condor_history -af ClusterId ProcId JobStatus ExitCode ExitBySignal ExitSignal NumJobStarts RemoveReason",
)


def questions(story):
    """Each is a method of the client, or `config show` or `shim`, and its keywords."""
    every, until = {"all": True}, "2026-01-02T00:00Z"
    yield "show", every
    yield "summary", {"state": ["pending", "held", "running", "stopping", "completed", "failed", "removed"]}
    yield "history", {}
    yield "history", {"type": ["command", "refused"]}
    yield "usage", {"by": ["user", "group", "node"], "until": until}
    yield "usage", {"period": "hour", "until": until}
    for where in ("HoldReasonCode > 1", "ExitBySignal", "NumJobStarts > 1 && JobStatus == 4"):
        yield "summary", {"where": where, "state": ["held", "completed", "failed", "removed"]}
    for line in SHIM_LINES:
        yield "shim", {"line": line}
    for number in sorted({event.jobs[0].submission for event in story.events("submitted")}):
        yield "why", {"job": number}
    for at in story.moments.values():
        for method in ("queue", "summary", "nodes", "priority", "config"):
            yield method, {"at": at} | ({"state": ["pending", "running", "stopping"]} if method == "queue" else {})
        yield "reservations", {"at": at, "all": True}
    for name in ("the pool is new", "the whole policy is in force", "reservations stand"):
        yield "config show", {"at": story.moments[name]}
    yield "show", every | {"at": story.moments["the end"]}
    yield "summary", {"at": "2026-01-01T01:00Z", "state": ["completed", "failed", "running"]}
    # A reason that a later event replaces shows in a job's row only at its own moment.
    seen = set()
    for entry in story.entries:
        event = entry.event
        if event.type in ("requeued", "stopping") and (event.type, event.reason) not in seen:
            seen.add((event.type, event.reason))
            yield "show", {"jobs": str(event.attempt.job), "at": str(entry.position)}
            if event.type == "stopping":
                yield "why", {"job": str(event.attempt.job), "at": str(entry.position)}


def without_prose(schema):
    for record in schema["$defs"].values():
        del record["title"]
        record.pop("description", None)
    return schema


def record(folder):
    story = Story()
    for scene in SCENES:
        scene(story)
        story.check()
    (folder / "log.jsonl").write_bytes(b"".join(commit + b"\n" for commit in story.commits))
    records = without_prose(msgspec.json.schema(Commit))["$defs"]
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(record)}" for name, record in sorted(records.items()))
    (folder / "log.schema.json").write_text(f'{{"$ref": "#/$defs/Commit", "$defs": {{\n{lines}\n}}}}\n')
    with tempfile.TemporaryDirectory() as scratch, served.pool_of(story.commits, scratch) as pool:
        answers.write(folder / "answers.jsonl", answers.ask(pool, questions(story)))
    with (folder / "surface.json").open("w") as file:
        subprocess.run([sys.executable, "-P", Path(__file__).parents[1] / "surface.py"], stdout=file, check=True)
    if not (folder / "pool.backup").exists():  # it has the time of day and a new key, so each would differ
        backup.record(folder / "pool.backup")


record(Path(sys.argv[1]))
