"""Jobs as they were. Those that were live come from the state of then; those that had ended have not changed since."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from itertools import groupby, islice
from operator import itemgetter

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.errors import Refused
from jobtrail.events.ids import JobId, Span, merged
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery, SubmissionSummary, SummaryPage, SummaryQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES, JOB_STATES, JobSpec, Sweep
from jobtrail.projections.queue import Queue, Submission
from jobtrail.projections.sqlite import jobs
from jobtrail.projections.sqlite.database import Database
from jobtrail.projections.sqlite.selection import resolved
from jobtrail.services.projector.past import Then

_RUNS_PER_PAGE = 500
_SWEEP_ROWS_PER_RUN = 20

_Found = tuple[JobRun, JobSpec]


async def page(database: Database, then: Then, actor: str, query: JobsQuery) -> JobsPage:
    queue = then.core.state.queue
    selector = query.selector.pinned(queue.latest.get(actor))
    for span in selector.spans():
        if span.submission >= queue.next_id:
            raise Refused("not_found", f"submission {span.submission} did not exist yet at that moment")
    await resolved(database, actor, selector)

    found = list(islice(_live(then, selector, query.after or JobId(0, -1)), _RUNS_PER_PAGE))
    ends = [_last(found[-1][0])] if len(found) == _RUNS_PER_PAGE else []
    final = tuple(state for state in selector.states or JOB_STATES if state in FINAL_STATES)
    if final and not query.live_only:
        now = await jobs.page(database, actor, replace(query, selector=replace(selector, states=final)), then.time_us)
        found += ((part, now.specs[run.spec]) for run in now.runs for part in _had_ended(queue, run))
        ends += [now.next] if now.next and now.next.submission < queue.next_id else []

    end = min(ends, default=None)
    found.sort(key=lambda pair: pair[0].jobs)
    specs: dict[int, tuple[int, JobSpec]] = {}
    runs = [
        replace(run, spec=specs.setdefault(id(spec), (len(specs), spec))[0])
        for run, spec in found
        if end is None or _last(run) <= end
    ]
    return JobsPage(selector, [spec for _, spec in specs.values()], runs, end)


async def summary(read: Callable[[JobsQuery], Awaitable[JobsPage]], then: Then, query: SummaryQuery) -> SummaryPage:
    live, selector = then.core.state.queue.submissions, query.selector
    numbers = [number for number in live if number > (query.after or 0)][:_RUNS_PER_PAGE] if query.live_only else []
    if query.live_only and not numbers:
        return SummaryPage(selector, [])
    found: list[_Found] = []
    asked: JobsQuery | None = JobsQuery(replace(selector, ids=selector.ids or tuple(map(str, numbers))))
    while asked:
        page = await read(asked)
        found += ((run, page.specs[run.spec]) for run in page.runs)
        asked = JobsQuery(page.selector, after=page.next) if page.next else None
    return SummaryPage(selector, list(_summaries(found)), numbers[-1] if len(numbers) == _RUNS_PER_PAGE else None)


def _summaries(found: list[_Found]) -> Iterator[SubmissionSummary]:
    for number, group in groupby(found, lambda pair: pair[0].jobs.submission):
        runs, specs = zip(*group, strict=True)
        states, failures, by_system = dict.fromkeys(JOB_STATES, 0), Counter[str](), 0
        for run in runs:
            states[run.state] += run.jobs.size
            system = [hold.reason for hold in run.holds if hold.kind == "system" and run.state == "held"]
            by_system += run.jobs.size * bool(system)
            for reason in [run.reason] if run.state == "failed" else system:
                failures[reason] += run.jobs.size
        codes = [run.exit_code for run in runs if run.state in ("completed", "failed") and run.exit_code is not None]
        commonest = dict(failures.most_common(5))
        yield SubmissionSummary(
            number, runs[0].owner, specs[0].title, states, commonest, by_system, max(codes, default=None)
        )


def _live(then: Then, selector: Selector, after: JobId) -> Iterator[_Found]:
    submissions, explainer = then.core.state.queue.submissions, then.core.explainer(then.time_us)
    for span in merged(selector.spans()) or (Span(number, 0, limits.HIGHEST_INDEX) for number in submissions):
        submission = submissions.get(span.submission)
        if (
            not submission
            or submission.id < after.submission
            or submission.owner not in (selector.users or [submission.owner])
        ):
            continue
        lowest, runs = (
            max(span.first, after.index + 1 if submission.id == after.submission else 0),
            submission.live.runs,
        )
        for first, last, job in islice(runs, bisect_left(runs, lowest, key=itemgetter(1)), None):
            if first > span.last:
                break
            if job.state not in (selector.states or [job.state]) or job.node not in (selector.nodes or [job.node]):
                continue
            spec, waiting = submission.specs[job.spec_at], explainer.headline(JobId(submission.id, first))
            for part, sweep in _parts(submission, max(first, lowest), min(last, span.last)):
                run = jobs.run_of(part, job, spec, submission.owner, submission.submitted_us, then.time_us)
                reason = "; ".join(filter(None, (waiting, run.reason)))
                yield replace(run, reason=reason, sweep=sweep, throttle=submission.throttle), spec


def _parts(submission: Submission, first: int, last: int) -> Iterator[tuple[Span, Sweep | None]]:
    if not submission.rows:
        yield from [(Span(submission.id, first, last), None)] if first <= last else []
        return
    for start in range(first, last + 1, _SWEEP_ROWS_PER_RUN):
        indices = range(start, min(last + 1, start + _SWEEP_ROWS_PER_RUN))
        yield (
            Span(submission.id, start, indices[-1]),
            Sweep(submission.columns, [submission.rows[at] for at in indices]),
        )


def _had_ended(queue: Queue, run: JobRun) -> Iterator[JobRun]:
    if submission := queue.submissions.get(run.jobs.submission):  # a later step of the clock may have moved it
        run = replace(run, submitted_us=submission.submitted_us)
    return (run.part(span) for span, _, _ in queue.ended(run.jobs))


def _last(run: JobRun) -> JobId:
    return JobId(run.jobs.submission, run.jobs.last)
