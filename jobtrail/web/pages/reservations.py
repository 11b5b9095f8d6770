"""The calendar of reservations, with the instances that standing rules have yet to make."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice, takewhile

from jobtrail.client.reserving import reservation_row
from jobtrail.client.values import coming_us
from jobtrail.events import recurrence
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.events.queries import Reservations, ReservationsQuery
from jobtrail.events.reservations import Reservation, StandingRule
from jobtrail.web.charts import Bar, Chart
from jobtrail.web.paging import paged
from jobtrail.web.visit import Values, Visit

_DAYS = 14


async def values(visit: Visit) -> Values:
    made = await visit.link.ask(ReservationsQuery(), Reservations)
    rules = (await visit.link.policy()).reservations
    try:
        today = datetime.fromtimestamp(visit.time_us / SECOND_US).date()
        first = date.fromisoformat(visit.asked["from"]) if "from" in visit.asked else today
        earlier, later = (first + timedelta(days=way * _DAYS) for way in (-1, 1))
        chart = calendar(made.rows, rules, first, visit.time_us)
    except (ValueError, OverflowError):
        raise Invalid(f"{visit.asked.get('from', '')[:80]!r} is not a day; write it like 2030-03-01") from None
    return {
        "reservations": paged(visit, [reservation_row(each, made.nodes) for each in made.rows]),
        "rules": rules,
        "calendar": chart,
        "first": first,
        "earlier": earlier,
        "later": later,
    }


def calendar(made: list[Reservation], rules: dict[str, StandingRule], first: date, now_us: int) -> Chart:
    """A lane for each standing reservation, and for each one-off."""
    midnights = [datetime.combine(first + timedelta(days=day), time()) for day in range(_DAYS + 1)]
    start_us, end_us = coming_us(midnights[0]), coming_us(midnights[-1])
    lanes: defaultdict[str, list[Bar]] = defaultdict(list)
    for each in made:
        label = f"{each.id}, deleted" if each.deleted else each.id
        bar = Bar(each.terms.start_us, each.terms.end_us or end_us, _look(each), label)
        if bar.start_us < end_us and bar.end_us > start_us:
            lanes[each.name].append(bar)
    for name, rule in rules.items():
        slots = {each.slot for each in made if each.name == name}
        for window in _unmade(rule, now_us, start_us, end_us):
            if window.slot not in slots:
                lanes[name].append(Bar(window.start_us, window.end_us or end_us, "foreseen", "by the rule"))
    return Chart(start_us, end_us, dict(lanes), {coming_us(day): f"{day:%a %d}" for day in midnights[:-1]})


def _look(reservation: Reservation) -> str:
    if reservation.deleted:
        return "deleted"
    if reservation.overridden:
        return "overridden"
    return "active" if reservation.started else "booked"


def _unmade(rule: StandingRule, now_us: int, start_us: int, end_us: int) -> Iterator[recurrence.Window]:
    """The windows past the rule's depth. One within it has its instance, or had one that an admin ended early."""
    within_depth = {window.slot for window in islice(recurrence.windows(rule, now_us), rule.depth)}
    shown = takewhile(lambda window: window.start_us < end_us, recurrence.windows(rule, max(now_us, start_us)))
    return (window for window in shown if window.slot not in within_depth)
