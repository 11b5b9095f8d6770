"""Submit.

It first judges its specs, which may take long and pauses as it goes. Only then does it take its numbers and its room
in the queue, with no further pause.
"""

from msgspec.structs import replace

from jobtrail.events import arrays, limits
from jobtrail.events.catalog import Event, Submitted
from jobtrail.events.commands import Outcome, Part, Submit
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import JobId, Span
from jobtrail.events.spec import JobSpec, Sweep
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.admission import admitted, check_room_in_queue
from jobtrail.services.core.commands.decision import DRY_RUN_SAMPLE, Decision, Tally, size
from jobtrail.services.core.commands.entering import TaskIds, entering, with_offset
from jobtrail.services.core.commands.per_index_limit import check_told_apart, reads_index
from jobtrail.services.core.dags import admission as dag_admission
from jobtrail.services.core.dependencies import conditions
from jobtrail.services.core.scheduler.matchmaker import Matchmaker


def submit(state: PoolState, matchmaker: Matchmaker, actor: str, command: Submit) -> Steps[Decision]:
    if repeat := _by_key(state, actor, command):
        return repeat
    tally, planned = Tally("submit"), state.queue.next_id
    spans, throttle = yield from arrays.jobs_in_steps(command, planned)
    check_room_in_queue(state, actor, total := size(spans))

    parts: list[tuple[JobSpec, list[Span], bool]] = []
    for part, jobs in (yield from _parts(command, spans)):
        spec = yield from admitted(state, actor, part.spec, tally)
        if spec.session and (total > 1 or jobs[0].first):
            raise Invalid("an interactive job is a single job, and cannot be part of an array")
        if spec.after:
            spec = yield from conditions.pinned(state.queue, actor, spec)
            yield from conditions.check_counterparts(state.queue, spec, jobs)
        if total > limits.JOBS_TOLD_APART and (yield from reads_index(matchmaker, actor, JobId(planned, 0), spec)):
            check_told_apart(total)
        parts.append((spec.with_notes(tally.notes) if spec.dialect and tally.notes else spec, jobs, part.hold))
        if command.parts:
            yield WORK_PER_RUN
    if command.dag or command.parts or command.spec.step:
        yield from dag_admission.check(command, [(spec, jobs) for spec, jobs, _ in parts])
    if command.dag and command.dag.continues:  # whatever waits for that submission will wait for this one
        for after in {spec.after for spec, *_ in parts if spec.after}:
            yield from tally.check_no_cycle(state.queue, [Span.whole(command.dag.continues)], after)

    if repeat := _by_key(state, actor, command):
        return repeat
    check_room_in_queue(state, actor, total)
    number = state.queue.next_id
    tally.changed.add_all([replace(span, submission=number) for span in spans[:DRY_RUN_SAMPLE]], total)
    events: list[Event] = [*dag_admission.leftovers(state.queue, actor, command.dag)] if command.dag else []
    is_array = total > 1 or command.spec.templated
    offset = TaskIds(state.queue).take(spans[0].first, spans[-1].last) if is_array else None
    for spec, jobs, hold in parts[:DRY_RUN_SAMPLE] if command.dry_run else parts:
        jobs = jobs[:1] if command.dry_run else jobs
        if number != planned:
            jobs = [replace(span, submission=number) for span in jobs]
        sweep = None if command.dry_run else command.sweep
        if sweep and command.parts:
            sweep = Sweep(sweep.columns, [row for span in jobs for row in sweep.rows[span.first : span.last + 1]])
        events += entering(
            Submitted((), actor, with_offset(spec, offset), sweep, throttle, command.key, dag=command.dag), jobs, hold
        )
    decision = tally.decision(events, [number])
    decision.outcome = replace(decision.outcome, environment=command.spec.environment)
    return decision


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


def _parts(command: Submit, spans: list[Span]) -> Steps[list[tuple[Part, list[Span]]]]:
    """Each spec of the command with its jobs, and with the command's environment and script."""
    own, parts = command.spec, []
    for part, jobs in (yield from arrays.parts_of(command, spans)):
        if part.spec is not own:
            environment = own.environment if part.has_environment else None
            parts.append((replace(part, spec=replace(part.spec, environment=environment, script=own.script)), jobs))
            yield WORK_PER_RUN
        else:
            parts.append((part, jobs))
    return parts
