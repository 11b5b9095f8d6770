"""Use and waits over time, by user or by group."""

from collections import defaultdict
from datetime import datetime
from typing import TypeVar

from jobtrail.client.accounting import PERIODS, Period, UsageRow, period_start
from jobtrail.client.rows import time_of
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.web import plots
from jobtrail.web.paging import paged
from jobtrail.web.visit import Values, Visit

T = TypeVar("T", bound=str)

_HOUR_US = 3600 * SECOND_US
_NAMED = 7
"""How many have a colour of their own."""
_KEYS = ("user", "group")
_MEASURES = {
    "cpu": ("cpu_hours", "CPU hours"),
    "gpu": ("gpu_hours", "GPU hours"),
    "memory": ("memory_gib_hours", "GiB hours of memory"),
    "charged": ("charged_hours", "Charged hours"),
}
"""Each one's field of a row, and its heading."""


_SCALES: dict[Period, tuple[int, str]] = {
    "hour": (24, "%H:%M"),
    "day": (30, "%b %d"),
    "week": (26, "%b %d"),
    "month": (12, "%b %Y"),
}
"""How many such periods are shown, and the form of their labels."""


async def values(visit: Visit) -> Values:
    by, measure = _chosen(visit, "by", _KEYS, "user"), _chosen(visit, "of", tuple(_MEASURES), "cpu")
    fitting: Period = "hour" if visit.time_us - visit.began_us < 48 * _HOUR_US else "day"
    period = _chosen(visit, "period", PERIODS, fitting)
    field, heading = _MEASURES[measure]
    count, form = _SCALES[period]
    starts = period_starts(period, count, visit.time_us)

    async def sums(split: Period | None) -> list[UsageRow]:
        until = time_of(visit.time_us)
        user, group = visit.asked.get("user"), visit.asked.get("group")
        return await visit.pool.usage(by=by, period=split, since=starts[0], until=until, user=user, group=group)

    totals = sorted(await sums(None), key=lambda row: -row[field])
    colours = {row[by]: number for number, row in enumerate(totals[:_NAMED])}
    columns = {start.timestamp(): number for number, start in enumerate(starts)}
    use: defaultdict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    waits: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for row in await sums(period):
        if row.period and (column := columns.get(row.period.timestamp())) is not None:
            use[colours.get(row[by], _NAMED)][column] += row[field]
            if row[by] in colours and row.mean_wait_s is not None:
                waits[colours[row[by]]][column] = row.mean_wait_s
    labels = [f"{start:{form}}" for start in starts]
    names = [name or "no group" for name in colours]
    if len(totals) > _NAMED:
        names.append("others")
    return {
        "choices": {"by": (_KEYS, by), "of": (_MEASURES, measure), "period": (PERIODS, period)},
        "by": by,
        "field": field,
        "heading": heading,
        "period": period,
        "since": starts[0],
        "names": names,
        "colours": colours,
        "use": plots.stacked(labels, use),
        "waits": plots.of_durations(labels, waits),
        "totals": paged(visit, totals),
        "sum": sum(row[field] for row in totals),
    }


def period_starts(period: Period, count: int, time_us: int) -> list[datetime]:
    """Of so many periods, the last of which has this time."""
    starts = [period_start(period, time_us // _HOUR_US)]
    while len(starts) < count:
        starts.append(period_start(period, round(starts[-1].timestamp() * SECOND_US) // _HOUR_US - 1))
    return starts[::-1]


def _chosen(visit: Visit, name: str, options: tuple[T, ...], default: T) -> T:
    asked = visit.asked.get(name, default)
    if chosen := next((option for option in options if option == asked), None):
        return chosen
    raise Invalid(f"`{name}` cannot be {asked[:80]!r}; choose among {', '.join(options)}")
