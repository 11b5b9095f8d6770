"""Submit and resubmit.

Each first judges its specs, which may take long and pauses as it goes. Only then does it take its numbers and its room
in the queue, with no further pause.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobtrail.events import arrays, limits
from jobtrail.events.catalog import Event, Held, Submitted
from jobtrail.events.commands import Outcome, Part, Resubmit, Submit
from jobtrail.events.commit import PART_BYTES
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import JobId, Span, merged
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import JobSpec, Sweep
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections.memory.state import PoolState
from jobtrail.ranges import RangeMap
from jobtrail.services.core.commands.admission import admitted, check_room_in_queue, check_told_apart, reads_index
from jobtrail.services.core.commands.decision import SPANS_PER_EVENT, Decision, Skip, Tally, in_chunks, size
from jobtrail.services.core.commands.selection import NOT_YOURS, may_change, owners_reached
from jobtrail.services.core.dependencies import conditions
from jobtrail.services.core.scheduler.needs import Matchmaker

Originals = list[tuple[JobRun, JobSpec]]
"""What a resubmit selects. Ended jobs have left the state, so the shell looks them up beforehand."""

_DRY_RUN_SAMPLE = 20


def submit(state: PoolState, matchmaker: Matchmaker, actor: str, command: Submit) -> Steps[Decision]:
    if repeat := _by_key(state, actor, command):
        return repeat
    tally, planned = Tally("submit"), state.queue.next_id
    spans, throttle = yield from arrays.jobs_in_steps(command, planned)
    check_room_in_queue(state, actor, total := size(spans))

    parts: list[tuple[JobSpec, list[Span], bool]] = []
    for part, jobs in _parts(command, spans):
        spec = yield from admitted(state, actor, part.spec, tally)
        if spec.session and (total > 1 or jobs[0].first):
            raise Invalid("an interactive job is a single job, and cannot be part of an array")
        if spec.after:
            spec = yield from conditions.pinned(state.queue, actor, spec, state.queue.next_id)
            yield from conditions.check_counterparts(state.queue, spec, jobs)
        if total > limits.JOBS_TOLD_APART and (yield from reads_index(matchmaker, actor, JobId(planned, 0), spec)):
            check_told_apart(total)
        parts.append((spec, jobs, part.hold))
        if command.parts:
            yield WORK_PER_RUN

    if repeat := _by_key(state, actor, command):
        return repeat
    check_room_in_queue(state, actor, total)
    number = state.queue.next_id
    tally.changed.add_all([replace(span, submission=number) for span in spans[:_DRY_RUN_SAMPLE]], total)
    events: list[Event] = []
    for spec, jobs, hold in parts[:_DRY_RUN_SAMPLE] if command.dry_run else parts:
        jobs = jobs[:1] if command.dry_run else jobs
        if number != planned:
            jobs = [replace(span, submission=number) for span in jobs]
        sweep = None if command.dry_run else command.sweep
        events += _entering(Submitted((), actor, spec, sweep, throttle, command.key), jobs, hold)
    return Decision(events, replace(tally.outcome([number]), environment=command.spec.environment))


def _by_key(state: PoolState, actor: str, command: Submit) -> Decision | None:
    """The decision on a submit whose key was used before."""
    if command.key is None:
        return None
    if not 1 <= len(command.key) <= limits.NAME_CHARS:
        raise Invalid(f"a key has between 1 and {limits.NAME_CHARS} characters")
    if not (earlier := state.queue.keys.get((actor, command.key))):
        return None
    note = f"this key was used by submission {earlier}, so nothing new was submitted"
    return Decision([], Outcome(submissions=(earlier,), notes=(note,)))


def _parts(command: Submit, spans: list[Span]) -> Iterator[tuple[Part, list[Span]]]:
    """Each spec of the command with its jobs. The command's own is the first part, and is judged like the rest."""
    own = command.spec
    if not command.parts:
        yield Part(own, hold=command.hold), spans
        return
    first = 0
    for part in (Part(own, command.count or 1, command.hold), *command.parts):
        spec = replace(part.spec, environment=own.environment, script=own.script)
        yield replace(part, spec=spec), [Span(spans[0].submission, first, first + part.count - 1)]
        first += part.count


class _Alike(Struct):
    """Jobs of one submission that had one spec."""

    spec: JobSpec
    """The one that they get now."""
    runs: list[JobRun]
    reads_index: bool
    unsampled: int = 0
    """How many more jobs there are than in `runs`, of which a dry run keeps only the first few."""


