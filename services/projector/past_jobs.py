"""Jobs as they were. Those that were live come from the state of then; those that had ended from the views."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter

from msgspec.structs import replace

from jobtrail.events.errors import Refused
from jobtrail.events.ids import JobId, Span
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES, JOB_STATES, JobSpec, Sweep
from jobtrail.projections.memory.jobs import Queue, Submission
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import JobsPageDraft
from jobtrail.projections.sqlite import jobs
from jobtrail.projections.sqlite.database import Database
from jobtrail.projections.sqlite.selection import named_spans, resolved
from jobtrail.ranges import RangeMap
from jobtrail.services.projector.past import PastState

_RUNS_PER_PAGE = 500
_SWEEP_ROWS_PER_RUN = 20

_Found = tuple[JobRun, JobSpec]


async def page(database: Database, then: PastState, actor: str, query: JobsQuery) -> JobsPage:
    queue = then.core.state.queue
    selector = queue.pinned(query.selector, actor)
    named = await named_spans(selector)
    for span in named:
        if span.submission >= queue.next_id:
            raise Refused("not_found", f"submission {span.submission} did not exist yet at that moment")
    await resolved(database, actor, selector)

    found = await _live(then, selector, named, query.after or JobId(0, -1))
    ends = []  # where each of the two sources stops short, if it does
    if len(found) == _RUNS_PER_PAGE:
        last_run, _ = found[-1]
        ends.append(_last(last_run))
    final = tuple(state for state in selector.states or JOB_STATES if state in FINAL_STATES)
    if final and not query.live_only:
        now = await jobs.page(database, actor, replace(query, selector=replace(selector, states=final)), then.time_us)
        earlier = await jobs.reopened_since(database, replace(query, selector=selector), then.position, then.time_us)
        found += _ended_then(queue, selector, now, earlier)
        ends += (each.next for each in (now, earlier) if each.next and each.next.submission < queue.next_id)

    end = min(ends, default=None)
    found.sort(key=lambda pair: pair[0].jobs)
    draft, pace = JobsPageDraft(selector), Pace()
    for run, spec in found:
        await pace.step()
        if end is not None and _last(run) > end:
            if JobId(run.jobs.submission, run.jobs.first) > end:
                break
            run = run.part(replace(run.jobs, last=end.index))
        if not draft.add(run, spec):
            return draft.cut_short()
    return draft.page(end)


async def _live(then: PastState, selector: Selector, named: list[Span], after: JobId) -> list[_Found]:
    """Up to a page of the runs that were live then."""
    submissions, explainer = then.core.state.queue.submissions, then.core.explainer(then.time_us)
    users, states, nodes = set(selector.users), set(selector.states), set(selector.nodes)
    found: list[_Found] = []
    pace = Pace()
    for span in named or (Span.whole(number) for number in sorted(submissions)):
        await pace.step()
        submission = submissions.get(span.submission)
        if not submission or submission.id < after.submission or (users and submission.owner not in users):
            continue
        lowest = max(span.first, after.index + 1 if submission.id == after.submission else 0)
        runs = submission.live.runs
        for at in range(bisect_left(runs, lowest, key=itemgetter(1)), len(runs)):
            await pace.step()
            first, last, job = runs[at]
            if first > span.last:
                break
            if (states and job.state not in states) or (nodes and not job.is_on(nodes)):
                continue
            spec, waiting = submission.specs[job.spec_at], explainer.headline(JobId(submission.id, first))
            for part, sweep in _parts(submission, max(first, lowest), min(last, span.last)):
                run = jobs.run_of(part, job, spec, submission.owner, submission.submitted_us, then.time_us)
                reason = "; ".join(filter(None, (*waiting.lines, run.reason)))
                blocker = waiting.blockers[0].code if waiting.blockers else None
                estimate_s = explainer.estimate_s(JobId(submission.id, first)) if job.state == "pending" else None
                run = replace(run, reason=reason, blocker=blocker, estimate_s=estimate_s)
                found.append((replace(run, sweep=sweep, throttle=submission.throttle), spec))
                if len(found) == _RUNS_PER_PAGE:
                    return found
    return found


def _parts(submission: Submission, first: int, last: int) -> Iterator[tuple[Span, Sweep | None]]:
    """The jobs as one span or, in a sweep, as short spans with their rows."""
    if not submission.rows:
        if first <= last:
            yield Span(submission.id, first, last), None
        return
    for start in range(first, last + 1, _SWEEP_ROWS_PER_RUN):
        indices = range(start, min(last + 1, start + _SWEEP_ROWS_PER_RUN))
        sweep = Sweep(submission.columns, [submission.rows[at] for at in indices])
        yield Span(submission.id, start, indices[-1]), sweep


def _ended_then(queue: Queue, selector: Selector, now: JobsPage, earlier: JobsPage) -> Iterator[_Found]:
    """The jobs that had ended by then. A job that has ended is as it was then, unless it has since been reopened."""
    reopened: defaultdict[int, RangeMap[bool]] = defaultdict(RangeMap)
    for run in earlier.runs:
        reopened[run.jobs.submission].put(run.jobs.first, run.jobs.last, True)
        is_on_node = not selector.nodes or not {*selector.nodes}.isdisjoint(run.nodes)
        if is_on_node and run.state in (selector.states or JOB_STATES):
            yield from ((part, earlier.specs[run.spec]) for part in _had_ended(queue, run))
    for run in now.runs:
        number, unchanged = run.jobs.submission, RangeMap([(run.jobs.first, run.jobs.last, True)])
        for first, last, _ in reopened[number].within(run.jobs.first, run.jobs.last):
            unchanged.put(first, last, None)
        for first, last, _ in unchanged.runs:
            yield from ((part, now.specs[run.spec]) for part in _had_ended(queue, run.part(Span(number, first, last))))


def _had_ended(queue: Queue, run: JobRun) -> Iterator[JobRun]:
    """The parts of a run that has ended by now which had ended then."""
    if submission := queue.submissions.get(run.jobs.submission):  # a later step of the clock may have moved it
        run = replace(run, submitted_us=submission.submitted_us, throttle=submission.throttle)
    return (run.part(span) for span, _, _ in queue.ended(run.jobs))


def _last(run: JobRun) -> JobId:
    return JobId(run.jobs.submission, run.jobs.last)
