"""Where in the history a time falls.

Steps of the pool's clock cut the history into segments. Within one, times never decrease, so a search by halves finds
the place. A time that several segments have means its latest occurrence.
"""

from typing import NamedTuple

from jobtrail.events.ids import SECOND_US
from jobtrail.projections.sqlite.database import Database

_SKEW_US = 5 * SECOND_US  # a client's "now" may be this far ahead of ours, and still mean the present

_LAST_BEFORE = """
    WITH RECURSIVE search (low, high) AS (
        SELECT :low, :high
        UNION ALL
        SELECT iif(time_us < :time_us, (low + high + 1) / 2, low), iif(time_us < :time_us, high, (low + high - 1) / 2)
        FROM search CROSS JOIN history ON id = (SELECT min(id) FROM history WHERE id >= (low + high + 1) / 2)
        WHERE low < high
    ) SELECT max(low) FROM search"""


class Segment(NamedTuple):
    """A part of the history in which the clock was not stepped."""

    after_row: int
    last_row: int
    first_us: int
    last_us: int


class ClockSegments:
    """All the segments, oldest first. The last one reaches to the present."""

    def __init__(self, database: Database, segments: list[Segment]) -> None:
        self._database, self._segments = database, segments
        self.newest_row = segments[-1].last_row

    @classmethod
    async def read(cls, database: Database, now_us: int) -> "ClockSegments":
        [(newest,)] = await database.rows("SELECT coalesce(max(id), 0) FROM history")
        segments, after_row, first_us = [], 0, 0
        for row, time_us, step_us in await database.rows("SELECT * FROM clock_steps ORDER BY position"):
            segments.append(Segment(after_row, row, first_us, time_us))
            after_row, first_us = row, time_us + step_us
        return cls(database, [*segments, Segment(after_row, newest, first_us, max(first_us, now_us) + _SKEW_US)])

    def segment_of(self, time_us: int) -> Segment:
        """The latest segment that has the time. For a time that a step skipped, the one that ends with that step."""
        latest_first = self._segments[::-1]
        for segment in latest_first:
            if segment.first_us <= time_us <= segment.last_us:
                return segment
        return next((segment for segment in latest_first if segment.first_us <= time_us), self._segments[0])

    def is_later(self, time_us: int, other_us: int) -> bool:
        return (self.segment_of(time_us).after_row, time_us) > (self.segment_of(other_us).after_row, other_us)

    def is_to_come(self, time_us: int) -> bool:
        present = self._segments[-1]
        return time_us > present.last_us and self.segment_of(time_us) is present

    def was_reached(self, time_us: int, by_row: int) -> bool:
        """Whether a segment that had ended by that row got as far as the time."""
        return any(each.last_row <= by_row and each.last_us >= time_us for each in self._segments[:-1])

    async def before(self, time_us: int) -> int:
        """The id that divides the rows before that moment from the rest. It is the last of the former, or above."""
        return await self._last_before(self.segment_of(time_us), time_us)

    async def through(self, time_us: int) -> int:
        """As `before`, with the rows of that very moment among the former."""
        return await self._last_before(self.segment_of(time_us), time_us + 1)

    async def _last_before(self, segment: Segment, time_us: int) -> int:
        bounds = {"low": segment.after_row, "high": segment.last_row, "time_us": time_us}
        [(row,)] = await self._database.rows(_LAST_BEFORE, bounds)
        return int(row)
