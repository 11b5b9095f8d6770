"""Edit: a new spec for waiting jobs or a new throttle. Running jobs take new labels and, from an admin, a new limit."""

from collections import defaultdict
from operator import attrgetter

from msgspec import UNSET
from msgspec.structs import replace

from jobtrail.events import arrays, spec_changes
from jobtrail.events.catalog import Edited, Event, ThrottleSet
from jobtrail.events.commands import Edit
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import Position, Span, merged
from jobtrail.events.spec import JobSpec, Sweep
from jobtrail.events.steps import Steps
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.admission import admitted
from jobtrail.services.core.commands.decision import Decision, Skip, Tally, in_batches
from jobtrail.services.core.commands.per_index_limit import PerIndexLimit
from jobtrail.services.core.commands.selection import OWNER_ONLY, Selection
from jobtrail.services.core.dependencies import conditions
from jobtrail.services.core.scheduler.matchmaker import Matchmaker

_LABELS = frozenset({"name", "attributes", "notes", "notify", "notify_to", "requeue"})
"""The fields that have no bearing on what a live attempt holds or does."""

_with_placeholders = attrgetter("output", "error", "argv", "cwd", "input")

_Variant = tuple[Position, bool]
"""Where jobs got their spec, and whether they wait. Those that agree in both get the same new spec."""


def edit(state: PoolState, matchmaker: Matchmaker, actor: str, command: Edit, now_us: int) -> Steps[Decision]:
    throttle, tally = command.throttle, Tally("edit")
    if throttle is UNSET:
        if not command.change.fields:
            raise Invalid("the edit changes nothing; give an option, such as --priority, --cpus or --time")
        return tally.decision((yield from _new_specs(state, matchmaker, actor, command, tally, now_us)))

    arrays.check_throttle(throttle)

    def objection(submission: Submission, _: Job) -> Skip | None:
        return Skip("already", "already_so") if submission.throttle == throttle else None

    runs = yield from Selection(state, actor, command, tally, objection).runs(now_us)
    events: list[Event] = []
    if command.change.fields:
        for_throttle, tally = tally, Tally("edit")
        events = yield from _new_specs(state, matchmaker, actor, command, tally, now_us)
        tally.changed = max(tally.changed, for_throttle.changed, key=attrgetter("count"))
    for submission in {run.submission.id: run.submission for run in runs}.values():
        spans = (Span(submission.id, first, last) for first, last, _ in submission.live.runs)
        events += (ThrottleSet(jobs, throttle) for jobs in in_batches(spans))
    return tally.decision(events)


def _new_specs(
    state: PoolState, matchmaker: Matchmaker, actor: str, command: Edit, tally: Tally, now_us: int
) -> Steps[list[Event]]:
    fields = tuple(command.change.fields)
    if "spread" in fields:
        fields = tuple(dict.fromkeys((*fields, "tasks", "resources")))
    named: defaultdict[int, list[Span]] = defaultdict(list)
    for span in merged(state.queue.pinned(command.selector, actor).spans()) if "after" in fields else ():
        named[span.submission].append(span)
    specs: dict[_Variant, JobSpec | None] = {}  # None where the edit makes no difference
    in_dags: set[_Variant] = set()
    regrouped: set[_Variant] = set()  # which an attribute can do
    suits_running = {*fields} <= _LABELS | {"time_limit_s"}
    told_apart = PerIndexLimit(matchmaker)

    is_for_owner_only = command.change.is_for_owner_only

    def prepare(submission: Submission, job: Job) -> Steps[None]:
        if is_for_owner_only and submission.owner != actor:
            return
        if (variant := _variant(job)) not in specs and (old := submission.specs.get(job.spec_at)):
            new = yield from _edited(state, submission, job, old, _changed(old, command), tally)
            specs[variant] = None if new == old else new
            if conditions.would_leave_its_order(old, new):
                in_dags.add(variant)
                return
            if new.group != old.group:
                regrouped.add(variant)
            if not job.node and new.after and "after" in fields:
                waiting = named.get(submission.id) or [Span.whole(submission.id)]
                yield from tally.check_no_cycle(state.queue, waiting, new.after)
            if not job.node and new != old:
                yield from told_apart.note(submission, job.spec_at, new)

    def objection(submission: Submission, job: Job) -> Skip | None:
        if is_for_owner_only and submission.owner != actor:
            return OWNER_ONLY
        if _variant(job) not in specs:  # its spec is gone, so it has changed and will be looked at again
            return None
        if specs[_variant(job)] is None:
            return Skip("already", "already_so")
        if _variant(job) in in_dags:
            return Skip("conflict", "dag_order")
        if job.state == "stopping":
            return Skip("conflict", "stopping")
        if job.state == "running" and (not suits_running or _variant(job) in regrouped):
            return Skip("conflict", "running")
        if job.state == "running" and "time_limit_s" in fields and not state.is_admin(actor):
            return Skip("forbidden", "admin_only")
        if not job.node:
            told_apart.check_early(submission, job.spec_at)
        return None

    edited: dict[_Variant, list[Span]] = defaultdict(list)
    for span, _, job in (yield from Selection(state, actor, command, tally, objection, prepare).runs(now_us)):
        edited[_variant(job)].append(span)
    told_apart.check({spec_at: spans for (spec_at, waits), spans in edited.items() if waits})
    return [
        Edited(jobs, spec, fields)
        for variant, spans in edited.items()
        if (spec := specs.get(variant))
        for jobs in in_batches(spans)
    ]


def _variant(job: Job) -> _Variant:
    return job.spec_at, job.node is None


def _changed(old: JobSpec, command: Edit) -> JobSpec:
    new = spec_changes.changed(old, command.change)
    return replace(new, after=conditions.added(old.after, new.after)) if command.adds_dependencies else new


def _edited(
    state: PoolState, submission: Submission, job: Job, old: JobSpec, new: JobSpec, tally: Tally
) -> Steps[JobSpec]:
    if job.node:  # only the labels are judged, as an admin may go past the longest time
        new.check()
        labelled = replace(old, **{field: getattr(new, field) for field in _LABELS})
        labelled = yield from admitted(state, submission.owner, labelled, tally, before=old)
        if labelled.group != old.group:
            new = replace(new, group=labelled.group)
    else:
        new = yield from admitted(state, submission.owner, new, tally, before=old)
    if new.after != old.after:
        new = yield from conditions.pinned(state.queue, submission.owner, new)
    if submission.rows and _with_placeholders(new) != _with_placeholders(old):
        yield from arrays.check_filling(new, Sweep(submission.columns, list(submission.rows.values())))
    if new.dialect and tally.notes and new != old:  # a shim prints them only on a terminal
        new = new.with_notes(tally.notes)
    tally.weigh(new)
    return new
