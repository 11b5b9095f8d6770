"""Edit: a new spec for waiting jobs or, from an admin, a new time limit for running ones."""

from collections import defaultdict

from jobtrail.events import arrays
from jobtrail.events.catalog import Edited, Event
from jobtrail.events.commands import Edit
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import Position, Span
from jobtrail.events.spec import JobSpec, Sweep
from jobtrail.events.steps import Steps
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.admission import admitted
from jobtrail.services.core.commands.decision import Decision, Skip, Tally, in_chunks
from jobtrail.services.core.commands.per_index_limit import PerIndexLimit
from jobtrail.services.core.commands.selection import Selection
from jobtrail.services.core.dependencies import conditions
from jobtrail.services.core.scheduler.needs import Matchmaker

_Variant = tuple[Position, bool]
"""Where jobs got their spec, and whether they wait. Those that agree in both get the same new spec."""


def edit(state: PoolState, matchmaker: Matchmaker, actor: str, command: Edit, now_us: int) -> Steps[Decision]:
    if not (fields := tuple(command.change.fields)):
        raise Invalid("the edit changes nothing; give an option, such as --priority, --cpus or --time")
    if "spread" in fields:
        fields = tuple(dict.fromkeys((*fields, "tasks", "resources")))
    tally = Tally("edit")
    specs: dict[_Variant, JobSpec | None] = {}  # None where the edit makes no difference
    told_apart = PerIndexLimit(matchmaker)

    def prepare(submission: Submission, job: Job) -> Steps[None]:
        if (variant := _variant(job)) not in specs and (old := submission.specs.get(job.spec_at)):
            new = yield from _edited(state, submission, job, old, command.change.applied_to(old), tally)
            specs[variant] = None if new == old else new
            if not job.node and new != old:
                yield from told_apart.note(submission, job.spec_at, new)

    def objection(submission: Submission, job: Job) -> Skip | None:
        if _variant(job) not in specs:  # its spec is gone, so it has changed and will be looked at again
            return None
        if specs[_variant(job)] is None:
            return Skip("already", "already_so")
        if job.state == "stopping":
            return Skip("conflict", "stopping")
        if job.state == "running" and fields != ("time_limit_s",):
            return Skip("conflict", "running")
        if job.state == "running" and not state.is_admin(actor):
            return Skip("forbidden", "admin_only")
        if not job.node:
            told_apart.check_early(submission, job.spec_at)
        return None

    edited: dict[_Variant, list[Span]] = defaultdict(list)
    for span, _, job in (yield from Selection(state, actor, command, tally, objection, prepare).runs(now_us)):
        edited[_variant(job)].append(span)
    told_apart.check({spec_at: spans for (spec_at, waits), spans in edited.items() if waits})
    events: list[Event] = [
        Edited(jobs, spec, fields)
        for variant, spans in edited.items()
        if (spec := specs.get(variant))
        for jobs in in_chunks(spans)
    ]
    return Decision(events, tally.outcome())


def _variant(job: Job) -> _Variant:
    return job.spec_at, job.node is None


def _edited(
    state: PoolState, submission: Submission, job: Job, old: JobSpec, new: JobSpec, tally: Tally
) -> Steps[JobSpec]:
    if job.node:  # only an admin gets further, and may go past the longest time
        new.check()
    else:
        new = yield from admitted(state, submission.owner, new, tally, before=old)
    if new.after != old.after:
        new = yield from conditions.pinned(state.queue, submission.owner, new, submission.id)
    if submission.rows and (new.output, new.error) != (old.output, old.error):
        yield from arrays.check_filling(new, Sweep(submission.columns, list(submission.rows.values())))
    tally.weigh(new)
    return new
