"""The tables of `condor_q`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from jobtrail import hosts
from jobtrail.compat.htcondor import wording
from jobtrail.compat.htcondor.jobs import (
    COMPLETED,
    DAG_BATCH_NAME,
    HELD,
    IDLE,
    LETTERS,
    REMOVED,
    RUNNING,
    CondorAd,
    Run,
)
from jobtrail.compat.htcondor.options import Options
from jobtrail.compat.htcondor.plain_ads import number_in, text_in, value_of
from jobtrail.events.ids import SECOND_US, Span
from jobtrail.events.queries import SubmissionSummary
from jobtrail.events.spec import FINAL_STATES

_TOTALS = {COMPLETED: "completed", REMOVED: "removed", IDLE: "idle", RUNNING: "running", HELD: "held"}


class View(NamedTuple):
    """A table with a line for each job, which begins with its id and owner."""

    heading: str
    condition: str | None = None
    rest: Callable[[CondorAd, str], str] = lambda ad, times: ""
    """Is also given the time of the submit and the time used, as two columns."""
    has_totals: bool = False


def _job(ad: CondorAd, times: str) -> str:
    program, *arguments = ad.filled.argv
    command = " ".join([PurePath(program).name, *arguments])
    return f"{times} {LETTERS[ad.run.status]}  {ad.spec.priority:<3} {ad.job.peak_memory_kib / 1024:4.1f} {command}"


def _hold(ad: CondorAd, _: str) -> str:
    return f"{wording.date(ad.job.entered_us)} {text_in(ad, 'holdreason')}"


def _requests(ad: CondorAd, _: str) -> str:
    universe, cpus, memory, starts = (
        int(number_in(ad, name)) for name in ("jobuniverse", "requestcpus", "requestmemory", "numjobstarts")
    )
    host = text_in(ad, "lastremotehost", "undefined")
    return f"{wording.UNIVERSES.get(universe, ''):9} {cpus:4} {memory:6} {starts:6} {host}"


_TIMES = "  SUBMITTED     RUN_TIME"
_HELD = View("HELD_SINCE  HOLD_REASON", f"JobStatus == {HELD}", _hold, has_totals=True)
PLAIN = View(f"{_TIMES} ST PRI SIZE CMD", None, _job, has_totals=True)
VIEWS = {
    "hold": _HELD,
    "held": _HELD,
    "run": View(f"{_TIMES} HOST(S)", f"JobStatus == {RUNNING}", lambda ad, times: f"{times} {_hosts(ad)}"),
    "idle": View("UNIVERSE  CPUS MEMORY STARTS LAST_HOST", f"JobStatus == {IDLE}", _requests),
    "goodput": View(
        f"{_TIMES} GOODPUT  CPU_UTIL  Mb/s   ", None, lambda _, times: f"{times} [??????] [???????] [?????]"
    ),
    # No job here is of these kinds.
    "io": View("RUNS ST  INPUT  OUTPUT  RATE      MISC", "false", has_totals=True),
    "grid": View("STATUS     GRID->MANAGER    HOST       GRID_JOB_ID", "false"),
    "grid:ec2": View("STATUS     INSTANCE ID CMD", "false"),
    "factory": View("  SUBMITTED  LIMIT PRESNT   RUN    IDLE   HOLD NEXTID MODE DIGEST", "false"),
    "jobset": View("NAME", "false"),
}


def _hosts(ad: CondorAd) -> str:
    return hosts.shown(ad.run.jobs.nodes)


def rows(view: View, runs: list[Run], options: Options) -> Iterator[str]:
    by_node, by_cpu = "dag" in options and view is PLAIN, "cputime" in options
    title, width = ("OWNER/NODENAME", 17) if by_node else ("OWNER", 14)
    yield f" ID      {title:{width}} {view.heading.replace('RUN_TIME', 'CPU_TIME') if by_cpu else view.heading}"
    for run in runs:
        used_s = run.run_s if "cumulative-time" in options else run.last_run_s
        used = wording.duration(run.jobs.cpu_us // SECOND_US if by_cpu else used_s)
        times = f"{wording.date(run.jobs.submitted_us)} {used:>12}"
        for ad in run.ads():
            owner = f" |-{node}" if by_node and (node := text_in(ad, "dagnodename")) else ad.owner
            yield f"{ad.number:4}.{ad.index:<3} {owner:{width}} {view.rest(ad, times)}"


def totals(runs: Iterable[Run]) -> str:
    counts = _counts(runs)
    each = ", ".join(f"{counts[status]} {word}" for status, word in _TOTALS.items())
    return f"{counts.total()} jobs; {each}, 0 suspended"


def _counts(runs: Iterable[Run]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for run in runs:
        counts[run.status] += run.span.size
    return counts


def autoclusters(runs: list[Run]) -> Iterator[str]:
    """Jobs that ask for the same are one."""
    counts: Counter[str] = Counter()
    for run in runs:
        universe, cpus, memory, disk = map(
            partial(text_in, run.ad()), ("jobuniverse", "requestcpus", "requestmemory", "requestdisk")
        )
        counts[f"{universe:8} {cpus:>4} {memory:>6} {disk:>8} {run.spec.requirements or 'true'}"] += run.span.size
    yield "   ID COUNT UNIVERSE CPUS MEMORY     DISK REQUIREMENTS"
    yield from (f"{number:5} {count:5} {asked}" for number, (asked, count) in enumerate(counts.items(), 1))


def batches(runs: list[Run], summaries: dict[int, SubmissionSummary]) -> Iterator[str]:
    """Jobs from a file have no summaries."""
    found: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.jobs.owner):
        found[run.jobs.owner, _batch_name(run, summaries.get(run.span.submission))].append(run)
    owners, names = (max([least, *(len(key[at]) for key in found)]) for at, least in enumerate((5, 11)))
    statuses = {RUNNING: "   RUN ", IDLE: "   IDLE", HELD: "   HOLD"}
    if runs and not any(run.status == HELD for run in runs):
        del statuses[HELD]
    if not runs:
        names += 2
    yield f"{'OWNER':{owners}} {'BATCH_NAME':{names}}   SUBMITTED   DONE{''.join(statuses.values())}  TOTAL JOB_IDS"
    for (owner, name), members in found.items():
        counts = _counts(members)
        states = [summaries[number].states for number in {run.span.submission for run in members} & summaries.keys()]
        done = sum(each[state] for each in states for state in FINAL_STATES) if states else counts[COMPLETED]
        total = sum(sum(each.values()) for each in states)
        cells = "".join(f"{count or '_':>7}" for count in (done, *(counts[status] for status in statuses), total))
        submitted = wording.date(members[0].jobs.submitted_us)
        yield f"{owner:{owners}} {name:{names}} {submitted}{cells} {_ids(members[0].span, members[-1].span)}"


def _batch_name(run: Run, summary: SubmissionSummary | None) -> str:
    if not (summary and summary.dag):
        return run.spec.name or f"ID: {run.span.submission}"
    given = value_of(run.ad().get(DAG_BATCH_NAME.lower()), {})
    return given if isinstance(given, str) else f"{PurePath(summary.dag.path).name}+{summary.submission}"


def _ids(first: Span, last: Span) -> str:
    if first.submission == last.submission:
        return str(Span(first.submission, first.first, last.last))
    return f"{first.submission}.{first.first} ... {last.submission}.{last.last}"
