"""One job's story, in plain words."""

import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.events import sentences
from jobtrail.events.blockers import OnHold
from jobtrail.events.dags import STEP_NAME
from jobtrail.events.errors import Refused
from jobtrail.events.ids import JobId, Position, Span, is_system_actor, system_actor
from jobtrail.events.internal_queries import Blockers
from jobtrail.events.phases import PHASES
from jobtrail.events.queries import (
    CommandRecord,
    Explanation,
    HistoryEntry,
    HistoryQuery,
    JobRun,
    JobsPage,
    JobsQuery,
    SubmissionSummary,
    SummaryPage,
    SummaryQuery,
)
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES, JOB_STATES, JobSpec, Rules
from jobtrail.events.wording import done_by, format_time, with_detail
from jobtrail.projections.pages import PageRoom
from jobtrail.projections.sqlite import history
from jobtrail.projections.sqlite.database import Database
from jobtrail.services.projector import dag_story

_UNFINISHED = tuple(state for state in JOB_STATES if state != "completed")
_ONE_JOB = re.compile(r"[0-9]+\.[0-9]+")
_ENDINGS = ("completed", "failed", "requeued", "stopped")
_ATTEMPTS_SHOWN = 10
_ANY_SYSTEM_ACTOR, _POOLS_ACTOR = system_actor(""), system_actor("pool.")
_FIELD_OF_ACTOR = {"time-limit": "time_limit_s", "max-fails": "max_fails", "dependency": "after"}
"""For a system actor that is no expression, the field of the spec that made it act."""
_ACTING_FIELDS = frozenset({"rules", *_FIELD_OF_ACTOR.values()})
_SET_BY = {
    "submitted": "that rule was set with the job",
    "reopened": "that rule was set when the job was queued again",
    "edited": "that rule was set in an edit of the job",
    "policy_applied": "the pool's rules were set",
}


class _Firing(NamedTuple):
    """What lies behind an event that the pool caused by itself."""

    installation: HistoryEntry | None
    """The event that set the rule or the limit."""
    jobs: Span | None
    """All for which an expression was true at once. The reason has the values of the first."""


class _Story:
    """What an explanation needs of a job's events, of which there may be any number."""

    def __init__(self, submitted: HistoryEntry) -> None:
        self.submitted = submitted
        self.latest: dict[str, HistoryEntry] = {}
        """By type."""
        self.holds: dict[str, HistoryEntry] = {}
        """The latest of each kind."""
        self.endings: deque[HistoryEntry] = deque(maxlen=_ATTEMPTS_SHOWN)
        self.attempts_ended = 0
        self.spec_at = submitted.position
        self.specs: list[tuple[Position, frozenset[str]]] = []
        """Each event that may have set one of the job's rules, with the fields of rules that it gave."""

    def add(self, entry: HistoryEntry) -> None:
        if entry.type == "reopened":  # how it had ended no longer tells how it stands
            self.latest.clear()
        self.latest[entry.type] = entry
        if entry.type in ("edited", "reopened"):
            self.spec_at = entry.position
        if entry.type == "held":
            self.holds[entry.details["kind"]] = entry
        elif entry.type in _ENDINGS:
            self.endings.append(entry)
            self.attempts_ended += 1
        elif entry.type in ("submitted", "reopened"):
            self.specs.append((entry.position, _ACTING_FIELDS))
        elif entry.type == "edited" and (fields := _ACTING_FIELDS.intersection(entry.details)):
            self.specs.append((entry.position, fields))


async def subject(
    read: Callable[[JobsQuery], Awaitable[JobsPage]],
    summarise: Callable[[SummaryQuery], Awaitable[SummaryPage]],
    named: str,
) -> tuple[JobId, JobRun, SubmissionSummary | None]:
    """The first job that the text names and that has not completed, else the first; and a whole DAG's summary."""
    for states in [()] if _ONE_JOB.fullmatch(named) else [_UNFINISHED, ()]:
        page = await read(JobsQuery(Selector((named,), states=states)))
        if not page.runs:
            continue
        run = page.runs[0]
        if page.specs[run.spec].step and page.selector.ids[0].isdecimal():
            [dag] = (await summarise(SummaryQuery(Selector(page.selector.ids)))).rows
            return *await dag_story.subject(read, dag), dag
        return JobId(run.jobs.submission, run.jobs.first), run, None
    raise Refused("not_found", f"there is no job {named}", ("unknown_job",))


