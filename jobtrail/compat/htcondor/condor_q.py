"""`condor_q`."""

import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import PurePath

from jobtrail import hosts
from jobtrail.client.link import Link
from jobtrail.compat.htcondor import analysis, printing, wording
from jobtrail.compat.htcondor.jobs import (
    COMPLETED,
    DAG_BATCH_NAME,
    HELD,
    IDLE,
    LETTERS,
    REMOVED,
    RUNNING,
    CondorAd,
    Restriction,
    Run,
    at_most,
    in_chunks,
)
from jobtrail.compat.htcondor.options import NAME, Options
from jobtrail.compat.htcondor.printing import Printer, say, value_of
from jobtrail.compat.htcondor.session import with_pool
from jobtrail.events.ids import Span
from jobtrail.events.queries import SubmissionSummary, SummaryPage, SummaryQuery
from jobtrail.events.spec import FINAL_STATES

_OPTIONS = (
    NAME, "g|lobal", "all|users", "sub|mitter USER", "con|straint EXPR", "ho|ld", "held", "r|un", "id|le", "lim|it N",
    "ba|tch", "nob|atch", "dag", "tot|als", "w|ide", "an|alyze", "bet|ter-analyze",
    *printing.OPTIONS,
)  # fmt: skip
_STATUS_OPTIONS = {"hold": HELD, "held": HELD, "run": RUNNING, "idle": IDLE}
_TOTALS = {COMPLETED: "completed", REMOVED: "removed", IDLE: "idle", RUNNING: "running", HELD: "held"}


def main(arguments: list[str]) -> int:
    options = Options(arguments, "condor_q [OPTIONS] [CLUSTER.PROC | CLUSTER | USER]...", _OPTIONS)
    with_pool(partial(_list, options, Printer(options)))
    return 0


async def _list(options: Options, printer: Printer, link: Link) -> None:
    named, user = [*options.words, *options.values("submitter")], link.profile.user
    only_own = not named and "allusers" not in options
    statuses = " || ".join(f"JobStatus == {status}" for name, status in _STATUS_OPTIONS.items() if name in options)
    constraints = [*options.values("constraint"), *filter(None, [statuses])]
    runs = await Restriction([user] if only_own else named, constraints, printer).queued(link)
    runs = at_most(runs, options.number("limit"))
    if printer:
        printer.print(_ads(runs))
        return

    address = link.profile.servers[0].rpartition("/")[2]
    name = options.last("name") or socket.gethostname()
    say(["", "", f"-- Schedd: {name} : <{address}?... @ {time.strftime('%m/%d/%y %H:%M:%S')}"])
    if "analyze" in options or "better-analyze" in options:
        await analysis.analyze(link, runs, in_detail="better-analyze" in options)
        return
    if "totals" not in options:
        say(await _table(link, options, runs))
        say([""])
    everything = await Restriction((), ()).queued(link)
    say([f"Total for query: {_totals(runs)} "])
    if only_own:
        say([f"Total for {user}: {_totals(run for run in everything if run.jobs.owner == user)} "])
    say([f"Total for all users: {_totals(everything)}", ""])


async def _table(link: Link, options: Options, runs: list[Run]) -> Iterable[str]:
    if "batch" in options or not any(name in options for name in ("nobatch", *_STATUS_OPTIONS)):
        return _batches(runs, await _summaries(link, runs))
    if "hold" in options or "held" in options:
        return _rows(" ID      OWNER          HELD_SINCE  HOLD_REASON", runs, _hold)
    if "run" in options:
        return _rows(" ID      OWNER            SUBMITTED     RUN_TIME HOST(S)", runs, _host)
    return _rows(" ID      OWNER            SUBMITTED     RUN_TIME ST PRI SIZE CMD", runs, _job)


def _ads(runs: list[Run]) -> Iterator[CondorAd]:
    return (ad for run in runs for ad in run.ads())


def _rows(heading: str, runs: list[Run], rest: Callable[[CondorAd], str]) -> Iterator[str]:
    yield heading
    yield from (f"{ad.number:4}.{ad.index:<3} {ad.owner:14} {rest(ad)}" for ad in _ads(runs))


def _hold(ad: CondorAd) -> str:
    return f"{wording.date(ad.job.entered_us)} {ad.get('holdreason')}"


def _times(ad: CondorAd) -> str:
    return f"{wording.date(ad.submitted_us)} {wording.duration(ad.run.run_s):>12}"


def _host(ad: CondorAd) -> str:
    return f"{_times(ad)} {hosts.shown(ad.run.jobs.nodes)}"


def _job(ad: CondorAd) -> str:
    program, *arguments = ad.filled.argv
    command = " ".join([PurePath(program).name, *arguments])
    return (
        f"{_times(ad)} {LETTERS[ad.run.status]}  {ad.spec.priority:<3} {ad.job.peak_memory_kib / 1024:4.1f} {command}"
    )


def _counts(runs: Iterable[Run]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for run in runs:
        counts[run.status] += run.span.size
    return counts


def _totals(runs: Iterable[Run]) -> str:
    counts = _counts(runs)
    each = ", ".join(f"{counts[status]} {word}" for status, word in _TOTALS.items())
    return f"{counts.total()} jobs; {each}, 0 suspended"


async def _summaries(link: Link, runs: list[Run]) -> dict[int, SubmissionSummary]:
    summaries = {}
    for selector in in_chunks({run.span.submission for run in runs}):
        async for page in link.pages(SummaryQuery(selector), SummaryPage):
            summaries.update({row.submission: row for row in page.rows})
    return summaries


def _batch_name(run: Run, summary: SubmissionSummary) -> str:
    if not summary.dag:
        return run.spec.name or f"ID: {summary.submission}"
    given = value_of(run.ad().get(DAG_BATCH_NAME.lower()), {})
    return given if isinstance(given, str) else f"{PurePath(summary.dag.path).name}+{summary.submission}"


def _batches(runs: list[Run], summaries: dict[int, SubmissionSummary]) -> Iterator[str]:
    batches: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.jobs.owner):
        batches[run.jobs.owner, _batch_name(run, summaries[run.span.submission])].append(run)
    owners, names = (max([least, *(len(key[at]) for key in batches)]) for at, least in enumerate((5, 11)))
    statuses = {RUNNING: "   RUN ", IDLE: "   IDLE", HELD: "   HOLD"}
    if runs and not any(run.status == HELD for run in runs):
        del statuses[HELD]
    names += 2 * (not runs)
    yield f"{'OWNER':{owners}} {'BATCH_NAME':{names}}   SUBMITTED   DONE{''.join(statuses.values())}  TOTAL JOB_IDS"
    for (owner, name), members in batches.items():
        counts = _counts(members)
        states = [summaries[number].states for number in {run.span.submission for run in members}]
        done = sum(each[state] for each in states for state in FINAL_STATES)
        total = sum(sum(each.values()) for each in states)
        cells = "".join(f"{count or '_':>7}" for count in (done, *(counts[status] for status in statuses), total))
        submitted = wording.date(members[0].jobs.submitted_us)
        yield f"{owner:{owners}} {name:{names}} {submitted}{cells} {_ids(members[0].span, members[-1].span)}"


def _ids(first: Span, last: Span) -> str:
    if first.submission == last.submission:
        return str(Span(first.submission, first.first, last.last))
    return f"{first.submission}.{first.first} ... {last.submission}.{last.last}"
