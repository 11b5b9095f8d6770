"""From the keywords of the client's methods, which are also the CLI's options, to the contract's records."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypedDict, cast

from jobtrail.client.job_options import SpecOptions, spec_fields
from jobtrail.client.link import encoded
from jobtrail.client.rows import JobRow, Submission
from jobtrail.client.stage_options import Paths
from jobtrail.client.values import Argv, FilePath, When, check_expression, folder_of, interval_us, position_of, words_of
from jobtrail.events import spec_changes
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import Position
from jobtrail.events.queries import HistoryQuery, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JOB_STATES, JobSpec, JobState, SpecChange

Jobs: TypeAlias = int | str | Submission | JobRow | Iterable[int | str | Submission | JobRow] | None


class Filters(TypedDict, total=False):
    all: bool
    state: str | Iterable[str] | None
    node: str | Iterable[str] | None
    user: str | Iterable[str] | None
    all_users: bool
    where: str | None


class HistoryFilters(Filters, total=False):
    type: str | Iterable[str] | None
    actor: str | None
    since: When | None
    until: When | None
    cause: str | Position | None
    refused: bool


class EditOptions(Filters, SpecOptions, total=False):
    argv: Argv | None
    cwd: FilePath | None


class RunOptions(SpecOptions, total=False):
    env: Mapping[str, object] | None
    clean_env: bool
    propagate: str | Iterable[str] | None
    cwd: FilePath | None
    stage_in: Paths
    stage_out: Paths
    reason: str


class SubmitOptions(RunOptions, total=False):
    count: int | None
    array: str | Iterable[int] | None
    each: FilePath | Iterable[Mapping[str, object]] | None
    throttle: int | None
    hold: bool
    key: str | None
    force: bool
    spool: bool


def check_keywords(given: Mapping[str, object], allowed: Any) -> None:
    """Refuses a keyword that the TypedDict lacks. Python does not, and a misspelt filter would widen a removal."""
    if unknown := given.keys() - allowed.__optional_keys__:
        raise TypeError(f"unexpected keyword {min(unknown)!r}; use {', '.join(sorted(allowed.__optional_keys__))}")


def selector_of(jobs: Jobs, filters: Filters, allowed: Any = Filters) -> Selector:
    check_keywords(filters, allowed)
    states = several(filters.get("state"))
    for state in states:
        if state not in JOB_STATES:
            raise Invalid(f"{state[:80]!r} is not a state; the states are {', '.join(JOB_STATES)}")
    selector = Selector(
        ids=_ids(jobs),
        all=filters.get("all", False),
        states=cast(tuple[JobState, ...], states),
        nodes=several(filters.get("node")),
        users=several(filters.get("user")),
        all_users=filters.get("all_users", False),
        where=filters.get("where"),
    )
    selector.check()
    if selector.where is not None:
        check_expression("--where", selector.where)
    return selector


def required(selector: Selector) -> Selector:
    """The same selector. Raises Invalid if it is empty, which would mean every job."""
    if not selector:
        raise Invalid("say which jobs: an id like 12, 12.3, 12.0-49 or last, or --all, --state, --user or --where")
    return selector


def queue_query(jobs: Jobs, filters: Filters) -> JobsQuery:
    selector = selector_of(jobs, filters)
    return JobsQuery(selector, live_only=not selector.states)


def history_query(jobs: Jobs, filters: HistoryFilters) -> HistoryQuery:
    types = several(filters.get("type"))
    if filters.get("refused"):
        from jobtrail.events.catalog import EVENT_TYPES

        types = (*types, "refused") if types else tuple(kind for kind in EVENT_TYPES if kind != "command")
    since_us, until_us = interval_us(filters.get("since"), filters.get("until"))
    return HistoryQuery(
        selector_of(jobs, filters, HistoryFilters),
        types=types,
        cause=position_of(filters.get("cause")),
        actor=filters.get("actor"),
        since_us=since_us,
        until_us=until_us,
    )


def change_of(options: EditOptions, *, may_be_empty: bool) -> SpecChange:
    fields = spec_fields(options)
    if (argv := options.get("argv")) is not None:
        fields["argv"] = words_of(argv)
    if (cwd := options.get("cwd")) is not None:
        fields["cwd"] = folder_of(cwd)
    change = SpecChange(**fields)
    if not (may_be_empty or change.fields):
        raise Invalid("say what to change, such as the memory, the time or the priority")
    encoded(change)
    spec_changes.changed(JobSpec(argv=("any",), cwd="/"), change).check()
    return change


def several(values: str | Iterable[str] | None) -> tuple[str, ...]:
    """One value, several, or several joined by commas."""
    if values is None:
        return ()
    if not (words := [values] if isinstance(values, str) else list(values)):
        raise Invalid("a filter is an empty list; give it a value, or leave it out")
    return tuple(part.strip() for word in words for part in word.split(","))


def _ids(jobs: Jobs) -> tuple[str, ...]:
    if jobs is None:
        return ()
    items = list(jobs) if isinstance(jobs, Iterable) and not isinstance(jobs, str) else [jobs]
    if not items:
        raise Invalid("the list of jobs is empty")  # and must not come to mean every job
    if any(isinstance(item, float) for item in items):
        raise Invalid("give a job's id as text, like '12.10': as a number it would be job 12.1")
    return tuple(str(item.id if isinstance(item, Submission | JobRow) else item) for item in items)