async def explain(
    database: Database,
    job: JobId,
    run: JobRun,
    waiting: Blockers,
    dag: SubmissionSummary | None,
    until: Position | None = None,
) -> Explanation:
    story = await _story(database, job, until)
    by_rules = *story.holds.values(), story.latest.get("removed"), story.latest.get("stopping")
    firings = {
        entry.position: await _firing(database, entry, story)
        for entry in by_rules
        if entry and is_system_actor(entry.actor)
    }
    resubmission = await history.resubmission_of(database, job) if run.state in FINAL_STATES else None
    if resubmission and until and resubmission.position > until:
        resubmission = None
    [lines], [others] = waiting.lines, waiting.blockers or [[]]
    holds = [OnHold(hold.kind, hold.actor, hold.reason, hold.why) for hold in run.holds if run.state == "held"]
    room = PageRoom()
    blockers = list(takewhile(room.take, [*map(sentences.as_mapping, holds), *others]))
    # A job that has been resubmitted cannot be so again, and an interactive one never can.
    spec = await history.spec_at(database, story.spec_at)
    may_return = run.state == "removed" and not resubmission and spec.session is None
    summary, details = _standing(job, run, story, list(takewhile(room.take, lines)), firings, may_return)
    details += _holds(job, run, story, firings)
    details += _past(job, run, story, resubmission)
    details += (f"noted: {note}" for note in spec.notes)
    explanation = Explanation(str(job), run.state, summary, details, blockers)
    return dag_story.told(dag, explanation) if dag else explanation


async def _story(database: Database, job: JobId, until: Position | None) -> _Story:
    story: _Story | None = None
    query: HistoryQuery | None = HistoryQuery(Selector((str(job),)))
    while query:
        page = await history.page(database, "", query)
        query = replace(query, after=page.next) if page.next else None
        for entry in page.entries:
            if until and entry.position > until:
                query = None
                break
            story = story or _Story(entry)
            story.add(entry)
    assert story
    return story


async def _firing(database: Database, fired: HistoryEntry, story: _Story) -> _Firing:
    """Finds who set what fired. The event's cause is only the latest spec or policy, which may not have touched it."""
    name, installation = fired.actor.removeprefix(_POOLS_ACTOR).removeprefix(_ANY_SYSTEM_ACTOR), None
    is_expression = name in Rules.__struct_fields__
    if fired.actor.startswith(_POOLS_ACTOR) and fired.cause:
        installation = await history.event_at(database, fired.cause)
        while installation and "rules" not in installation.details["fields"]:
            installation = await history.policy_before(database, installation.position)
    elif is_expression or name in _FIELD_OF_ACTOR:
        field, before, set_at = _FIELD_OF_ACTOR.get(name, "rules"), None, None
        for position, fields in story.specs:
            if position < fired.position and field in fields:
                term = _term(await history.spec_at(database, position), name)
                set_at, before = set_at if term == before else position, term
        installation = await history.event_at(database, set_at) if set_at else None
    whole = await history.event_at(database, fired.position) if is_expression else None
    return _Firing(installation, whole.jobs if whole else None)


def _term(spec: JobSpec, rule: str) -> object:
    return getattr(spec, _FIELD_OF_ACTOR[rule]) if rule in _FIELD_OF_ACTOR else getattr(spec.rules or Rules(), rule)


