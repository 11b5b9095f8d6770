"""The jobs that have not ended, and of those that have, just how."""

from collections.abc import Iterator
from itertools import chain

from msgspec import Struct, field

from jobtrail.events import limits
from jobtrail.events.catalog import (
    AttemptEnded,
    DagEnded,
    Edited,
    Failed,
    JobEvent,
    Matched,
    Released,
    Reopened,
    Submitted,
    ThrottleSet,
)
from jobtrail.events.dags import Dag
from jobtrail.events.ids import SECOND_US, AttemptId, JobId, Position, Span
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES, JobSpec, JobState
from jobtrail.projections import lifecycle
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.dags import EndedDag, LiveDag
from jobtrail.projections.memory.health import SMALL_SUBMISSION, FailureStats
from jobtrail.projections.memory.spec_differences import sharing_parts
from jobtrail.ranges import RangeMap

BLOB_RETENTION_US = 30 * 86_400 * SECOND_US

_SPARE_SPECS = 8


class Submission(Struct, array_like=True, gc=False):
    """The jobs of one submit, for as long as one of them, or their DAG, has not ended."""

    id: int
    owner: str
    cause: Position | None
    throttle: int | None
    submitted_us: int
    name: str
    specs: dict[Position, JobSpec] = field(default_factory=dict)
    """The specs of its jobs, by the position of the submit or the edit that gave each."""
    live: RangeMap[Job] = field(default_factory=RangeMap)
    ended: RangeMap[JobState] = field(default_factory=RangeMap)
    running: int = 0
    failed: int = 0
    """How many of its jobs have failed since a person last released any."""
    size: int = 0
    failure_stats: FailureStats | None = None
    columns: tuple[str, ...] = ()
    rows: dict[int, tuple[str, ...]] | None = None
    blobs: tuple[str, ...] = ()
    """Its environment and its script."""
    dag: LiveDag | None = None

    @property
    def throttled(self) -> bool:
        return self.throttle is not None and self.running >= self.throttle

    def drop_unused_specs(self) -> None:
        """Drops the specs that no job has any more.

        It waits until they are the majority, so that edit after edit takes neither more memory nor a walk over the jobs
        each.
        """
        ended = self.dag.ended.runs if self.dag else []
        if len(self.specs) > 2 * (len(self.live.runs) + len(ended)) + _SPARE_SPECS:
            self.specs = {job.spec_at: self.specs[job.spec_at] for _, _, job in chain(self.live.runs, ended)}

    def share_texts_with(self, other: "Submission") -> None:
        """Keeps one copy of those that are equal."""
        if self.owner == other.owner:
            self.owner = other.owner
        if self.name == other.name:
            self.name = other.name
        if self.blobs == other.blobs:
            self.blobs = other.blobs

    def parameters(self, index: int) -> dict[str, str]:
        return dict(zip(self.columns, self.rows[index], strict=True)) if self.rows else {}

    def filled_spec(self, index: int, job: Job) -> JobSpec:
        """The spec as that job sees it."""
        return self.specs[job.spec_at].filled(
            JobId(self.id, index), self.parameters(index) | dict(job.values), job.node
        )


class Outcomes(Struct, frozen=True, array_like=True, gc=False):
    """What stays of a submission whose jobs have all ended. Neighbours that ended alike share one."""

    owner: str
    ended: RangeMap[JobState]


class Change(Struct, frozen=True, gc=False):
    """What an event did to a run of jobs, for the indexes that are derived from the queue."""

    submission: Submission
    first: int
    last: int
    old: Job | None
    new: Job