def resubmit(
    state: PoolState, matchmaker: Matchmaker, actor: str, command: Resubmit, originals: Originals
) -> Steps[Decision]:
    if command.cause and not command.selector and not originals:
        raise Refused(
            "not_found",
            f"nothing at {command.cause} removed a job; give the `cause` that `jobtrail history --type removed` shows",
        )
    tally = Tally("resubmit")
    chosen: dict[int, dict[bytes, _Alike]] = defaultdict(dict)
    encodings: dict[int, bytes] = {}  # by the identity of a spec, which many runs share
    owners = frozenset(command.selector.users if command.cause else owners_reached(actor, command.selector))
    for whole, old in originals:
        yield WORK_PER_RUN
        if owners and whole.owner not in owners:
            continue
        for run in _resubmittable(state, actor, whole, tally):
            if old.session:
                tally.skip(run.jobs, Skip("conflict", "interactive"))
                continue
            variants = chosen[run.jobs.submission]
            encoded = encodings.get(id(old)) or encodings.setdefault(id(old), msgspec.json.encode(old))
            if encoded not in variants:
                variants[encoded] = yield from _judged(state, matchmaker, command, run, old, tally)
            alike = variants[encoded]
            if run.sweep:
                yield from arrays.check_filling(alike.spec, run.sweep)
            if command.dry_run and len(alike.runs) >= _DRY_RUN_SAMPLE:
                alike.unsampled += run.jobs.size
            else:
                alike.runs.append(replace(run, sweep=None) if command.dry_run else run)
            yield WORK_PER_RUN

    events: list[Event] = []
    entering: Counter[str] = Counter()
    numbers: list[int] = []
    first_number = state.queue.next_id
    for variants in chosen.values():
        number, jobs = first_number + len(numbers), 0
        for alike in variants.values():
            # Once more, as somebody else may have resubmitted them during a pause.
            if runs := [part for run in alike.runs for part in _resubmittable(state, actor, run, tally)]:
                events += _entering_again(number, alike.spec, runs, command.hold, tally)
                tally.changed.add_all((), alike.unsampled)
                count = size(run.jobs for run in runs) + alike.unsampled
                jobs += count
                entering[runs[0].owner] += count
            if command.dry_run:  # which takes no numbers, and so may pause
                yield WORK_PER_RUN
        if any(alike.reads_index for alike in variants.values()):
            check_told_apart(jobs)
        if jobs:
            numbers.append(number)
    for owner, count in entering.items():
        check_room_in_queue(state, owner, count)
    return Decision(events, tally.outcome(numbers))


def _resubmittable(state: PoolState, actor: str, run: JobRun, tally: Tally) -> list[JobRun]:
    """The parts of the run that the actor may resubmit. The rest are tallied as skipped."""
    number, first, last = run.jobs.submission, run.jobs.first, run.jobs.last
    if run.state not in ("failed", "removed"):
        tally.skip(run.jobs, Skip("conflict", "not_failed", (("state", run.state),)))
        return []
    if not may_change(state, actor, run.owner):
        tally.skip(run.jobs, NOT_YOURS)
        return []
    if number not in state.queue.successors:
        return [run]
    remaining = RangeMap([(first, last, True)])
    for start, end, successor in state.queue.successors[number].within(first, last):
        tally.skip(Span(number, start, end), Skip("already", "already_resubmitted", (("submission", successor),)))
        remaining.put(start, end, None)
    return [run.part(Span(number, start, end)) for start, end, _ in remaining.runs]


def _judged(
    state: PoolState, matchmaker: Matchmaker, command: Resubmit, run: JobRun, old: JobSpec, tally: Tally
) -> Steps[_Alike]:
    spec = yield from admitted(state, run.owner, command.change.applied_to(old), tally)
    is_added = spec.after != old.after
    spec = yield from conditions.for_resubmit(state.queue, run.owner, spec, run.jobs.submission, is_added)
    tally.weigh(spec)
    return _Alike(spec, [], (yield from reads_index(matchmaker, run.owner, JobId(state.queue.next_id, 0), spec)))


def _entering_again(number: int, spec: JobSpec, runs: list[JobRun], hold: bool, tally: Tally) -> list[Event]:
    first = runs[0]
    sweep = first.sweep and Sweep(first.sweep.columns, [row for run in runs if run.sweep for row in run.sweep.rows])
    spans = merged(replace(run.jobs, submission=number) for run in runs)
    tally.changed.add_all(spans, size(spans))
    model = Submitted((), first.owner, spec, sweep, first.throttle, resubmits=first.jobs.submission)
    return _entering(model, spans, hold)


def _entering(model: Submitted, spans: list[Span], hold: bool) -> list[Event]:
    """The events by which these jobs enter the queue, each small enough for one message."""
    events: list[Event]
    if model.sweep:
        events = [replace(model, jobs=jobs, sweep=sweep) for jobs, sweep in _sweep_parts(spans, model.sweep)]
    else:
        events = [replace(model, jobs=jobs) for jobs in in_chunks(spans)]
    return events + [Held(jobs, "user") for jobs in in_chunks(spans)] if hold else events


def _sweep_parts(spans: list[Span], sweep: Sweep) -> Iterator[tuple[tuple[Span, ...], Sweep]]:
    rows = iter(sweep.rows)
    jobs: list[Span] = []
    part: list[tuple[str, ...]] = []
    room = PART_BYTES
    for span in spans:
        first = span.first
        for index, row in zip(range(first, span.last + 1), rows, strict=False):
            part.append(row)
            room -= len(msgspec.json.encode(row))
            if room <= 0 or len(jobs) == SPANS_PER_EVENT:
                yield (*jobs, Span(span.submission, first, index)), Sweep(sweep.columns, part)
                jobs, part, room, first = [], [], PART_BYTES, index + 1
        if first <= span.last:
            jobs.append(Span(span.submission, first, span.last))
    if jobs:
        yield tuple(jobs), Sweep(sweep.columns, part)
