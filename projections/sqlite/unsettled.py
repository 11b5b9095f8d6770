"""Finding a job that keeps a wait from ending: one that is neither final nor held by the system."""

from jobtrail.events.ids import JobId
from jobtrail.events.selector import Selector
from jobtrail.projections.sqlite.database import SPANS, Database, json_list
from jobtrail.projections.sqlite.selection import Filters, named_spans

# Runs are keyed by their last index, so the one that has a span's end may lie beyond it.
_IN_SPAN = """
    submission = spans.submission AND first <= spans.last AND last BETWEEN spans.first AND coalesce(
        (SELECT min(last) FROM jobs AS later WHERE later.submission = spans.submission AND later.last >= spans.last),
        spans.last
    )"""


async def last(database: Database, selector: Selector) -> JobId | None:
    """Of those that a pinned selector names, the one with the highest id, which is the likeliest to end last."""
    filters = Filters.of_jobs(selector)
    runs = f"""
        FROM jobs INDEXED BY live_jobs CROSS JOIN submissions ON id = submission
        WHERE live AND failure = '' AND {filters}"""
    sql = f"SELECT submission, last {runs} ORDER BY submission DESC, last DESC LIMIT 1"
    if spans := await named_spans(selector):
        sql = f"""
            WITH {SPANS}
            SELECT submission, min(last, (SELECT last {runs} AND {_IN_SPAN} ORDER BY last DESC LIMIT 1)) AS found
            FROM spans WHERE found IS NOT NULL LIMIT 1"""
    rows = await database.rows(sql, filters.values | {"spans": json_list(reversed(spans))})
    return JobId(*rows[0]) if rows else None
