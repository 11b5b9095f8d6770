"""Holds the rest of a submission once as many of its jobs have failed as it allows."""

from collections.abc import Iterator

from jobtrail.events.catalog import Event, Failed
from jobtrail.events.ids import Span, system_actor
from jobtrail.events.reasons import MaxFails
from jobtrail.projections.memory.jobs import Change, Submission
from jobtrail.services.core.commands.decision import in_batches
from jobtrail.services.core.holds import system_hold

MAX_FAILS_ACTOR = system_actor("max-fails")


class MaxFailsWatcher:
    def __init__(self) -> None:
        self.due_us: int | None = None
        self._failing: dict[int, tuple[Submission, int, Failed]] = {}
        """Each submission that has reached its limit, with that limit and its latest failure."""

    def observe(self, event: Event, changes: list[Change]) -> None:
        if isinstance(event, Failed):
            [change] = changes
            submission = change.submission
            most = submission.specs[change.new.spec_at].max_fails
            if most is not None and submission.failed >= most:
                self._failing[submission.id] = submission, most, event
                self.due_us = 0

    def act(self, now_us: int) -> Iterator[Event]:
        while self._failing:
            _, (submission, most, last) = self._failing.popitem()
            spans = [
                Span(submission.id, first, last_index)
                for first, last_index, job in submission.live.runs
                if not job.hold_of("system")
            ]
            why = MaxFails(submission.failed, most, str(last.attempt.job), last.reason)
            yield from (system_hold(jobs, why, MAX_FAILS_ACTOR, submission.cause) for jobs in in_batches(spans))
        self.due_us = None
