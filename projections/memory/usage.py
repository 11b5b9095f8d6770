"""Who uses what now, and who has used how much."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from jobtrail.events.catalog import Claimed, Matched
from jobtrail.events.ids import SECOND_US
from jobtrail.events.policy import lineage
from jobtrail.events.spec import CPUS, FINAL_STATES, GPUS, MEMORY
from jobtrail.projections.memory.jobs import Change

LEAST_USAGE = 0.5
DAY_US = 86_400 * SECOND_US

_DAYS_KEPT = 367  # for a budget of a year
_DEEPEST_GROUP = 8

AccountKey = tuple[str, str]
"""A group, which is empty for jobs without one, and a user."""


class Holding(Struct, frozen=True, array_like=True, gc=False):
    """What one attempt, or one claim, holds on all its nodes, and on whose account."""

    account: AccountKey
    qos: str | None
    cpus: int
    gpus: int
    memory_mib: int
    limits: tuple[tuple[str, int], ...]
    charge: float
    promised_s: int
    """What it will have been charged at its time limit."""

    @classmethod
    def of(cls, event: Matched | Claimed, change: Change) -> Self:
        spec = change.submission.specs[change.new.spec_at]
        cpus = gpus = memory_mib = 0
        for allocation in event.allocations:
            cpus += allocation.resources[CPUS]
            gpus += allocation.resources.get(GPUS, 0)
            memory_mib += allocation.resources.get(MEMORY, 0)
        charge = cpus if event.charge is None else event.charge
        account, promised_s = (spec.group or "", change.submission.owner), _promised_s(charge, spec.time_limit_s)
        return cls(account, spec.qos, cpus, gpus, memory_mib, event.limits, charge, promised_s)

    def with_time_limit(self, time_limit_s: int | None) -> Self:
        return replace(self, promised_s=_promised_s(self.charge, time_limit_s))

    def amount(self, resource: str) -> int:
        """How many CPUs or GPUs are held, or how much memory."""
        return self.cpus if resource == CPUS else self.gpus if resource == GPUS else self.memory_mib


def _promised_s(charge: float, time_limit_s: int | None) -> int:
    return round(charge * (time_limit_s or 0))


class Account(Struct, array_like=True, gc=False):
    """What one user holds in one group now, and has been charged lately."""

    charge: float = 0
    settled_usage: float = LEAST_USAGE
    settled_us: int = 0
    cpus: int = 0
    gpus: int = 0
    memory_mib: int = 0

    def usage(self, now_us: int, half_life_s: int) -> float:
        """The charge, averaged with a half-life. While that is constant, one step gives what many would."""
        kept: float = 0.5 ** (max(0, now_us - self.settled_us) / (half_life_s * SECOND_US))
        return max(LEAST_USAGE, kept * self.settled_usage + (1 - kept) * self.charge)

    def settle(self, now_us: int, half_life_s: int) -> None:
        self.settled_usage, self.settled_us = self.usage(now_us, half_life_s), now_us


class Load(Struct, array_like=True, gc=False):
    """What one user has queued and running: over all groups, or in one QOS."""

    queued: int = 0
    running: int = 0
    cpus: int = 0
    gpus: int = 0
    memory_mib: int = 0

    def add(self, holding: Holding, sign: int) -> None:
        self.running += sign
        self.cpus += sign * holding.cpus
        self.gpus += sign * holding.gpus
        self.memory_mib += sign * holding.memory_mib


class Spending(Struct, array_like=True, gc=False):
    """What a group and its descendants have been charged. All have one, so that a new budget knows the past."""

    days: dict[int, int] = field(default_factory=dict)
    """The charged seconds of attempts that have ended, by the day since the Unix epoch."""
    promised_s: int = 0
    """Of those that have not."""
    unlimited: int = 0
    """How many of those have no time limit, and so have promised nothing."""

    def add(self, charge: float, from_us: int, until_us: int) -> None:
        last = until_us // DAY_US
        for day in range(max(from_us // DAY_US, last - _DAYS_KEPT), last + 1):
            span_us = min(until_us, (day + 1) * DAY_US) - max(from_us, day * DAY_US)
            self.days[day] = self.days.get(day, 0) + round(charge * span_us / SECOND_US)
        if len(self.days) > 2 * _DAYS_KEPT:
            self.days = {day: spent_s for day, spent_s in self.days.items() if day >= last - _DAYS_KEPT}

    def between(self, from_us: int, until_us: int) -> int:
        """What was spent between two midnights."""
        return sum(self.days.get(day, 0) for day in range(from_us // DAY_US, until_us // DAY_US))


class Usage(Struct):
    accounts: dict[AccountKey, Account] = field(default_factory=dict)
    loads: dict[str, Load] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)
    qos_loads: dict[tuple[str, str], Load] = field(default_factory=dict)
    """By QOS and user, for as long as they hold anything."""
    spending: dict[str, Spending] = field(default_factory=dict)
    """By the group's name in lower case."""

    def count(self, changes: list[Change]) -> None:
        for change in changes:
            if change.old is None:
                self.loads.setdefault(change.submission.owner, Load()).queued += change.last - change.first + 1
            elif change.new.state in FINAL_STATES:
                self.loads[change.submission.owner].queued -= change.last - change.first + 1

    def charge(self, holding: Holding, sign: int, now_us: int, half_life_s: int) -> None:
        """Counts an attempt or a claim that begins (+1) or ends (-1). So use always equals the sum over the live."""
        _, user = key = holding.account
        account = self.accounts.get(key) or self.accounts.setdefault(key, Account())
        account.settle(now_us, half_life_s)
        account.charge += sign * holding.charge
        account.cpus += sign * holding.cpus
        account.gpus += sign * holding.gpus
        account.memory_mib += sign * holding.memory_mib
        self.loads[user].add(holding, sign)
        for name, amount in holding.limits:
            self.limits[name] = self.limits.get(name, 0) + sign * amount
        if holding.qos:
            load = self.qos_loads.setdefault((holding.qos, user), Load())
            load.add(holding, sign)
            if not load.running:
                del self.qos_loads[holding.qos, user]
        self.promise(holding, sign)

    def promise(self, holding: Holding, sign: int) -> None:
        """Counts what a live attempt may yet be charged against its groups' budgets (+1), or no longer (-1)."""
        group, _ = holding.account
        for name in payers(group):
            spending = self.spending.setdefault(name, Spending())
            spending.promised_s += sign * holding.promised_s
            spending.unlimited += sign * (not holding.promised_s)

    def spend(self, holding: Holding, from_us: int, until_us: int) -> None:
        """Counts the time of an attempt that has ended."""
        group, _ = holding.account
        for name in payers(group):
            self.spending[name].add(holding.charge, from_us, until_us)


@lru_cache(maxsize=1024)
def payers(group: str) -> Sequence[str]:
    """The groups, in lower case, against whose budgets a job of this one counts."""
    return lineage(group.lower())[-_DEEPEST_GROUP:] if group else ()


def account_of(change: Change) -> AccountKey:
    return change.submission.specs[change.new.spec_at].group or "", change.submission.owner
