"""When running jobs reach their time limits, and when they are to be warned of that."""

from sortedcontainers import SortedList

from jobtrail.events.catalog import Event, Signalled, Stopping
from jobtrail.events.ids import SECOND_US, AttemptId, system_actor
from jobtrail.events.wording import format_duration
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Change, Submission
from jobtrail.projections.memory.state import PoolState

TIME_LIMIT_ACTOR = system_actor("time-limit")

_Deadline = tuple[int, bool, AttemptId]
"""Its time, and whether it is the limit itself."""


class Deadlines:
    """The watcher that stops jobs on their time limits, and warns them before."""

    def __init__(self, state: PoolState) -> None:
        self._state = state
        self.unheard: set[str] = set()
        """Nodes whose jobs' deadlines wait for their next heartbeat."""
        self._due: SortedList[_Deadline] = SortedList()
        for submission in state.queue.submissions.values():
            for first, last, job in submission.live.runs if submission.running else ():
                self._due.update(_deadlines(submission, first, last, job))
        self.due_us = self._due[0][0] if self._due else None

    def observe(self, event: Event, changes: list[Change]) -> None:
        for change in changes:
            if not (change.new.node or (change.old and change.old.node)):
                continue
            for deadline in _deadlines(change.submission, change.first, change.last, change.old):
                self._due.discard(deadline)
            for deadline in _deadlines(change.submission, change.first, change.last, change.new):
                self._due.add(deadline)
                self.due_us = self._due[0][0]

    def hear(self, node: str) -> None:
        if node not in self.unheard:
            return
        self.unheard.remove(node)
        for attempt in self._state.nodes[node].attempts:
            if found := self._state.queue.job(attempt):
                submission, job = found
                deadlines = _deadlines(submission, attempt.index, attempt.index, job)
                self._due.update(deadline for deadline in deadlines if deadline not in self._due)
        self.due_us = self._due[0][0] if self._due else None

    def act(self, now_us: int) -> list[Signalled | Stopping]:
        events: list[Signalled | Stopping] = []
        while self._due and self._due[0][0] <= now_us:
            _, is_limit, attempt = self._due.pop(0)
            submission, job = self._state.queue.live_job(attempt)
            spec, cause, node = submission.specs[job.spec_at], job.spec_at, job.node
            is_ending = attempt in self._state.wide and self._state.wide[attempt].results
            if not node or node in self.unheard or is_ending:
                continue
            limit = f"time limit of {format_duration(spec.time_limit_s or 0)}"
            if is_limit:
                events.append(
                    Stopping(
                        attempt, node, "time_limit", actor=TIME_LIMIT_ACTOR, reason=f"{limit} reached", cause=cause
                    )
                )
            elif spec.warning and not self._state.nodes[node].attempts[attempt].warned:
                reason = f"its {limit} is near"
                events.append(
                    Signalled(
                        attempt, node, spec.warning.signal, True, actor=TIME_LIMIT_ACTOR, reason=reason, cause=cause
                    )
                )
        self.due_us = self._due[0][0] if self._due else None
        return events


def _deadlines(submission: Submission, first: int, last: int, job: Job | None) -> list[_Deadline]:
    if job is None or job.started_us is None or job.state != "running" or job.phase != "run":
        return []
    if (limit_s := (spec := submission.specs[job.spec_at]).time_limit_s) is None:
        return []
    moments = [(limit_s, True)]
    if spec.warning:
        # A job that is warned at once would die of it before it has set up its handler.
        moments.append((max(limit_s - spec.warning.before_s, min(limit_s, 1)), False))
    return [
        (job.started_us + after_s * SECOND_US, is_limit, AttemptId(submission.id, index, job.attempts))
        for index in range(first, last + 1)
        for after_s, is_limit in moments
    ]
