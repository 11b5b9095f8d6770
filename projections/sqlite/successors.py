"""What has become of the jobs that were resubmitted in others' place."""

from jobtrail.events.ids import Span
from jobtrail.projections.pacing import Pace
from jobtrail.projections.sqlite.database import Database, json_list
from jobtrail.ranges import RangeMap

Replacements = RangeMap[tuple[int, bool]]
"""By index: the last submission that has taken a job's place, and whether its job has completed."""

_LATER_JOBS = """
    WITH RECURSIVE later (id) AS (
        SELECT id FROM submissions WHERE resubmits = :submission
        UNION ALL SELECT submissions.id FROM later CROSS JOIN submissions ON resubmits = later.id
    )
    SELECT submission, first, last, state = 'completed' FROM later CROSS JOIN jobs ON submission = later.id
    WHERE last >= :first AND first <= :last AND last <= coalesce(
        (SELECT min(last) FROM jobs WHERE submission = later.id AND last >= :last), :last
    )
    ORDER BY submission, last"""


async def resubmitted(database: Database, numbers: set[int]) -> set[int]:
    """Those of the submissions of which any job was resubmitted."""
    sql = "SELECT DISTINCT resubmits FROM submissions WHERE resubmits IN (SELECT value FROM json_each(?))"
    return {number for (number,) in await database.rows(sql, [json_list(numbers)])}


async def replacements(database: Database, span: Span) -> Replacements:
    found, pace = Replacements(), Pace()
    values = {"submission": span.submission, "first": span.first, "last": span.last}
    for number, first, last, has_completed in await database.rows(_LATER_JOBS, values):
        await pace.step()
        found.put(first, last, (number, bool(has_completed)))
    return found
