"""Whether a dependency is met, by the recorded outcomes of jobs of any age.

A parent can have 100,000 runs of jobs, and a job 1,000 parents, so all of this pauses as it goes. An answer is then
one that was true while it was worked out, and whatever changes under it has the job reviewed again.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.blockers import AwaitsJobs
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, Span
from jobtrail.events.reasons import DependencyFailed
from jobtrail.events.selector import Selector, span_of, unknown_jobs
from jobtrail.events.spec import UNSUCCESSFUL_STATES, Dependency, JobSpec, JobState
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Queue
from jobtrail.ranges import RangeMap

_SINGLETON = Dependency("singleton")
_NO_COUNTERPART = DependencyFailed("missing")
_NO_SUCCESSORS: RangeMap[int] = RangeMap()


Unmet = AwaitsJobs | DependencyFailed
"""Why a dependency is not met: not yet, or never."""


def pinned(queue: Queue, owner: str, spec: JobSpec) -> Steps[JobSpec]:
    """The spec with its dependencies checked, and `last` replaced by its number."""
    if len(spec.after) > limits.DEPENDENCIES:
        raise Invalid(f"a job has at most {limits.DEPENDENCIES:,} dependencies; a range like 12.0-49 counts as one")
    after = []
    for dependency in spec.after:
        dependency.check()
        if dependency.kind == "singleton" or dependency.unnamed:
            after.append(replace(dependency, jobs=""))
            continue
        [jobs] = queue.pinned(Selector((dependency.jobs,)), owner).ids
        if not queue.has_had(span := span_of(jobs)):
            raise unknown_jobs(span)
        if dependency.kind == "each" and not jobs.isdecimal():
            raise Invalid(f"a dependency index by index names a whole submission, like {span.submission}, not {jobs}")
        after.append(replace(dependency, jobs=jobs))
        yield 2 * WORK_PER_RUN
    return replace(spec, after=tuple(dict.fromkeys(after)))


def added(after: tuple[Dependency, ...], more: tuple[Dependency, ...]) -> tuple[Dependency, ...]:
    """Both lists as one. Each dependency that is new takes the place of an unnamed one, while there are any."""
    named = [each for each in after if not each.unnamed]
    known = set(after)
    new = [each for each in dict.fromkeys(more) if each not in known]
    unnamed = sum(each.unnamed for each in after) - len(new)
    return (*named, *new, Dependency("any", unnamed=unnamed)) if unnamed > 0 else (*named, *new)


def would_leave_its_order(old: JobSpec, new: JobSpec) -> bool:
    """Whether a change gives dependencies to a job of a DAG, which would then no longer wait for its turn."""
    return bool(new.step and new.after and not old.after)


def without_singleton(queue: Queue, owner: str, spec: JobSpec) -> Steps[JobSpec]:
    """The spec of resubmitted jobs. Namesakes may wait for the old ones, so these wait only for those that are free."""
    if _SINGLETON not in spec.after:
        return spec
    free, title = [], spec.title
    for each in list(queue.submissions.values()):
        is_namesake = each.owner == owner and each.name == title
        if is_namesake and not any(job.is_blocked for *_, job in each.live.runs):
            free.append(Dependency("any", str(each.id)))
        yield len(each.live.runs) if is_namesake else 1
    return replace(spec, after=(*(each for each in spec.after if each != _SINGLETON), *free[-limits.DEPENDENCIES :]))


def check_counterparts(queue: Queue, spec: JobSpec, spans: list[Span]) -> Steps[None]:
    """Refuses jobs, which must be in order, that wait index by index for a submission that lacks their index."""
    if not (by_indices := [dependency for dependency in spec.after if dependency.kind == "each"]):
        return
    jobs = RangeMap([(span.first, span.last, True) for span in spans])
    for dependency in by_indices:
        for first, last, status in (yield from by_index(queue, dependency, spans[0].first, spans[-1].last)):
            if status is _NO_COUNTERPART:
                for start, end, _ in jobs.scan(first, last):
                    raise unknown_jobs(Span(span_of(dependency.jobs).submission, start, end))
            yield WORK_PER_RUN


def whole(queue: Queue, dependency: Dependency) -> Steps[Unmet | None]:
    """Judges a dependency of the kind `ok`, `notok` or `any`. None if it is met."""
    if dependency.unnamed:
        return AwaitsJobs(unnamed=dependency.unnamed)
    span = span_of(dependency.jobs)
    if dependency.at_start:
        return (yield from _started(queue, dependency, span))
    if dependency.jobs.isdecimal() and queue.dag(span.submission):
        return _of_dag(queue, dependency, span)
    waiting = unsuccessful = None
    for run, state in _outcomes(queue, span, every_live_run=False):
        if state is None:
            waiting = waiting or run
            if dependency.kind != "ok":
                break
        elif state in UNSUCCESSFUL_STATES:
            unsuccessful = run, state
            if dependency.kind == "ok":
                return _broken(*unsuccessful)
        yield WORK_PER_RUN
    if waiting:
        return _awaiting(dependency, waiting)
    if dependency.kind == "notok" and not unsuccessful:
        return DependencyFailed("completed", dependency.jobs)
    return None


def _of_dag(queue: Queue, dependency: Dependency, span: Span) -> Unmet | None:
    """A whole DAG goes by the outcome of its last submission, which can succeed though some of its jobs have not."""
    number = span.submission
    while number in queue.continued_by:
        number = queue.continued_by[number]
    if not (ended := queue.ended_dags.get(number)):
        return _awaiting(dependency, replace(span, submission=number))
    if dependency.kind == ("ok" if ended.exit_code else "notok"):
        return DependencyFailed("failed" if ended.exit_code else "completed", str(number))
    return None


def _started(queue: Queue, dependency: Dependency, span: Span) -> Steps[Unmet | None]:
    """What is unmet of a wait for these jobs to start.

    A job that was removed counts as started, as it never will be.
    """
    submission = queue.submissions.get(span.submission)
    for *_, job in submission.live.scan(span.first, span.last) if submission else ():
        if not has_started(job):
            return _awaiting(dependency, span)
        yield WORK_PER_RUN
    return None


def has_started(job: Job) -> bool:
    return job.started_us is not None or job.attempts > (1 if job.node else 0)


def delayed_until_us(queue: Queue, after: tuple[Dependency, ...], now_us: int) -> int:
    """When the delays of dependencies that are met will have passed. They count from now, unless all the jobs run."""
    moments = [0]
    for dependency in (each for each in after if each.delay_s):
        span = span_of(dependency.jobs)
        submission = queue.submissions.get(span.submission)
        runs = submission.live.within(span.first, span.last) if submission and not any(queue.ended(span)) else []
        since_us = max((job.started_us or now_us for *_, job in runs), default=now_us)
        moments.append(since_us + dependency.delay_s * SECOND_US)
    return max(moments)


def by_index(queue: Queue, dependency: Dependency, first: int, last: int) -> Steps[list[tuple[int, int, Unmet]]]:
    """For `each`: the runs of indices whose counterparts have not completed."""
    parent = span_of(dependency.jobs)
    unmet: RangeMap[Unmet] = RangeMap([(first, last, _NO_COUNTERPART)])
    for span, state in _outcomes(queue, Span(parent.submission, first, last), every_live_run=True):
        if state is None:
            unmet.put(span.first, span.last, _awaiting(dependency, span))
        elif state != "resubmitted":
            unmet.put(span.first, span.last, None if state == "completed" else _broken(span, state))
        yield 2 * WORK_PER_RUN
    return unmet.runs


def _outcomes(
    queue: Queue, span: Span, *, every_live_run: bool
) -> Iterator[tuple[Span, JobState | Literal["resubmitted"] | None]]:
    """How each run stands. Those that have not ended come first, as None. A resubmitted one's successor follows."""
    spans = [span]
    while spans:
        span = spans.pop()
        number = span.submission
        if submission := queue.submissions.get(number):
            for first, last, _ in submission.live.scan(span.first, span.last):
                yield Span(number, first, last), None
                if not every_live_run:
                    break
        for ended, _, state in queue.ended(span):
            index = ended.first
            for first, last, successor in queue.successors.get(number, _NO_SUCCESSORS).scan(ended.first, ended.last):
                if index < first:
                    yield Span(number, index, first - 1), state
                spans.append(Span(successor, first, last))
                yield Span(number, first, last), "resubmitted"
                index = last + 1
            if index <= ended.last:
                yield Span(number, index, ended.last), state


def _awaiting(dependency: Dependency, awaited: Span) -> AwaitsJobs:
    is_replaced = awaited.submission != span_of(dependency.jobs).submission
    return AwaitsJobs(
        dependency.kind, dependency.jobs, awaited.submission if is_replaced else None, dependency.at_start
    )


def _broken(span: Span, state: JobState) -> DependencyFailed:
    return DependencyFailed("failed" if state == "failed" else "removed", str(span))
