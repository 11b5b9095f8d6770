"""A submission's summary: its jobs counted by state, and its commonest failures.

The present is summed from SQLite's tallies and the past from runs of jobs. Both go through here, so that they agree.
"""

import heapq
from collections import Counter
from collections.abc import Callable

from jobtrail.events.queries import DagSummary, SubmissionSummary, SummaryPage
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JOB_STATES, JobState
from jobtrail.projections.pages import PageRoom
from jobtrail.projections.tallies import NO_EXIT_CODE

SUBMISSIONS_PER_PAGE = 500
FAILURES_SHOWN = 5


def takes_whole(selector: Selector) -> Callable[[int], bool]:
    """A test of whether a pinned selector leaves out none of a submission's jobs, if it takes any."""
    whole = {int(text) for text in selector.ids if text.isdecimal()}
    is_filtered = bool(selector.states or selector.nodes or selector.where)
    return lambda number: not is_filtered and (number in whole or not selector.ids)


class SummaryDraft:
    """The summary of one submission, while its jobs are being counted."""

    def __init__(self, submission: int, owner: str) -> None:
        self.submission, self._owner = submission, owner
        self.failures: Counter[str] = Counter()
        """By their short form, in which a long text is its key."""
        self.since_succeeded = 0
        self.dag: DagSummary | None = None
        self._states = dict.fromkeys(JOB_STATES, 0)
        self._held_by_system = 0
        self._highest_exit_code = NO_EXIT_CODE

    def count(self, state: JobState, jobs: int, exit_code: int, *, have_failure: bool) -> None:
        self._states[state] += jobs
        self._highest_exit_code = max(self._highest_exit_code, exit_code)
        if state == "held" and have_failure:
            self._held_by_system += jobs

    def summary(self, name: str, text_of: Callable[[str], str]) -> SubmissionSummary:
        """Failures that are equally common go by their short form, as SQLite can rank that without reading texts."""
        commonest = heapq.nsmallest(FAILURES_SHOWN, self.failures.items(), key=lambda pair: (-pair[1], pair[0]))
        return SubmissionSummary(
            submission=self.submission,
            owner=self._owner,
            name=name,
            states=self._states,
            failures={text_of(failure): jobs for failure, jobs in commonest},
            held_by_system=self._held_by_system,
            highest_exit_code=None if self._highest_exit_code == NO_EXIT_CODE else self._highest_exit_code,
            since_succeeded=self.since_succeeded,
            dag=self.dag,
        )


class SummaryPageDraft:
    """A page of summaries that is being filled, in the order of their numbers."""

    def __init__(self, selector: Selector) -> None:
        self._selector = selector
        self._rows: list[SubmissionSummary] = []
        self._room = PageRoom()

    def add(self, summary: SubmissionSummary) -> bool:
        """Adds a row, or returns False if the page is full."""
        if not self._room.take(summary):
            return False
        self._rows.append(summary)
        return True

    def page(self, looked_at: list[int]) -> SummaryPage:
        """The page for these submissions, of which a filter may have left some out."""
        following = looked_at[-1] if len(looked_at) == SUBMISSIONS_PER_PAGE else None
        return SummaryPage(self._selector, self._rows, following)

    def cut_short(self) -> SummaryPage:
        """The page, such that the next begins after the last summary that it took."""
        return SummaryPage(self._selector, self._rows, self._rows[-1].submission)
