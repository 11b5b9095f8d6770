"""Lets jobs go once what they wait for has happened, and holds those for which it never can.

An event only notes what has to be looked at. The looking is done in steps, a bounded amount in each round, and the
submissions that need it take turns. What changes under a review is noted like any other change, and reviewed again.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.blockers import AwaitsJobs
from jobtrail.events.catalog import DagEnded, Edited, Event, Released, Reopened, Started, Submitted, Unblocked
from jobtrail.events.ids import JobId, Position, Span, system_actor
from jobtrail.events.reasons import DependencyFailed
from jobtrail.events.selector import span_of
from jobtrail.events.spec import FINAL_STATES, Dependency
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections.memory.jobs import Change, Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.ranges import RangeMap
from jobtrail.services.core.commands.decision import SPANS_PER_EVENT, in_batches
from jobtrail.services.core.dependencies import conditions
from jobtrail.services.core.dependencies.conditions import Unmet
from jobtrail.services.core.dependencies.waiters import AT_START, Waiters, Watch
from jobtrail.services.core.holds import system_hold
from jobtrail.services.core.watcher import EventSteps

DEPENDENCY_ACTOR = system_actor("dependency")

_WORK_PER_ROUND = 50_000
_WORK_PER_TURN = 5000
_MET = AwaitsJobs()  # told from any other by its identity


class Dependencies:
    def __init__(self, state: PoolState) -> None:
        self._queue = state.queue
        self._waiters: defaultdict[int, Waiters] = defaultdict(Waiters)
        """By the submission that they wait for."""
        self._namesakes: dict[tuple[str, str], dict[int, None]] = defaultdict(dict)
        self._to_review: dict[int, RangeMap[bool]] = {}
        """For each submission that has a review under way, the jobs that are yet to be looked at."""
        self._news: dict[int, RangeMap[bool]] = {}
        """For each parent whose waiters are being told, the jobs that have ended and whether they completed."""
        self._unfinished: deque[EventSteps] = deque()
        self._verdicts: dict[Dependency, Unmet | None] = {}
        self._now_us = 0
        self.due_us: int | None = None
        for submission in state.queue.submissions.values():
            self._namesakes[submission.owner, submission.name][submission.id] = None
            if _has_dependencies(submission):
                self._review(submission.id)

    def observe(self, event: Event, changes: list[Change]) -> None:
        for change in changes:
            if change.new.state in FINAL_STATES:
                self._ended(change)
            elif change.new.is_blocked and _may_concern_us(event):
                self._review(change.submission.id, change.first, change.last)
            elif type(event) is Started and (waiters := self._waiters.get(change.submission.id)):
                self._started(change, waiters)
        if isinstance(event, Submitted):
            submission = changes[0].submission
            self._namesakes[submission.owner, submission.name][submission.id] = None
            if event.resubmits is not None:
                self._reconsider(event.resubmits)
            if event.dag and event.dag.continues:
                self._reconsider(event.dag.continues)
        if isinstance(event, (Reopened, DagEnded)):
            self._reconsider(event.jobs[0].submission)

    def act(self, now_us: int) -> Iterator[Event]:
        spent, self._now_us = 0, now_us
        while self._unfinished and spent < _WORK_PER_ROUND:
            work, turn_ends = self._unfinished.popleft(), spent + _WORK_PER_TURN
            for item in work:
                if not isinstance(item, int):
                    yield item
                elif (spent := spent + item) >= turn_ends:
                    self._unfinished.append(work)
                    break
        self.due_us = 0 if self._unfinished else None

    def blockers(self, job_id: JobId, most: int) -> Steps[list[Unmet]]:
        """The job's dependencies that are not met, up to `most` of them."""
        submission, job = self._queue.job(job_id) or (None, None)
        if not (submission and job and job.is_blocked):
            return []
        found: list[Unmet] = []
        for clause in _clauses(submission.specs[job.spec_at].after):
            runs = yield from self._unmet_of_any(submission, clause, job_id.index, job_id.index)
            found += [unmet for *_, unmet in runs]
            if len(found) >= most:
                break
        return found

    def _start(self, work: EventSteps) -> None:
        self._unfinished.append(work)
        self.due_us = 0

    def _review(self, number: int, first: int = 0, last: int = limits.HIGHEST_INDEX) -> None:
        if number not in self._to_review:
            self._to_review[number] = RangeMap()
            self._start(self._reviewing(number))
        self._to_review[number].put(first, last, True)

    def _reconsider(self, parent: int) -> None:
        """Judges again the jobs that wait for a parent whose ended jobs no longer say how it has fared."""
        self._verdicts = {}
        if waiters := self._waiters.get(parent):
            waiters.broken_by.clear()
            self._start(self._review_waiters(parent))

    def _started(self, change: Change, waiters: Waiters) -> None:
        if waiters.has_start_watch:
            self._verdicts = {}
            self._start(self._telling_start(change, waiters))

    def _telling_start(self, change: Change, waiters: Waiters) -> EventSteps:
        for watch in waiters.near(RangeMap([(change.first, change.last, True)])):
            kind, first, last = watch
            if kind == AT_START and first <= change.first <= last and _last_has_started(change.submission, first, last):
                yield from self._review_all(waiters.children[watch])
            yield WORK_PER_RUN

    def _ended(self, change: Change) -> None:
        parent = change.submission
        self._verdicts = {}  # a new one, as a review that is paused must not add what it found before
        if parent.id in self._waiters:
            if parent.id not in self._news:
                self._news[parent.id] = RangeMap()
                self._start(self._telling(parent))
            self._news[parent.id].put(change.first, change.last, change.new.state == "completed")
        if not parent.live and (namesakes := self._namesakes.get((parent.owner, parent.name))):
            namesakes.pop(parent.id, None)
            if not namesakes:
                del self._namesakes[parent.owner, parent.name]
            elif (oldest := self._queue.submissions.get(next(iter(namesakes)))) and _has_dependencies(oldest):
                self._review(oldest.id)

    def _telling(self, parent: Submission) -> EventSteps:
        """Has those reviewed for whom the end of some of the parent's jobs may make a difference."""
        while ended := self._news[parent.id]:
            self._news[parent.id] = RangeMap()
            unsuccessful = RangeMap([run for run in ended.runs if not run[2]])
            waiters = self._waiters[parent.id]
            for watch in waiters.near(ended):
                yield WORK_PER_RUN
                (kind, first, last), children = watch, waiters.children[watch]
                if not ended.overlaps(first, last):
                    continue
                if kind == "each":
                    yield from self._review_all(children, ended.runs)
                elif not parent.live.overlaps(first, last) or (
                    kind == AT_START and _last_has_started(parent, first, last)
                ):
                    yield from self._review_all(children)
                elif kind == "ok" and unsuccessful.overlaps(first, last) and not self._is_broken(parent.id, watch):
                    waiters.broken_by[watch], _, _ = next(unsuccessful.scan(first, last))
                    yield from self._review_all(children)
        del self._news[parent.id]
        if parent.id not in self._queue.submissions and all(state == "completed" for *_, state in parent.ended.runs):
            self._waiters.pop(parent.id, None)  # else a resubmit may yet matter

    def _is_broken(self, parent: int, watch: Watch) -> bool:
        index, successors = self._waiters[parent].broken_by.get(watch), self._queue.successors.get(parent)
        return index is not None and not (successors and successors.overlaps(index, index))

    def _review_waiters(self, parent: int) -> EventSteps:
        for children in list(self._waiters[parent].children.values()) if parent in self._waiters else ():
            yield from self._review_all(children)

    def _review_all(self, children: set[int], runs: list[tuple[int, int, bool]] | None = None) -> EventSteps:
        for child in sorted(children):
            if child not in self._queue.submissions:
                children.discard(child)
                continue
            for first, last, _ in runs or [(0, limits.HIGHEST_INDEX, True)]:
                self._review(child, first, last)
                yield WORK_PER_RUN

    def _reviewing(self, number: int) -> EventSteps:
        while (wanted := self._to_review[number]) and (submission := self._queue.submissions.get(number)):
            self._to_review[number] = RangeMap()
            blocked: list[tuple[Position, int, int]] = []
            for low, high, _ in wanted.runs:
                for first, last, job in submission.live.scan(low, high):
                    if job.is_blocked:
                        blocked.append((job.spec_at, first, last))
                    yield WORK_PER_RUN
            # Neighbours with one spec are judged together, so ranges do not multiply the work of dependencies.
            for spec_at, neighbours in groupby(blocked, lambda run: run[0]):
                yield from self._decide(submission, spec_at, [run[1:] for run in neighbours])
        del self._to_review[number]

    def _decide(self, submission: Submission, spec_at: Position, runs: list[tuple[int, int]]) -> EventSteps:
        if not (spec := submission.specs.get(spec_at)):  # they were edited, which has them reviewed again
            return
        low, high = runs[0][0], runs[-1][1]
        waiting, broken = RangeMap[Unmet]([(low, high, _MET)]), RangeMap[Unmet]()
        for clause in _clauses(spec.after):
            for dependency in clause:
                yield from self._watch(submission, dependency)
            for first, last, status in (yield from self._unmet_of_any(submission, clause, low, high)):
                (broken if isinstance(status, DependencyFailed) else waiting).put(first, last, status)
                yield WORK_PER_RUN
        for first, last, status in broken.runs:
            waiting.put(first, last, status)
            yield WORK_PER_RUN

        not_before_us = conditions.delayed_until_us(self._queue, spec.after, self._now_us)
        judged: list[tuple[int, int, Unmet]] = []
        for first, last in runs:
            for run in waiting.scan(first, last):
                judged.append(run)
                if len(judged) == SPANS_PER_EVENT:
                    yield from _events(submission, spec_at, judged, not_before_us)
                    judged = []
                yield WORK_PER_RUN
        yield from _events(submission, spec_at, judged, not_before_us)

    def _unmet_of_any(
        self, submission: Submission, alternatives: tuple[Dependency, ...], first: int, last: int
    ) -> Steps[list[tuple[int, int, Unmet]]]:
        """The runs for which none of the dependencies is met. One can never be met only if none of them can."""
        unmet = yield from self._unmet(submission, alternatives[0], first, last)
        for dependency in alternatives[1:]:
            so_far, unmet = RangeMap(unmet), []
            for low, high, status in (yield from self._unmet(submission, dependency, first, last)):
                for start, end, earlier in so_far.within(low, high):
                    best = earlier if isinstance(earlier, AwaitsJobs) else status
                    is_open = isinstance(best, AwaitsJobs)
                    unmet.append((start, end, replace(best, alternatives=len(alternatives) - 1) if is_open else best))
                    yield WORK_PER_RUN
        return unmet

    def _unmet(
        self, submission: Submission, dependency: Dependency, first: int, last: int
    ) -> Steps[list[tuple[int, int, Unmet]]]:
        """The runs among these jobs for which the dependency is not met."""
        yield 2
        if dependency.kind == "each":
            return (yield from conditions.by_index(self._queue, dependency, first, last))
        if dependency.kind == "singleton":
            oldest = next(iter(self._namesakes.get((submission.owner, submission.name), ())), submission.id)
            waiting = AwaitsJobs("singleton", str(oldest))
            return [] if oldest == submission.id else [(first, last, waiting)]
        if dependency not in (verdicts := self._verdicts):
            verdicts[dependency] = yield from conditions.whole(self._queue, dependency)
        return [(first, last, status)] if (status := verdicts[dependency]) else []

    def _watch(self, child: Submission, dependency: Dependency) -> Steps[None]:
        """The parent, and whatever was resubmitted in its place."""
        if not dependency.jobs:
            return
        span = span_of(dependency.jobs)
        watch = AT_START if dependency.at_start else dependency.kind, span.first, span.last
        parents = {span.submission}
        while parents:
            self._waiters[parent := parents.pop()].add(watch, child.id)
            yield WORK_PER_RUN
            if parent in self._queue.continued_by:
                parents.add(self._queue.continued_by[parent])
            for _, _, successor in self._queue.successors.get(parent, RangeMap()).scan(span.first, span.last):
                parents.add(successor)
                yield WORK_PER_RUN


