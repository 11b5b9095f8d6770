"""Whether a dependency is met, by the recorded outcomes of jobs of any age."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import JobId, Span
from jobtrail.events.selector import Selector, span_of, unknown_jobs
from jobtrail.events.spec import Dependency, JobSpec, JobState
from jobtrail.projections.queue import Queue
from jobtrail.projections.ranges import RangeMap


class Status(NamedTuple):
    """Of a dependency that is not met."""

    is_broken: bool
    reason: str


def pinned(queue: Queue, owner: str, spec: JobSpec, own: int) -> JobSpec:
    """With `last` replaced by its number. `own` is the spec's submission or, for a resubmit, the one it replaces."""
    if len(spec.after) > limits.DEPENDENCIES:
        raise Invalid(f"a job has at most {limits.DEPENDENCIES:,} dependencies; a range like 12.0-49 counts as one")
    after = []
    for dependency in spec.after:
        if dependency.kind == "singleton":
            after.append(Dependency("singleton"))
            continue
        [jobs] = Selector((dependency.jobs,)).pinned(queue.latest.get(owner)).ids
        if not next(outcomes(queue, span := span_of(jobs)), None):
            raise unknown_jobs(span)
        if dependency.kind == "each" and not jobs.isdecimal():
            raise Invalid(f"a dependency index by index names a whole submission, like {span.submission}, not {jobs}")
        if span.submission >= own:  # which rules out cycles
            raise Refused("conflict", f"a job can wait only for earlier submissions, and {jobs} is none")
        after.append(Dependency(dependency.kind, jobs))
    return replace(spec, after=tuple(dict.fromkeys(after)))


def for_resubmit(queue: Queue, owner: str, spec: JobSpec, old: int, added: bool) -> JobSpec:
    """Jobs that waited for the old will wait for the new, which must therefore wait for none of them."""
    if added:
        while older := next(
            (n for n, heirs in queue.successors.items() if any(run[2] == old for run in heirs.runs)), 0
        ):
            old = older
        spec = pinned(queue, owner, spec, old)
    if (singleton := Dependency("singleton")) not in spec.after:
        return spec
    namesakes = (each for each in queue.submissions.values() if (each.owner, each.name) == (owner, spec.title))
    free = [
        Dependency("any", str(each.id)) for each in namesakes if not any(job.is_blocked for *_, job in each.live.runs)
    ]
    return replace(spec, after=(*(each for each in spec.after if each != singleton), *free[-limits.DEPENDENCIES :]))


def check_counterparts(queue: Queue, spec: JobSpec, spans: list[Span]) -> None:
    for dependency in spec.after:
        for span in spans if dependency.kind == "each" else ():
            for first, last, status in by_index(queue, dependency, span.first, span.last):
                if status is _NO_COUNTERPART:
                    raise unknown_jobs(Span(span_of(dependency.jobs).submission, first, last))


def outcomes(queue: Queue, span: Span) -> Iterator[tuple[Span, JobState | None]]:
    """Those that have not ended come first, as None. A job that was resubmitted gives way to its successor."""
    spans = [span]
    while spans:
        span = spans.pop()
        if submission := queue.submissions.get(span.submission):
            for first, last, _ in submission.live.within(span.first, span.last):
                yield Span(span.submission, first, last), None
        successors = queue.successors.get(span.submission)
        for ended, _, state in queue.ended(span):
            remaining = RangeMap([(ended.first, ended.last, state)])
            for first, last, successor in successors.within(ended.first, ended.last) if successors else ():
                remaining.put(first, last, None)
                spans.append(Span(successor, first, last))
            yield from ((Span(span.submission, first, last), state) for first, last, _ in remaining.runs)


def whole(queue: Queue, dependency: Dependency) -> Status | None:
    """For `ok`, `notok` and `any`. None if it is met."""
    waiting = unlucky = None
    for span, state in outcomes(queue, span_of(dependency.jobs)):
        if state is None:
            waiting = waiting or span
            if dependency.kind != "ok":
                break
        elif state != "completed":
            unlucky = span, state
            if dependency.kind == "ok":
                return _broken(*unlucky)
    if waiting:
        ending = "complete" if dependency.kind == "ok" else "end"
        return Status(False, f"waiting for {_named(dependency, waiting)} to {ending}")
    if dependency.kind == "notok" and not unlucky:
        return Status(True, f"it was to run only if {dependency.jobs} failed, which completed")
    return None


def by_index(queue: Queue, dependency: Dependency, first: int, last: int) -> list[tuple[int, int, Status]]:
    """For `each`: the runs of indices whose counterparts have not completed."""
    parent = span_of(dependency.jobs)
    unmet = RangeMap([(first, last, _NO_COUNTERPART)])
    for span, state in outcomes(queue, Span(parent.submission, first, last)):
        if state is None:
            waiting = Status(False, f"waiting for the job of its index in {_named(dependency, span)} to complete")
            unmet.put(span.first, span.last, waiting)
        else:
            unmet.put(span.first, span.last, None if state == "completed" else _broken(span, state))
    return unmet.runs


def _named(dependency: Dependency, awaited: Span) -> str:
    is_replaced = awaited.submission != span_of(dependency.jobs).submission
    return f"{dependency.jobs} (resubmitted as {awaited.submission})" if is_replaced else dependency.jobs


def _broken(span: Span, state: JobState) -> Status:
    job, ended = JobId(span.submission, span.first), "failed" if state == "failed" else "was removed"
    more = f" to {span.submission}.{span.last}" if span.size > 1 else ""
    return Status(True, f"it waits for {job}{more}, which {ended}; resubmit that, or `jobtrail edit --after ''`")


_NO_COUNTERPART = Status(True, "the submission that it waits for has no job of its index")
