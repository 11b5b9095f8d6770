"""The rows that say where each job stands, and what jobs have used.

The naive fold reads and writes a job's row for each event. This one takes a batch: it reads the runs that the batch
touches with one statement, folds in memory by the same lifecycle as the controller, and writes the difference.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import chain, starmap
from typing import Any

from msgspec.structs import replace

from jobtrail.events.catalog import (
    AttemptEnded,
    AttemptEvent,
    ClockSet,
    DagEnded,
    Edited,
    JobsEvent,
    Redacted,
    Reopened,
    Submitted,
    ThrottleSet,
)
from jobtrail.events.commit import Entry
from jobtrail.events.ids import Position, Span
from jobtrail.events.spec import FINAL_STATES
from jobtrail.projections import lifecycle
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.sqlite.database import Database, Rows, encode, json_list, packed
from jobtrail.projections.sqlite.ledger import USAGE_STATEMENT, Ledger
from jobtrail.projections.tallies import tally_key
from jobtrail.projections.texts import ALWAYS_INLINE_CHARS, Keys
from jobtrail.ranges import RangeMap

STATEMENTS = {
    "submissions": "INSERT OR IGNORE INTO submissions VALUES {}",
    "shifted": """
        UPDATE submissions SET submitted_us = submitted_us + steps.column2
        FROM (VALUES {}) AS steps WHERE id = steps.column1""",
    "throttles": "UPDATE submissions SET throttle = new.column2 FROM (VALUES {}) AS new WHERE id = new.column1",
    "reused task ids": """
        WITH new (first, last, submission) AS (VALUES {}) DELETE FROM task_ids WHERE first IN (
            SELECT old.first FROM new CROSS JOIN task_ids AS old
            WHERE old.first BETWEEN new.first AND new.last AND old.submission < new.submission
        )""",
    "task ids": "REPLACE INTO task_ids VALUES {}",
    "dags": "INSERT OR IGNORE INTO dags VALUES {}",
    "dag ends": "UPDATE dags SET exit_code = new.column2 FROM (VALUES {}) AS new WHERE submission = new.column1",
    "earlier jobs": "INSERT INTO earlier_jobs VALUES {}",
    "specs": "INSERT INTO specs VALUES {}",
    "parameters": "INSERT INTO parameters VALUES {}",
    "old jobs": "DELETE FROM jobs WHERE (submission, last) IN (SELECT * FROM (VALUES {}))",
    "new jobs": "INSERT OR FAIL INTO jobs VALUES {}",
    "tallies": """
        INSERT INTO tallies VALUES {}
        ON CONFLICT (submission, state, failure, exit_code) DO UPDATE SET count = count + excluded.count""",
    "shrunk": "DELETE FROM tallies WHERE count = 0 AND submission IN (VALUES {})",
    "usage": USAGE_STATEMENT,
}

_MOVE_AN_ATTEMPT = {
    kind for moves in lifecycle.TRANSITIONS.values() for kind in moves if issubclass(kind, AttemptEvent)
}
_END_AN_ATTEMPT = {kind for kind in _MOVE_AN_ATTEMPT if issubclass(kind, AttemptEnded)}


async def prepare(database: Database, entries: list[Entry]) -> tuple[Callable[[], Rows], int]:
    """Gives the fold, and the number of runs that it will write again."""
    spans = _touched(entries)
    if any(type(entry.event) is ClockSet for entry in entries):
        live = await database.rows("SELECT submission, first, last FROM jobs INDEXED BY live_jobs WHERE live")
        spans += starmap(Span, live)
    if not (spans and (runs := await database.runs(spans))):
        return partial(_Batch({}, {}, {}).fold, entries), 0
    groups = await database.groups(job for jobs in runs.values() for _, _, job in jobs.runs)
    sql = "SELECT id, owner FROM submissions WHERE id IN (SELECT value FROM json_each(?))"
    batch = _Batch(runs, dict(await database.rows(sql, [json_list(runs)])), groups)
    return partial(batch.fold, entries), sum(len(jobs.runs) for jobs in runs.values())


def _touched(entries: list[Entry]) -> list[Span]:
    indices: defaultdict[int, set[int]] = defaultdict(set)
    spans: list[Span] = []
    for entry in entries:
        event: Any = entry.event
        if type(event) in _MOVE_AN_ATTEMPT:
            indices[event.attempt.submission].add(event.attempt.index)
        elif isinstance(event, JobsEvent) and type(event) not in (Submitted, ThrottleSet, DagEnded, Redacted):
            spans += event.jobs
    for number, found in indices.items():
        firsts, lasts = sorted(found - {at + 1 for at in found}), sorted(found - {at - 1 for at in found})
        spans += (Span(number, first, last) for first, last in zip(firsts, lasts, strict=True))
    return spans


class _Batch:
    def __init__(self, runs: dict[int, RangeMap[Job]], owners: dict[int, str], groups: dict[Position, str]) -> None:
        self._runs, self._owners, self._groups = runs, owners, groups
        self._singles: defaultdict[int, dict[int, Job]] = defaultdict(dict)
        """Jobs that are newer than their runs. Most events are on one job, and this spares each a split and a merge."""
        self._rows: Rows = defaultdict(list)
        self._ledger = Ledger()
        self._keys = Keys()
        """The history's part stores the texts."""
        self._steps_us: Counter[int] = Counter()
        """By submission, how far the clock was stepped while it had live jobs."""
        self._throttles: dict[int, int | None] = {}
        self._dag_exit_codes: dict[int, int | None] = {}
        """Of the submissions for which these have changed."""

    def fold(self, entries: list[Entry]) -> Rows:
        rows = self._rows
        tallies: Counter[tuple[Any, ...]] = Counter()
        for number, jobs in self._runs.items():
            for first, last, job in jobs.runs:
                rows["old jobs"].append((number, last))
                tallies[number, *tally_key(job, job.verdict.reason if job.verdict else "")] -= last - first + 1

        self._add_all(entries)
        self._settle()

        for number, jobs in self._runs.items():
            sizes: defaultdict[tuple[Any, ...], int] = defaultdict(int)
            for first, last, job in jobs.runs:
                live, state, failure, exit_code = summary = tally_key(job, job.verdict.reason if job.verdict else "")
                is_removed = state == "removed" or job.stop == "removal"
                removal = packed(job.verdict.cause) if is_removed and job.verdict and job.verdict.cause else None
                others = json_list([share.node for share in job.shares[1:]]) if len(job.shares) > 1 else None
                rows["new jobs"].append(
                    (number, first, last, live, state, failure, exit_code, job.node, others, removal, encode(job))
                )
                sizes[summary] += last - first + 1
            tallies.update({(number, *summary): size for summary, size in sizes.items()})
        rows["tallies"] = [(*key, change) for key, change in tallies.items() if change]
        rows["shrunk"] = list({key[:1] for key, change in tallies.items() if change < 0})
        rows["shifted"] = list(self._steps_us.items())
        rows["throttles"], rows["dag ends"] = list(self._throttles.items()), list(self._dag_exit_codes.items())
        rows["usage"] = self._ledger.rows()
        return rows

    def _add_all(self, entries: list[Entry]) -> None:
        """Nearly all of a large log is events on attempts, which take the short way."""
        advance, end = lifecycle.advance, self._ledger.end
        for entry in entries:
            event: Any = entry.event
            if (kind := type(event)) in _MOVE_AN_ATTEMPT:
                attempt = event.attempt
                number, index = attempt.submission, attempt.index
                singles = self._singles[number]
                job = singles.get(index) or self._runs[number].get(index)
                assert job
                if len(event.reason) > ALWAYS_INLINE_CHARS:
                    event = self._with_short_reason(event)
                singles[index] = advance(job, event, entry.position, entry.time_us)
                if kind in _END_AN_ATTEMPT:
                    end(self._owners[number], self._groups[job.spec_at], job, event, entry.time_us)
            elif isinstance(event, JobsEvent) and kind is not Redacted:
                self._add(self._with_short_reason(event), entry)
            elif kind is ClockSet:
                self._shift(event.step_us)

    def _with_short_reason(self, event: Any) -> Any:
        reason = self._keys.short(event.reason)
        return event if reason is event.reason else replace(event, reason=reason)

    def _shift(self, step_us: int) -> None:
        self._settle()
        for number, jobs in self._runs.items():
            live = [at for at, (_, _, job) in enumerate(jobs.runs) if job.state not in FINAL_STATES]
            for at in live:
                first, last, job = jobs.runs[at]
                jobs.runs[at] = first, last, lifecycle.shifted(job, step_us)
            if live:
                self._steps_us[number] += step_us

    def _add(self, event: Any, entry: Entry) -> None:
        if isinstance(event, (Submitted, Edited)):
            group = self._groups[entry.position] = event.spec.group or ""
            self._rows["specs"].append((packed(entry.position), group, encode(event.spec)))
        match event:
            case Reopened():
                self._reopen(event, entry)
            case Submitted():
                self._add_submission(event, entry)
            case ThrottleSet():
                self._throttles[event.jobs[0].submission] = event.throttle
            case DagEnded():
                self._dag_exit_codes[event.jobs[0].submission] = event.exit_code
            case _:
                self._settle()
                for span in event.jobs:
                    jobs = self._runs[span.submission]
                    for first, last, job in jobs.within(span.first, span.last):
                        jobs.put(first, last, lifecycle.advance(job, event, entry.position, entry.time_us))

    def _reopen(self, event: Reopened, entry: Entry) -> None:
        self._settle()
        number, until = event.jobs[0].submission, packed(entry.position)
        jobs, new = self._runs[number], lifecycle.entered(event, entry.position, entry.time_us)
        for span in event.jobs:
            self._rows["earlier jobs"] += (
                (number, first, last, packed(job.spec_at), until, encode(job))
                for first, last, job in jobs.within(span.first, span.last)
            )
            jobs.put(span.first, span.last, new)
        if event.dag:
            self._dag_exit_codes[number] = None

    def _add_submission(self, event: Submitted, entry: Entry) -> None:
        number, sweep = event.jobs[0].submission, event.sweep
        self._owners[number], columns = event.owner, sweep and encode(sweep.columns)
        self._rows["submissions"].append(
            (number, event.owner, event.title, entry.time_us, event.throttle, event.resubmits, columns)
        )
        if ids := event.task_ids:
            self._rows["reused task ids"].append((ids[0], ids[-1], number))
            self._rows["task ids"].append((ids[0], ids[-1], number, event.spec.task_id_offset))
        if event.dag:
            self._rows["dags"].append((number, event.dag.path, event.dag.continues, None))
        if sweep:
            indices = chain.from_iterable(range(span.first, span.last + 1) for span in event.jobs)
            self._rows["parameters"] += (
                (number, index, encode(row)) for index, row in zip(indices, sweep.rows, strict=True)
            )
        job = lifecycle.submitted(event.spec, entry.position, entry.time_us)
        for span in event.jobs:
            self._runs.setdefault(number, RangeMap()).put(span.first, span.last, job)

    def _settle(self) -> None:
        for number, jobs in self._singles.items():
            self._runs[number].put_each(jobs)
        self._singles.clear()
