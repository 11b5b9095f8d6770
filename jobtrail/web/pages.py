"""What each page asks the pool. Each gives the values for the template of its own name."""

from datetime import date, datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from jobtrail.client import JobRow, NodeRow, Tally, row_builders
from jobtrail.client.keywords import history_query, selector_of, several
from jobtrail.events.catalog import EVENT_TYPES
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, JobId, Position, Span, merged
from jobtrail.events.queries import HistoryQuery, JobsPage, JobsQuery, SubmissionSummary, SummaryPage, SummaryQuery
from jobtrail.events.selector import Selector, span_of
from jobtrail.web import charts, trail
from jobtrail.web.visit import Visit

Values = dict[str, Any]

ROWS_PER_PAGE = 100
_RUNS_PER_PAGE = 10_000
_EVENTS_OF_A_JOB = 500
_ON_THE_OVERVIEW = 7
_CALENDAR_DAYS = 14
_ANY_STATE = "any"
_ROUTINE = {"command", "refused", "matched", "started", "stopping", "stopped", "completed", "requeued", "unblocked"}

_looks = attrgetter("state", "name", "group", "resources", "time_limit_s", "nodes", "least_nodes", "reason")


class _Line(NamedTuple):
    """A line of the queue's table: jobs that look alike, and the row that stands for them."""

    jobs: Span
    row: JobRow


async def live_submissions(visit: Visit) -> list[SubmissionSummary]:
    return [row async for page in visit.link.pages(SummaryQuery(live_only=True), SummaryPage) for row in page.rows]


async def overview(visit: Visit) -> Values:
    submissions = await live_submissions(visit)
    notable = HistoryQuery(types=tuple(kind for kind in EVENT_TYPES if kind not in _ROUTINE))
    # Only a controller knows the nodes and the shares of now. Without one, the rest is wanted more than ever.
    led = visit.moment is not None or bool((await visit.pool.status()).controller)
    return {
        "led": led,
        "tally": Tally.of(submissions),
        "submissions": [row_builders.summary_row(row) for row in reversed(submissions[-_ON_THE_OVERVIEW:])],
        "live_submissions": len(submissions),
        "stuck": [row for row in submissions if row.held_by_system][-_ON_THE_OVERVIEW:],
        "nodes": await visit.pool.nodes() if led else [],
        "standings": await visit.pool.priority() if led else None,
        "events": await trail.latest(visit, notable, _ON_THE_OVERVIEW),
    }


async def queue(visit: Visit) -> Values:
    asked, state = visit.asked, visit.asked.get("state")
    selector = selector_of(
        _ids(visit),
        {
            "state": None if state == _ANY_STATE else state,
            "user": asked.get("user"),
            "node": asked.get("node"),
            "where": asked.get("where"),
        },
    )
    seen = span_of(asked["after"]) if "after" in asked else None
    query = JobsQuery(selector, live_only=state is None, after=JobId(seen.submission, seen.last) if seen else None)
    listed: list[_Line] = []
    read = 0
    async for page in visit.link.pages(query, JobsPage):
        for run in page.runs:
            if len(listed) == ROWS_PER_PAGE or read == _RUNS_PER_PAGE:
                return {"runs": listed, "more": listed[-1].jobs}
            _fold_in(listed, _Line(run.jobs, row_builders.folded_job_row(run, page.specs[run.spec])))
            read += 1
    return {"runs": listed, "more": None}


async def job(visit: Visit) -> Values:
    why = await visit.pool.why(visit.request.path_params["id"])
    [row] = await visit.pool.show(why.id)
    events = await trail.latest(visit, HistoryQuery(Selector((why.id,))), _EVENTS_OF_A_JOB)
    return {
        "job": row,
        "why": why,
        "events": events,
        "cut_short": len(events) == _EVENTS_OF_A_JOB,
        "timeline": charts.timeline([event.entry for event in reversed(events)], visit.time_us),
    }


async def shares(visit: Visit) -> Values:
    return {"standings": await visit.pool.priority()}


async def nodes(visit: Visit) -> Values:
    listed = await visit.pool.nodes()
    quarantines = [event for node in listed for event in await _quarantines(visit, node)]
    return {
        "nodes": sorted(listed, key=lambda node: node.state == "up" and not node.closed_to),
        "quarantines": quarantines,
    }


async def reservations(visit: Visit) -> Values:
    listed = await visit.pool.reservations()
    try:
        today = datetime.fromtimestamp(visit.time_us / SECOND_US).date()
        first = date.fromisoformat(visit.asked["from"]) if "from" in visit.asked else today
        earlier, later = (first + timedelta(days=way * _CALENDAR_DAYS) for way in (-1, 1))
        calendar = charts.calendar(listed, first, _CALENDAR_DAYS)
    except (ValueError, OverflowError):
        raise Invalid(f"{visit.asked.get('from', '')[:80]!r} is not a day; write it like 2030-03-01") from None
    return {"reservations": listed, "calendar": calendar, "first": first, "earlier": earlier, "later": later}


async def audit(visit: Visit) -> Values:
    asked = visit.asked
    cause, before = (Position.parse(asked[name]) if name in asked else None for name in ("cause", "before"))
    query = history_query(
        _ids(visit),
        {
            "type": asked.get("type"),
            "actor": asked.get("actor"),
            "user": asked.get("user"),
            "node": asked.get("node"),
            "since": asked.get("since"),
            "until": asked.get("until"),
        },
    )
    events = await trail.latest(visit, replace(query, cause=cause), ROWS_PER_PAGE + 1, before)
    return {"events": events[:ROWS_PER_PAGE], "more": len(events) > ROWS_PER_PAGE}


def _fold_in(listed: list[_Line], line: _Line) -> None:
    """Adds the line, or joins it to the last if they look alike. The first job to start stands for all.

    The pool itself folds only jobs that are wholly alike.
    """
    if listed and _looks(listed[-1].row) == _looks(line.row):
        last = listed[-1]
        both, *apart = merged([last.jobs, line.jobs])
        if not apart:
            is_earlier = line.row.started and last.row.started and line.row.started < last.row.started
            listed[-1] = _Line(both, line.row if is_earlier else last.row)
            return
    listed.append(line)


def _ids(visit: Visit) -> tuple[str, ...] | None:
    return several(visit.asked["jobs"].replace(",", " ").split()) if "jobs" in visit.asked else None


async def _quarantines(visit: Visit, node: NodeRow) -> list[trail.Event]:
    """The events behind the quarantines in force: the node's own, and one for each user to whom it is closed."""
    closed_to: list[str | None] = [*node.closed_to]
    if node.state == "quarantined":
        closed_to.append(None)
    if not closed_to:
        return []
    query = HistoryQuery(Selector(nodes=(node.name,)), types=("node_quarantined",))
    events = await trail.latest(visit, query, ROWS_PER_PAGE if node.closed_to else 1)
    newest = {event.entry.details.get("user"): event for event in reversed(events)}
    return [newest[user] for user in closed_to if user in newest]
