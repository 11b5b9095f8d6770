"""Selectors in SQL."""

from typing import Any, Self

from jobtrail.events.ids import JobId, Span, merged
from jobtrail.events.selector import Selector, span_of, unknown_jobs, unknown_name
from jobtrail.projections.pacing import Pace
from jobtrail.projections.sqlite.database import SPANS, Database, json_list

# An id is given again after a billion others, and then its later job counts.
_JOBS_OF_TASKS = """
    SELECT value, submission, value - task_id_offset FROM json_each(?) CROSS JOIN task_ids
    WHERE first = (SELECT max(first) FROM task_ids WHERE first <= value) AND last >= value"""


async def resolved(database: Database, actor: str, selector: Selector) -> Selector:
    """The selector with `last` pinned. Refuses an id that names no job, and an unknown node or user."""
    latest = None
    if selector.mentions_last:
        [(latest,)] = await database.rows("SELECT max(id) FROM submissions WHERE owner = ?", [actor])
    tasks = await database.rows(_JOBS_OF_TASKS, [json_list(ids)]) if (ids := selector.task_ids) else []
    selector = selector.pinned(latest, {task_id: JobId(*job) for task_id, *job in tasks}.get)
    if spans := await _spans(selector):
        sql = f"""
            WITH {SPANS} SELECT * FROM spans WHERE spans.last < coalesce((
                SELECT first FROM jobs WHERE submission = spans.submission AND last >= spans.first ORDER BY last LIMIT 1
            ), spans.last + 1) LIMIT 1"""
        for unknown in await database.rows(sql, {"spans": json_list(spans)}):
            raise unknown_jobs(Span(*unknown))
    for kind, names in (("node", selector.nodes), ("user", selector.users)):
        if not names:
            continue
        sql = f"SELECT value FROM json_each(?) WHERE value NOT IN (SELECT name FROM {kind}s) LIMIT 1"
        for (name,) in await database.rows(sql, [json_list(names)]):
            raise unknown_name(kind, name)
    return selector


async def named_spans(selector: Selector) -> list[Span]:
    """What the ids of a pinned selector cover, as the fewest spans, in order."""
    return merged(await _spans(selector))


async def _spans(selector: Selector) -> list[Span]:
    spans, pace = [], Pace()
    for text in selector.ids:
        await pace.step()
        spans.append(span_of(text))
    return spans


class Filters:
    """Conditions on one statement. Users' text is only ever a bound value."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._conditions = ["TRUE"]

    @classmethod
    def of_jobs(cls, selector: Selector) -> Self:
        """The selector's states, nodes and users, for a join of `jobs` and `submissions`."""
        filters = cls()
        filters.among("state", selector.states)
        filters.on_nodes(selector.nodes)
        filters.among("owner", selector.users)
        return filters

    def __str__(self) -> str:
        return " AND ".join(self._conditions)

    def add(self, condition: str, value: object) -> None:
        """Adds a condition, in which `?` stands for the value. A value of None adds nothing."""
        if value is not None:
            name = f"value{len(self.values)}"
            self.values[name] = value
            self._conditions.append(condition.replace("?", f":{name}"))

    def among(self, column: str, wanted: tuple[str, ...]) -> None:
        """Requires the column to have one of these values. An empty tuple allows everything."""
        self.add(f"{column} IN (SELECT value FROM json_each(?))", json_list(wanted) if wanted else None)

    def on_nodes(self, wanted: tuple[str, ...]) -> None:
        """Requires a row of `jobs` to have one of these nodes, as its head or not."""
        names = "(SELECT value FROM json_each(?))"
        others = f"other_nodes IS NOT NULL AND EXISTS (SELECT 1 FROM json_each(other_nodes) WHERE value IN {names})"
        self.add(f"(node IN {names} OR {others})", json_list(wanted) if wanted else None)
