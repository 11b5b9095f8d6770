"""The periods of groups' budgets, which follow the calendar in UTC."""

from datetime import date, timedelta
from functools import lru_cache

from jobtrail.events.policy import BudgetPeriod
from jobtrail.projections.memory.usage import DAY_US

_EPOCH = date(1970, 1, 1)
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def period_at(period: BudgetPeriod, now_us: int) -> tuple[int, int]:
    """The start and the end of the one that is under way. A week begins on Monday."""
    return _period_of_day(period, now_us // DAY_US)


@lru_cache(maxsize=16)
def _period_of_day(period: BudgetPeriod, day: int) -> tuple[int, int]:
    today = _EPOCH + timedelta(day)
    if period == "day":
        start, end = today, today + timedelta(1)
    elif period == "week":
        start = today - timedelta(today.weekday())
        end = start + timedelta(7)
    else:
        months = _MONTHS[period]
        first = (today.month - 1) // months * months
        start = date(today.year, first + 1, 1)
        end = date(today.year + (first + months) // 12, (first + months) % 12 + 1, 1)
    return (start - _EPOCH).days * DAY_US, (end - _EPOCH).days * DAY_US