def _events(
    submission: Submission, spec_at: Position, judged: list[tuple[int, int, Unmet]], not_before_us: int
) -> Iterator[Event]:
    """The events for those of the judged jobs that still wait, with the spec by which they were judged."""
    spec = submission.specs.get(spec_at)
    is_left_to_dag = spec and spec.step and not spec.after
    met: list[Span] = []
    mended: list[Span] = []
    broken: dict[DependencyFailed, list[Span]] = defaultdict(list)
    for start, end, status in judged:
        for first, last, job in submission.live.within(start, end):
            if not job.is_blocked or job.spec_at != spec_at:
                continue
            span = Span(submission.id, first, last)
            system = job.hold_of("system")
            if isinstance(status, DependencyFailed):
                if not system:
                    broken[status].append(span)
            elif system and system.actor == DEPENDENCY_ACTOR:
                mended.append(span)
            if status is _MET and not is_left_to_dag:
                met.append(span)

    actor, cause = DEPENDENCY_ACTOR, submission.cause
    for jobs in in_batches(met):
        yield Unblocked(jobs, not_before_us, actor=actor, reason="its dependencies are met", cause=cause)
    for jobs in in_batches(mended):
        yield Released(jobs, ("system",), actor=actor, reason="its dependencies can be met again", cause=cause)
    for why, held in broken.items():
        yield from (system_hold(jobs, why, actor, cause) for jobs in in_batches(held))


def _has_dependencies(submission: Submission) -> bool:
    return any(spec.after for spec in submission.specs.values())


def _clauses(after: tuple[Dependency, ...]) -> Iterator[tuple[Dependency, ...]]:
    """The dependencies in groups, of each of which one must be met. A listing takes only the first few."""
    yield from ((each,) for each in after if not each.is_alternative)
    if alternatives := tuple(each for each in after if each.is_alternative):
        yield alternatives


def _last_has_started(submission: Submission, first: int, last: int) -> bool:
    """Whether the last live job of the range has. Until then a look at them all would be in vain."""
    job = submission.live.last_within(first, last)
    return job is None or conditions.has_started(job)


def _may_concern_us(event: Event) -> bool:
    """Whether an event on blocked jobs may change their dependencies.

    Those that enter with no dependency are a DAG's, and are left to it.
    """
    return bool(event.spec.after) if isinstance(event, Submitted) else isinstance(event, (Edited, Released))
