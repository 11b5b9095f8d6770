"""Who uses what now, and who has used how much."""

from msgspec import Struct, field

from jobtrail.events.ids import SECOND_US
from jobtrail.events.spec import CPUS, FINAL_STATES
from jobtrail.projections.memory.jobs import Change
from jobtrail.projections.memory.nodes import Share

LEAST_USAGE = 0.5

AccountKey = tuple[str, str]
"""A group, which is empty for jobs without one, and a user."""


class Account(Struct, array_like=True, gc=False):
    """What one user holds in one group now, and has held lately."""

    cpus: int = 0
    settled_usage: float = LEAST_USAGE
    settled_us: int = 0

    def usage(self, now_us: int, half_life_s: int) -> float:
        """CPUs in use, averaged with a half-life. While `cpus` is constant, one step gives what many would."""
        kept: float = 0.5 ** (max(0, now_us - self.settled_us) / (half_life_s * SECOND_US))
        return max(LEAST_USAGE, kept * self.settled_usage + (1 - kept) * self.cpus)

    def settle(self, now_us: int, half_life_s: int) -> None:
        self.settled_usage, self.settled_us = self.usage(now_us, half_life_s), now_us


class Load(Struct, array_like=True, gc=False):
    """What one user has queued and running, over all groups."""

    queued: int = 0
    running: int = 0
    cpus: int = 0


class Usage(Struct):
    accounts: dict[AccountKey, Account] = field(default_factory=dict)
    loads: dict[str, Load] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)

    def count(self, changes: list[Change]) -> None:
        for change in changes:
            if change.old is None:
                self.loads.setdefault(change.submission.owner, Load()).queued += change.last - change.first + 1
            elif change.new.state in FINAL_STATES:
                self.loads[change.submission.owner].queued -= change.last - change.first + 1

    def charge(self, change: Change, shares: list[Share], sign: int, now_us: int, half_life_s: int) -> None:
        """Counts an attempt that begins (+1) or ends (-1). So use always equals the sum over live attempts."""
        key, cpus = account_of(change), sign * sum([share.allocation.resources[CPUS] for share in shares])
        account = self.accounts.get(key) or self.accounts.setdefault(key, Account())
        account.settle(now_us, half_life_s)
        account.cpus += cpus
        load = self.loads[change.submission.owner]
        load.running += sign
        load.cpus += cpus
        for name, amount in shares[0].limits:
            self.limits[name] = self.limits.get(name, 0) + sign * amount


def account_of(change: Change) -> AccountKey:
    return change.submission.specs[change.new.spec_at].group or "", change.submission.owner
