"""Questions to a pool with their answers, and the file that keeps them. The release runs this too.

In the file an object is a question. The lists that follow are its rows, each with only the fields that differ from the
row before, of any question to the same method.
"""

import json
import subprocess
import sys
from collections import defaultdict
from datetime import UTC, datetime

import msgspec

WAITING = ("pending", "held")
LIVE = (*WAITING, "running", "stopping")


def ask(pool, questions):
    """A (method, keywords, rows) for each (method, keywords)."""
    with pool.connect_sync() as client:
        return [(method, keywords, _rows(pool, client, method, keywords)) for method, keywords in questions]


def _rows(pool, client, method, keywords):
    """The answer in JSON's types, less what depends on when and where it is asked."""
    if method == "config show":  # unlike the client, the command gives the defaults too
        return pool.rows("config", "show", "--at", keywords["at"])
    if method == "shim":
        command = [sys.executable, "-P", "-m", "jobtrail.compat", *keywords["line"].split()]
        return [{"line": line} for line in subprocess.check_output(command, env=pool.env, text=True).splitlines()]
    answer = getattr(client, method)(**keywords)
    found = json.loads(msgspec.json.encode(answer if isinstance(answer, list) else [answer]))
    for row in found:
        if method == "show" and "at" not in keywords and row["state"] in LIVE:
            del row["priority"]  # it grows with the job's age
        if method == "usage" and row["period"]:
            row["period"] = datetime.fromisoformat(row["period"]).astimezone(UTC).isoformat()
    return found


def write(path, answers):
    lines, last = [], defaultdict(dict)
    for method, keywords, found in answers:
        lines.append({"ask": method, "with": keywords})
        for row in found:
            before = last[method]
            changed = {name: value for name, value in row.items() if name not in before or before[name] != value}
            lines.append([changed, *(name for name in before if name not in row)])
            last[method] = row
    path.write_bytes(b"".join(msgspec.json.encode(line) + b"\n" for line in lines))


def read(path):
    answers, last = [], defaultdict(dict)
    for line in map(json.loads, path.read_bytes().splitlines()):
        if isinstance(line, dict):
            answers.append((line["ask"], line["with"], []))
            continue
        (method, _, found), (changed, *absent) = answers[-1], line
        last[method] = {name: value for name, value in (last[method] | changed).items() if name not in absent}
        found.append(last[method])
    return answers


# The release took an output that could not be brought back for a failed launch.
_NOT_BACK = "cannot transfer the output 'out.dat': No such file or directory (by rule launch-failure)"
_CORRECTED_LINES = {
    "19_0|PENDING|JobLaunchFailure": "19_0|PENDING|JobHeldSystem",
    f"19 0 5 6 {_NOT_BACK}": f"19 0 5 12 {_NOT_BACK}",
    # In Slurm's accounts a requeued job has a new record, with no exit code yet.
    "11|PENDING|0:9": "11|PENDING|0:0",
    "41|PENDING|4:0": "41|PENDING|0:0",
    "55|PENDING|77:0": "55|PENDING|0:0",
}


def promised(method, keywords, found):
    """The part of a recorded answer that must stay. Why a job waits may be put in other words."""
    if method == "why" and found[0]["state"] in WAITING:
        return [{name: found[0][name] for name in ("id", "state")}]
    if method == "summary" and "at" in keywords:
        return [_without_tied_failures(row) for row in found]
    if method == "show" and "at" in keywords:
        return [_without_doubled_dependency(row) for row in found]
    if method == "shim":
        return [{"line": _CORRECTED_LINES.get(row["line"], row["line"])} for row in found]
    return found


def _without_doubled_dependency(job):
    """With `at`, the release put a held job's unmet dependency before the reason that it gave without `at`."""
    if job["state"] != "held" or job["reason"].startswith("held by "):
        return job
    return job | {"reason": job["reason"][job["reason"].index("held by ") :]}


def _without_tied_failures(summary):
    """Of more equally common failures than it shows, the release chose others with `at` than without."""
    shown, failed = summary["failures"].values(), summary["states"].get("failed", 0) + summary["held_by_system"]
    is_cut_in_a_tie = sum(shown) < failed and len(set(shown)) == 1
    return {name: value for name, value in summary.items() if not (name == "failures" and is_cut_in_a_tie)}