class Queue(Struct):
    """Every submission: the live ones in full, and of the rest their outcomes."""

    submissions: dict[int, Submission] = field(default_factory=dict)
    outcomes: RangeMap[Outcomes] = field(default_factory=RangeMap)
    next_id: int = 1
    latest: dict[str, int] = field(default_factory=dict)
    """Each owner's latest submission."""
    keys: dict[tuple[str, str], int] = field(default_factory=dict)
    """The submission that each `--key` names, by owner and key."""
    successors: dict[int, RangeMap[int]] = field(default_factory=dict)
    """For resubmitted jobs, the submission that replaces them."""
    predecessors: dict[int, int] = field(default_factory=dict)
    """For each submission that a resubmit made, the one whose jobs it replaces."""
    used_blobs: dict[str, int] = field(default_factory=dict)
    """For each blob, how many submissions that have not ended use it."""
    released_blobs: dict[str, int] = field(default_factory=dict)
    """For each blob, when it was last needed, oldest first. A resubmit can still use them."""
    mixed_failure_stats: dict[str, FailureStats] = field(default_factory=dict)
    """For each owner, the failures of all their small submissions together."""
    latest_dags: dict[tuple[str, str], int] = field(default_factory=dict)
    """The latest submission of each DAG, by its owner and its path."""
    ended_dags: dict[int, EndedDag] = field(default_factory=dict)
    continued_by: dict[int, int] = field(default_factory=dict)
    """For a DAG that did not succeed, the submission that runs what was left of it."""
    task_ids: RangeMap[tuple[int, int]] = field(default_factory=RangeMap)
    """For each that was given out, the submission and its offset."""
    next_task_id: int = limits.TASK_IDS.start
    reopenings: int = 0
    last_reopening: dict[int, int] = field(default_factory=dict)
    """How often jobs have been reopened, and for each submission that count after its last time."""
    rewirings: int = 0
    """How many events may have closed a cycle of dependencies."""
    staged: dict[int, None] = field(default_factory=dict)
    """The live submissions that have inputs in the file store."""

    def failure_stats(self, submission: Submission) -> FailureStats | None:
        """The statistics that the submission's jobs count towards: its own or, if it is small, its owner's."""
        if submission.size >= SMALL_SUBMISSION:
            return submission.failure_stats
        return self.mixed_failure_stats.get(submission.owner)

    def all_failure_stats(self, owner: str | None) -> Iterator[FailureStats]:
        for name, failure_stats in self.mixed_failure_stats.items():
            if owner in (None, name):
                yield failure_stats
        for submission in self.submissions.values():
            if submission.failure_stats and owner in (None, submission.owner):
                yield submission.failure_stats

    def job(self, job: JobId | AttemptId) -> tuple[Submission, Job] | None:
        """A live job, with its submission. None if it has ended, or never was."""
        submission = self.submissions.get(job.submission)
        record = submission.live.get(job.index) if submission else None
        return (submission, record) if submission and record else None

    def live_job(self, job: JobId | AttemptId) -> tuple[Submission, Job]:
        """As `job`, for one that is known to be live."""
        submission = self.submissions[job.submission]
        record = submission.live.get(job.index)
        assert record
        return submission, record

    def ended(self, span: Span) -> Iterator[tuple[Span, str, JobState]]:
        """The runs of ended jobs in the span, with their owner and final state."""
        if known := self.submissions.get(span.submission) or self.outcomes.get(span.submission):
            for first, last, state in known.ended.scan(span.first, span.last):
                yield Span(span.submission, first, last), known.owner, state

    def has_had(self, span: Span) -> bool:
        """Whether any job of the span was ever submitted."""
        live = self.submissions.get(span.submission)
        known = live or self.outcomes.get(span.submission)
        first, last = span.first, span.last
        return bool((live and live.live.overlaps(first, last)) or (known and known.ended.overlaps(first, last)))

    def pinned(self, selector: Selector, actor: str) -> Selector:
        return selector.pinned(self.latest.get(actor), self._job_of_task)

    def _job_of_task(self, task_id: int) -> JobId | None:
        number, offset = self.task_ids.get(task_id) or (0, 0)
        return JobId(number, task_id - offset) if number else None

    def dag(self, number: int) -> Dag | None:
        live = self.submissions.get(number)
        known = live.dag if live else self.ended_dags.get(number)
        return known.dag if known else None

    def needs_blob(self, name: str, now_us: int) -> bool:
        """Whether a job that has not ended has it, or one that may yet be resubmitted."""
        released_us = self.released_blobs.get(name)
        return name in self.used_blobs or (released_us is not None and now_us - released_us < BLOB_RETENTION_US)

    def needed_blobs(self, now_us: int) -> set[str]:
        return {name for name in chain(self.used_blobs, self.released_blobs) if self.needs_blob(name, now_us)}

    def apply(self, event: JobEvent, at: Position, time_us: int) -> list[Change]:
        if isinstance(event, Submitted):
            return self._add(event, at, time_us)
        if isinstance(event, (ThrottleSet, DagEnded)):
            self._apply_to_submission(event, time_us)
            return []
        if isinstance(event, Edited) and (edited := self.submissions.get(event.jobs[0].submission)):
            edited.drop_unused_specs()
            self.rewirings += "after" in event.fields
        changes = []
        for span in lifecycle.spans_of(event):
            if not (submission := self.submissions.get(span.submission)):
                continue
            for first, last, old in submission.live.within(span.first, span.last):
                new = lifecycle.advance(old, event, at, time_us)
                changes.append(Change(submission, first, last, old, new))
                if new.state in FINAL_STATES:
                    submission.live.put(first, last, None)
                    submission.ended.put(first, last, new.state)
                    if submission.dag:
                        submission.dag.note_end(first, last, new)
                else:
                    submission.live.put(first, last, new)
                if isinstance(event, Matched):
                    submission.running += 1
                elif isinstance(event, AttemptEnded):
                    submission.running -= 1
            if isinstance(event, Failed):
                submission.failed += 1
            elif isinstance(event, Released) and event.new_budget:
                submission.failed = 0
            elif isinstance(event, Edited):
                submission.specs[at] = event.spec
            if not (submission.live or submission.dag):
                self._retire(submission, time_us)
        return changes

    def shift(self, step_us: int) -> None:
        """Follows a step of the pool's clock."""
        for submission in self.submissions.values():
            submission.submitted_us += step_us
            live = submission.live
            live.runs = [(first, last, lifecycle.shifted(job, step_us)) for first, last, job in live.runs]
        for failure_stats in self.all_failure_stats(None):
            for failure in chain.from_iterable(failure_stats.streaks.values()):
                failure.time_us += step_us
        self.released_blobs = {name: time_us + step_us for name, time_us in self.released_blobs.items()}

    def _apply_to_submission(self, event: ThrottleSet | DagEnded, time_us: int) -> None:
        submission = self.submissions[event.jobs[0].submission]
        if isinstance(event, ThrottleSet):
            submission.throttle = event.throttle
        elif submission.dag:
            self.ended_dags[submission.id] = EndedDag(submission.dag.dag, event.exit_code)
            self._retire(submission, time_us)

    def _add(self, event: Submitted, at: Position, time_us: int) -> list[Change]:
        number, owner, spec = event.jobs[0].submission, event.owner, event.spec
        if latest := self.submissions.get(self.latest.get(owner, 0)):
            spec = sharing_parts(spec, next(reversed(latest.specs.values())))
        if not (submission := self.submissions.get(number)):
            submission = self._open(event, spec, time_us)
            if latest:
                submission.share_texts_with(latest)
        elif not {*spec.blobs} <= {*submission.blobs}:
            self._use_blobs(submission, [name for name in spec.blobs if name not in submission.blobs])
        submission.specs[at] = spec
        if spec.transfer and spec.transfer.stored:
            self.staged[number] = None
        if event.key is not None:
            self.keys[event.owner, event.key] = number
        if event.sweep:
            indices = chain.from_iterable(range(span.first, span.last + 1) for span in event.jobs)
            submission.columns, submission.rows = event.sweep.columns, submission.rows or {}
            submission.rows.update(zip(indices, event.sweep.rows, strict=True))

        job = lifecycle.entered(event, at, time_us)
        for span in event.jobs:
            submission.live.put(span.first, span.last, job)
            if submission.dag:
                submission.dag.terms.put(span.first, span.last, spec.step)
            if event.resubmits is not None:
                self.successors.setdefault(event.resubmits, RangeMap()).put(span.first, span.last, number)
                self.rewirings += 1
        if isinstance(event, Reopened):
            self._forget_ends(submission, event)
        else:
            submission.size += sum(span.size for span in event.jobs)
            if ids := event.task_ids:
                self.task_ids.put(ids[0], ids[-1], (number, ids[0] - event.jobs[0].first))
                is_later = len(submission.specs) == 1 or ids.stop > self.next_task_id
                self.next_task_id = ids.stop if is_later else self.next_task_id
        return [Change(submission, span.first, span.last, None, job) for span in event.jobs]

    def _open(self, event: Submitted, spec: JobSpec, time_us: int) -> Submission:
        """A submission with no live jobs yet: a new one, or one that had ended."""
        number, owner = event.jobs[0].submission, event.owner
        submission = self.submissions[number] = Submission(
            number, owner, event.cause, event.throttle, time_us, event.title
        )
        self._use_blobs(submission, spec.blobs)
        if event.dag:
            submission.dag, self.latest_dags[owner, event.dag.path] = LiveDag(event.dag), number
        if isinstance(event, Reopened):
            outcomes = self.outcomes.get(number)
            assert outcomes
            submission.ended, submission.submitted_us = RangeMap(list(outcomes.ended.runs)), event.submitted_us
            submission.size = sum(last - first + 1 for first, last, _ in outcomes.ended.runs)
            self.outcomes.put(number, number, None)
            self.ended_dags.pop(number, None)
            return submission
        self.next_id = max(self.next_id, number + 1)
        self.latest[owner] = number
        if event.resubmits is not None:
            self.predecessors[number] = event.resubmits
        if event.dag and event.dag.continues:
            self.continued_by[event.dag.continues] = number
            self.rewirings += 1
        return submission

    def _use_blobs(self, submission: Submission, names: list[str]) -> None:
        submission.blobs += tuple(names)
        for name in names:
            self.used_blobs[name] = self.used_blobs.get(name, 0) + 1

    def _forget_ends(self, submission: Submission, event: Reopened) -> None:
        self.reopenings = self.last_reopening[submission.id] = self.reopenings + 1
        self.rewirings += not event.step_retry
        for span in event.jobs:
            submission.ended.put(span.first, span.last, None)
            if submission.dag and submission.rows:
                submission.dag.ended.put(span.first, span.last, None)
                steps = (submission.rows[index][0] for index in range(span.first, span.last + 1))
                submission.dag.retries.update(dict.fromkeys(steps, event.step_retry))

    def _retire(self, submission: Submission, time_us: int) -> None:
        del self.submissions[submission.id]
        self.staged.pop(submission.id, None)
        self.outcomes.put(submission.id, submission.id, Outcomes(submission.owner, submission.ended))
        released = self.released_blobs
        for name in submission.blobs:
            if users := self.used_blobs.pop(name) - 1:
                self.used_blobs[name] = users
            released.pop(name, None)
            released[name] = time_us
        while released:
            oldest = next(iter(released))
            if time_us - released[oldest] < BLOB_RETENTION_US:
                break
            del released[oldest]
