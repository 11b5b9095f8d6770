"""Submitters, and the order in which fair share serves those of one group."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sortedcontainers import SortedList

from jobtrail.events.ids import SECOND_US
from jobtrail.events.policy import UserPolicy
from jobtrail.events.spec import CPUS, GPUS, MEMORY
from jobtrail.projections.memory.usage import LEAST_USAGE, Account, AccountKey
from jobtrail.services.core.scheduler.placement import Shape
from jobtrail.services.core.scheduler.quotas import Branch

if TYPE_CHECKING:
    from jobtrail.services.core.scheduler.backlog import Cohort

_AT_THE_LEAST = -math.inf
_FIRST_ABOVE_THE_LEAST: Any = (math.nextafter(_AT_THE_LEAST, 0),)  # sorts between the two kinds of entry


class Submitter:
    """One user in one group: the unit of fair share."""

    __slots__ = (
        "accounts",
        "branch",
        "charge",
        "cpus",
        "factor",
        "gpus",
        "heads",
        "is_bounded",
        "key",
        "lines",
        "memory_mib",
        "policy",
        "stopping_charge",
        "waiting_cpus",
        "waiting_jobs",
    )

    def __init__(self, key: AccountKey, branch: Branch, policy: UserPolicy) -> None:
        self.key, self.branch, self.policy = key, branch, policy
        self.factor = branch.factor * (policy.priority_factor or 1)
        self.lines: dict[Shape, SortedList[Cohort]] = {}
        self.heads: list[Cohort] = []
        """The first cohort of each line, in order."""
        self.accounts: dict[str, Account] = {}
        """Its usage, by the group that the jobs name. Names that the policy lacks must not buy a fair share each."""
        self.waiting_jobs = self.waiting_cpus = self.cpus = self.gpus = self.memory_mib = 0
        self.charge: float = 0
        self.stopping_charge: float = 0
        """The part of `charge` that is for jobs which have been told to stop."""
        own_limits = policy.max_running, policy.max_cpus, policy.max_gpus, policy.max_memory_mib
        self.is_bounded = bool(branch.capped or branch.budgeted) or own_limits != (None,) * len(own_limits)
        """Whether it has any ceiling."""

    @property
    def staying_charge(self) -> float:
        """The charge that decides its turn. With stopping jobs in it, that would depend on which node reports first."""
        return self.charge - self.stopping_charge

    def note_account(self, group: str, account: Account) -> None:
        """Brings what it and its group hold in line with its accounts, of which this one has changed."""
        self.accounts[group] = account
        cpus = gpus = memory_mib = 0
        self.charge = 0
        for each in self.accounts.values():
            cpus, gpus, memory_mib = cpus + each.cpus, gpus + each.gpus, memory_mib + each.memory_mib
            self.charge += each.charge
        self.branch.charge(CPUS, cpus - self.cpus)
        if (gpus, memory_mib) != (self.gpus, self.memory_mib):
            self.branch.charge(GPUS, gpus - self.gpus)
            self.branch.charge(MEMORY, memory_mib - self.memory_mib)
        self.cpus, self.gpus, self.memory_mib = cpus, gpus, memory_mib

    def weight(self, now_us: int, half_life_s: int) -> float:
        """Its decayed usage times its priority factor. Its fair share is inversely proportional to this."""
        usage = LEAST_USAGE
        for account in self.accounts.values():
            usage += account.usage(now_us, half_life_s) - LEAST_USAGE
        return usage * self.factor


_Entry = tuple[float, AccountKey, Submitter]
"""An idle submitter, after its level: the logarithm of the usage that it would have had at time 0."""


class Ranking:
    """The waiting submitters of one group.

    Ranks change with the time, so the naive way ranks everybody in every pass. But most who wait run nothing, and the
    usage of all those decays at one rate. So of equal factors they stay in one order, which is kept.
    """

    def __init__(self, half_life_s: int) -> None:
        self.busy: dict[Submitter, None] = {}
        """Those that must be ranked anew each time."""
        self._half_life_s = half_life_s
        self._idle: dict[float, SortedList[_Entry]] = {}
        """By their factor."""
        self._entries: dict[Submitter, _Entry] = {}

    def __bool__(self) -> bool:
        return bool(self.busy or self._entries)

    def put(self, submitter: Submitter) -> None:
        """Puts a submitter in its place, at first and after its usage has changed."""
        if self._entries:
            self._unlist(submitter)
        if submitter.cpus or len(submitter.accounts) > 1:
            self.busy[submitter] = None
            return
        self.busy.pop(submitter, None)
        level = _AT_THE_LEAST
        for account in submitter.accounts.values():
            level = math.log2(account.settled_usage) + account.settled_us / (self._half_life_s * SECOND_US)
        self._list(submitter, level)

    def remove(self, submitter: Submitter) -> None:
        self.busy.pop(submitter, None)
        self._unlist(submitter)

    def idle(self, now_us: int) -> list[Iterator[Submitter]]:
        """The submitters that are not busy, in order for each factor. Submitters may leave while these are read."""
        for factor, entries in list(self._idle.items()):
            while (at := entries.bisect_left(_FIRST_ABOVE_THE_LEAST)) < len(entries):
                _, _, lightest = entries[at]
                if lightest.weight(now_us, self._half_life_s) > LEAST_USAGE * factor:
                    break
                entries.pop(at)  # usage decays no further, and equals go by their names
                self._list(lightest, _AT_THE_LEAST)
        return list(map(_in_order, self._idle.values()))

    def _list(self, submitter: Submitter, level: float) -> None:
        if submitter.factor not in self._idle:
            self._idle[submitter.factor] = SortedList()
        entry = self._entries[submitter] = level, submitter.key, submitter
        self._idle[submitter.factor].add(entry)

    def _unlist(self, submitter: Submitter) -> None:
        if entry := self._entries.pop(submitter, None):
            self._idle[submitter.factor].remove(entry)
            if not self._idle[submitter.factor]:
                del self._idle[submitter.factor]


def _in_order(entries: "SortedList[_Entry]") -> Iterator[Submitter]:
    at = 0
    while at < len(entries):
        entry = entries[at]
        yield entry[-1]
        at = entries.bisect_right(entry)
