"""Takes every DAG forward, a bounded amount in each round, and says what a step waits for."""

from collections.abc import Iterator

from jobtrail.events.blockers import AwaitsCategory, AwaitsSteps
from jobtrail.events.catalog import DagEnded, Edited, Event, Held, Released, Reopened, Submitted
from jobtrail.events.dags import has_succeeded
from jobtrail.events.ids import JobId
from jobtrail.events.spec import FINAL_STATES
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections.memory.jobs import Change, Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.dags.graph import Step
from jobtrail.services.core.dags.progress import DAG_ACTOR, Progress
from jobtrail.services.core.watcher import EventSteps

_WORK_PER_ROUND = 50_000
_WORK_PER_TURN = 10_000
_PARENTS_NAMED = 5


class DagWatcher:
    def __init__(self, state: PoolState) -> None:
        self._progress: dict[int, Progress] = {}
        self._unfinished: dict[int, EventSteps] = {}
        """By submission, in the order of their turns."""
        self.due_us: int | None = None
        for submission in state.queue.submissions.values():
            if submission.dag:
                self._begin(submission)

    def observe(self, event: Event, changes: list[Change]) -> None:
        if isinstance(event, Submitted) and event.dag:
            self._begin(changes[0].submission)
        elif not self._progress:
            return
        elif isinstance(event, DagEnded):
            del self._progress[event.jobs[0].submission]
        else:
            is_news = isinstance(event, Reopened) or (
                isinstance(event, Edited | Held | Released) and event.actor != DAG_ACTOR
            )
            for change in changes:
                number = change.submission.id
                if (is_news or change.new.state in FINAL_STATES) and (progress := self._progress.get(number)):
                    progress.note_change(change.first, change.last)
                    self._wake(progress)

    def act(self, now_us: int) -> Iterator[Event]:
        spent = 0
        while self._unfinished and spent < _WORK_PER_ROUND:
            number, work = next(iter(self._unfinished.items()))
            turn_ends, is_paused = spent + _WORK_PER_TURN, False
            for item in work:
                if not isinstance(item, int):
                    yield item
                elif is_paused := (spent := spent + item) >= turn_ends:
                    break
            del self._unfinished[number]
            if is_paused:
                self._unfinished[number] = work
        self.due_us = 0 if self._unfinished else None

    def blockers(self, job_id: JobId, most: int) -> Steps[list[AwaitsSteps | AwaitsCategory]]:
        """What a blocked job of a DAG waits for. If one thing is wanted, it is true of a whole run of such jobs."""
        progress = self._progress[job_id.submission]
        if most == 1:
            return [AwaitsSteps()]
        yield from progress.read_graph()
        submission, step = progress.submission, progress.step_of(job_id.index)
        assert step
        parents: dict[str, None] = {}
        for parent in (each for barrier in step.row.after for each in progress.graph.before.get(barrier, ())):
            if not _has_succeeded(submission, parent):
                parents[parent.name] = None
            if len(parents) > _PARENTS_NAMED:
                break
            yield WORK_PER_RUN
        if parents:
            return [AwaitsSteps(tuple(parents))]
        for role, indices in step.stages:
            if job_id.index in indices:
                break
            if submission.live.overlaps(indices[0], indices[-1]):
                return [AwaitsSteps((step.name,), role)]
        if step.terms.category_most:
            return [AwaitsCategory(step.terms.category, step.terms.category_most)]
        return [AwaitsSteps()]

    def _begin(self, submission: Submission) -> None:
        progress = self._progress[submission.id] = Progress(submission)
        self._unfinished.pop(submission.id, None)
        self._wake(progress)

    def _wake(self, progress: Progress) -> None:
        if progress.submission.id not in self._unfinished:
            self._unfinished[progress.submission.id], self.due_us = progress.advance(), 0


def _has_succeeded(submission: Submission, step: Step) -> bool:
    if any(submission.live.overlaps(indices[0], indices[-1]) for _, indices in step.stages):
        return False
    return has_succeeded(
        (role, state) for role, indices in step.stages for *_, state in submission.ended.scan(indices[0], indices[-1])
    )
