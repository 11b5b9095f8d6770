"""Each submission's jobs as they were, counted by state."""

from collections import Counter
from collections.abc import Awaitable, Callable
from itertools import islice

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.ids import JobId
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery, SubmissionSummary, SummaryPage, SummaryQuery
from jobtrail.events.spec import JOB_STATES
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import Budget
from jobtrail.projections.sqlite.summary import FAILURES_SHOWN, SUBMISSIONS_PER_PAGE
from jobtrail.services.projector.past import PastState


class _Tally:
    """The runs of one submission, summed."""

    def __init__(self, run: JobRun, name: str) -> None:
        self.number, self._owner, self._name = run.jobs.submission, run.owner, name
        self._states = dict.fromkeys(JOB_STATES, 0)
        self._failures: Counter[str] = Counter()
        self._held_by_system = 0
        self._exit_codes: set[int] = set()

    def add(self, run: JobRun) -> None:
        self._states[run.state] += run.jobs.size
        system = [hold.reason for hold in run.holds if hold.kind == "system" and run.state == "held"]
        self._held_by_system += run.jobs.size if system else 0
        for reason in [run.reason] if run.state == "failed" else system:
            self._failures[reason] += run.jobs.size
        if run.state in ("completed", "failed") and run.exit_code is not None:
            self._exit_codes.add(run.exit_code)

    def row(self) -> SubmissionSummary:
        commonest, highest = dict(self._failures.most_common(FAILURES_SHOWN)), max(self._exit_codes, default=None)
        return SubmissionSummary(
            self.number, self._owner, self._name, self._states, commonest, self._held_by_system, highest
        )


async def page(read: Callable[[JobsQuery], Awaitable[JobsPage]], then: PastState, query: SummaryQuery) -> SummaryPage:
    """`read` gives the jobs of then."""
    live, selector, after = then.core.state.queue.submissions, query.selector, query.after or 0
    asked, following = JobsQuery(selector, after=JobId(after, limits.HIGHEST_INDEX)), None
    if query.live_only and not selector.ids:
        if not (numbers := list(islice((number for number in live if number > after), SUBMISSIONS_PER_PAGE))):
            return SummaryPage(selector, [])
        asked = JobsQuery(replace(selector, ids=tuple(map(str, numbers))))
        following = numbers[-1] if len(numbers) == SUBMISSIONS_PER_PAGE else None

    rows: list[SubmissionSummary] = []
    budget, tally = Budget(), None

    def is_taken(tally: _Tally) -> bool:
        if len(rows) == SUBMISSIONS_PER_PAGE or not budget.take(row := tally.row()):
            return False
        rows.append(row)
        return True

    while True:
        jobs, pace = await read(asked), Pace()
        for run in jobs.runs:
            await pace.step()
            if not tally or tally.number != run.jobs.submission:
                if tally and not is_taken(tally):
                    return SummaryPage(selector, rows, rows[-1].submission)
                tally = _Tally(run, jobs.specs[run.spec].title)
            tally.add(run)
        if not jobs.next:
            break
        asked = JobsQuery(jobs.selector, after=jobs.next)
    if tally and not is_taken(tally):
        return SummaryPage(selector, rows, rows[-1].submission)
    return SummaryPage(selector, rows, following)
