"""Resubmit: new jobs take the place of ended ones, or a DAG goes on.

It first judges the specs, which may take long and pauses as it goes. Only then does it take its numbers and its room in
the queue, with no further pause.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import groupby

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobtrail.events import arrays, spec_changes
from jobtrail.events.catalog import Event, Submitted
from jobtrail.events.commands import Resubmit
from jobtrail.events.errors import Refused
from jobtrail.events.ids import JobId, merged
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import UNSUCCESSFUL_STATES, JobSpec
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.admission import admitted, check_room_in_queue
from jobtrail.services.core.commands.decision import DRY_RUN_SAMPLE, Decision, Skip, Tally, size
from jobtrail.services.core.commands.ended_jobs import Lookup, Originals, not_replaced
from jobtrail.services.core.commands.entering import TaskIds, entering, sweep_of, with_offset
from jobtrail.services.core.commands.per_index_limit import check_told_apart, reads_index
from jobtrail.services.core.commands.reopening import Reopening
from jobtrail.services.core.commands.selection import NOT_YOURS, OWNER_ONLY, may_change, owners_reached
from jobtrail.services.core.dependencies import conditions
from jobtrail.services.core.scheduler.matchmaker import Matchmaker


class _Alike(Struct):
    """Jobs of one submission that had one spec."""

    spec: JobSpec
    """The one that they get now."""
    runs: list[JobRun]
    reads_index: bool
    unsampled: int = 0
    """How many more jobs there are than in `runs`, of which a dry run keeps only the first few."""


def resubmit(
    state: PoolState, matchmaker: Matchmaker, actor: str, command: Resubmit, lookup: Lookup
) -> Steps[Decision]:
    if command.cause and not command.selector and not lookup.selected:
        raise Refused(
            "not_found",
            f"nothing at {command.cause} removed a job; give the `cause` that `jobtrail history --type removed` shows",
        )
    tally = Tally("resubmit")
    chosen: dict[int, dict[bytes, _Alike]] = defaultdict(dict)
    encodings: dict[int, bytes] = {}  # by the identity of a spec, which many runs share
    owners = frozenset(command.selector.users if command.cause else owners_reached(actor, command.selector))
    steps: Originals = []
    for whole, old in lookup.selected:
        yield WORK_PER_RUN
        if owners and whole.owner not in owners:
            continue
        if skip := _against_resubmit(actor, command, whole, old):
            tally.skip(whole.jobs, skip)
            if whole.state == "completed" and not (old.step or command.selector.states):
                tally.way_out = "to run completed jobs again, add --state completed"
            continue
        if old.step:
            steps.append((whole, old))
            continue
        for run in not_replaced(state, actor, whole, tally):
            variants = chosen[run.jobs.submission]
            encoded = encodings.get(id(old)) or encodings.setdefault(id(old), msgspec.json.encode(old))
            if encoded not in variants:
                reread = replace(old, script=lookup.script) if old.script and lookup.script else old
                variants[encoded] = yield from _judged(state, matchmaker, command, run, reread, tally)
            alike = variants[encoded]
            if run.sweep:
                yield from arrays.check_filling(alike.spec, run.sweep)
            if command.dry_run and len(alike.runs) >= DRY_RUN_SAMPLE:
                alike.unsampled += run.jobs.size
            else:
                alike.runs.append(replace(run, sweep=None) if command.dry_run else run)
            yield WORK_PER_RUN

    for alike in (each for variants in chosen.values() for each in variants.values() if each.spec.after):
        yield from tally.check_no_cycle(state.queue, [run.jobs for run in alike.runs], alike.spec.after)
    reopening = Reopening(state, matchmaker, actor, lookup, tally)
    yield from _add_dags(state, actor, command, steps, reopening, tally)

    events = reopening.events(command.hold)
    by_owner: Counter[str] = Counter()
    numbers: list[int] = []
    first_number, task_ids = state.queue.next_id, TaskIds(state.queue)
    for original, variants in chosen.items():
        lookup.check_current(state.queue, original)
        number, jobs = first_number + len(numbers), 0
        offset = _task_id_offset(task_ids, variants.values())
        for alike in variants.values():
            # Once more, as somebody else may have resubmitted them during a pause.
            if runs := [part for run in alike.runs for part in not_replaced(state, actor, run, tally)]:
                events += _entering_again(number, with_offset(alike.spec, offset), runs, command.hold, tally)
                tally.changed.add_all((), alike.unsampled)
                count = size(run.jobs for run in runs) + alike.unsampled
                jobs += count
                by_owner[runs[0].owner] += count
            if command.dry_run:  # which takes no numbers, and so may pause
                yield WORK_PER_RUN
        if any(alike.reads_index for alike in variants.values()):
            check_told_apart(jobs)
        if jobs:
            numbers.append(number)
    for owner, count in by_owner.items():
        check_room_in_queue(state, owner, count)
    return tally.decision(events, [*reopening.submissions, *numbers])


def _against_resubmit(actor: str, command: Resubmit, run: JobRun, spec: JobSpec) -> Skip | None:
    is_asked_for = run.state == "completed" and run.state in command.selector.states
    if not (run.state in UNSUCCESSFUL_STATES or is_asked_for):
        return Skip("conflict", "not_failed", (("state", run.state),))
    if spec.session:
        return Skip("conflict", "interactive")
    changes_what_runs = command.script is not None or command.change.is_for_owner_only
    return OWNER_ONLY if changes_what_runs and run.owner != actor else None


def _add_dags(
    state: PoolState, actor: str, command: Resubmit, steps: Originals, reopening: Reopening, tally: Tally
) -> Steps[None]:
    for _, of_one_dag in groupby(steps, lambda pair: pair[0].jobs.submission):
        selected = list(of_one_dag)
        first, _ = selected[0]
        if may_change(state, actor, first.owner):
            yield from reopening.add_dag(selected, command.change)
        else:
            for run, _ in selected:
                tally.skip(run.jobs, NOT_YOURS)


def _judged(
    state: PoolState, matchmaker: Matchmaker, command: Resubmit, run: JobRun, old: JobSpec, tally: Tally
) -> Steps[_Alike]:
    spec = yield from admitted(state, run.owner, spec_changes.changed(old, command.change), tally)
    if spec.after != old.after:
        spec = yield from conditions.pinned(state.queue, run.owner, spec)
    spec = yield from conditions.without_singleton(state.queue, run.owner, spec)
    tally.weigh(spec)
    return _Alike(spec, [], (yield from reads_index(matchmaker, run.owner, JobId(state.queue.next_id, 0), spec)))


def _task_id_offset(task_ids: TaskIds, variants: Collection[_Alike]) -> int | None:
    first, last = min(each.runs[0].jobs.first for each in variants), max(each.runs[-1].jobs.last for each in variants)
    is_array = last > 0 or any(each.spec.templated for each in variants)
    return task_ids.take(first, last) if is_array else None


def _entering_again(number: int, spec: JobSpec, runs: list[JobRun], hold: bool, tally: Tally) -> list[Event]:
    first = runs[0]
    spans = merged(replace(run.jobs, submission=number) for run in runs)
    tally.changed.add_all(spans, size(spans))
    model = Submitted((), first.owner, spec, sweep_of(runs), first.throttle, resubmits=first.jobs.submission)
    return entering(model, spans, hold)