def _standing(
    job: JobId,
    run: JobRun,
    story: _Story,
    waits_for: list[str],
    firings: dict[Position, _Firing],
    may_return: bool,
) -> tuple[str, list[str]]:
    """The summary of the job's state, and the lines under it."""
    latest = story.latest
    details: list[str] = []
    nodes = hosts.shown(run.nodes)
    step = run.parameters(job.index).get(STEP_NAME)
    it = f"{job} (step {step})" if step else str(job)

    if "removed" in latest:
        removal = latest["removed"]
        summary = f"{it} was {done_by('removed', removal.actor, removal.reason)}"
        details += _provenance("removed", removal, firings)
        if run.state == "stopping":
            details.append(f"its processes on {nodes} are being stopped")
        elif removal.command and may_return:
            details.append(f"`jobtrail resubmit --cause {removal.cause}` brings back all that the command removed")
    elif run.state == "pending":
        summary = f"{it} is pending: {waits_for[0]}" if waits_for else f"{it} is pending"
        details += waits_for[1:]
    elif run.state == "held":
        summary = f"{it} is {run.reason}"
        said = {hold.reason for hold in run.holds}
        details += (f"also, {line}" for line in waits_for if line not in said)
    elif run.state == "running":
        summary = f"{it} is running on {nodes}"
        if run.shares and run.phase == "prolog":
            details.append(f"its command starts on {run.node} once the other nodes are ready")
        elif run.phase in PHASES and run.phase != "run":
            hook = f", or waiting for the site's {run.phase}" if run.phase in ("prolog", "epilog") else ""
            details.append(f"it is in the phase {run.phase}: {PHASES[run.phase].activity}{hook}")
    elif run.state == "stopping":
        summary = f"{it} is being stopped on {nodes}: {run.reason}"
        details += _provenance("stopped", latest["stopping"], firings)
    else:
        summary = f"{it} {run.state} on {nodes}" + (f": {run.reason}" if run.reason else "")
        if (stop := latest.get("stopping")) and run.state == "failed" and stop.attempt == run.attempts:
            details += _provenance("stopped", stop, firings)
        ending = latest[run.state]
        details.append(f"reported by {ending.actor} at {_time(ending)} (event {ending.position})")

    return summary, details


def _holds(job: JobId, run: JobRun, story: _Story, firings: dict[Position, _Firing]) -> Iterator[str]:
    """Who placed each hold, and who can lift it."""
    for hold in run.holds:
        yield from _provenance(f"{hold.kind} hold placed", story.holds[hold.kind], firings)
        if hold.why not in ("dependency_failed", "dag_stuck"):  # these would hold it again at once
            releaser = "only an admin" if hold.kind == "admin" else "its owner or an admin"
            yield f"{releaser} can lift it, with `jobtrail release {job}`"


def _past(job: JobId, run: JobRun, story: _Story, resubmission: HistoryEntry | None) -> Iterator[str]:
    """The job's attempts, and how it came into the queue."""
    if earlier := story.attempts_ended - len(story.endings):
        yield f"`jobtrail history {job}` has {earlier:,} earlier attempts"
    for entry in story.endings:
        yield f"attempt {entry.attempt} on {entry.node} ended at {_time(entry)}: {entry.reason or entry.type}"
    origin = f", in place of {run.resubmits}.{job.index}" if run.resubmits else ""
    yield f"submitted by {story.submitted.actor} at {_time(story.submitted)}{origin}"
    if resubmission and resubmission.jobs:
        successor = JobId(resubmission.jobs.submission, job.index)
        yield f"resubmitted as {successor} by {resubmission.actor} at {_time(resubmission)}"
    if again := story.latest.get("reopened"):
        yield with_detail(f"queued again by {again.actor} at {_time(again)}", again.reason)


def _provenance(what: str, entry: HistoryEntry, firings: dict[Position, _Firing]) -> list[str]:
    lines = [f"{what} by {entry.actor} at {_time(entry)} (event {entry.position})"]
    if firing := firings.get(entry.position):
        origin, jobs = firing
        if jobs and jobs.size > 1:
            lines.append(f"it fired for {jobs} at once, and the values are those of {jobs.submission}.{jobs.first}")
        if origin and origin.command:
            lines.append(
                f"{_SET_BY[origin.type]} by {origin.command.actor} at {_time(origin)}, "
                f"by {_command(origin.command)} (event {origin.position})"
            )
    elif command := entry.command:
        others = command.changed - 1
        reach = f", which also changed {others:,} other job{'s' * (others > 1)}" if others > 0 else ""
        lines.append(f"by {_command(command)} (event {entry.cause}){reach}")
    return lines


def _command(command: CommandRecord) -> str:
    return f"the command `{command.text}`" + (f" from {command.host}" if command.host else "")


def _time(entry: HistoryEntry) -> str:
    return format_time(entry.time_us)
