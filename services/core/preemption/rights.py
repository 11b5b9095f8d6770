"""Whom a waiting job may evict.

Neither rule can go round in a circle. A QOS evicts only those below it, and the policy has no cycle. A group takes back
quota only for a job that is within its quotas of all that others could take back, and only from groups that are past
theirs. Together they could: one job evicts a second by QOS, which takes quota back from a third, which takes it from
the first. So a preemptible job takes quota back only for its first attempt, and never from a job that preempts.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from jobtrail.events.ids import SECOND_US, AttemptId
from jobtrail.events.spec import Resources
from jobtrail.projections.memory.nodes import Node, Share
from jobtrail.projections.memory.usage import Holding
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.placement import Shape
from jobtrail.services.core.scheduler.quotas import COUNTED, Allowance, Branch, Quotas


class Victim(NamedTuple):
    """An attempt that may be evicted, as one of its nodes has it."""

    attempt: AttemptId
    share: Share
    by_qos: bool
    """Otherwise it has borrowed quota."""
    is_lost: bool
    """Whether its job could not start again."""


class Departures:
    """What each group will have given back, once the attempts that are being preempted have ended."""

    def __init__(self, quotas: Quotas, holdings: Iterable[Holding] = (), earlier: "Departures | None" = None) -> None:
        self._quotas, self._earlier = quotas, earlier
        self._changes: defaultdict[Allowance, Counter[str]] = defaultdict(Counter)
        for holding in holdings:
            self.add(holding)

    def add(self, holding: Holding, sign: int = 1) -> None:
        branch = self._quotas.branch(holding.account[0])
        for allowance in (branch.own, *(each.whole for each in branch.lineage)):
            self._changes[allowance].subtract({name: sign * holding.amount(name) for name in COUNTED})

    def branched(self) -> "Departures":
        """A copy to which more can be added on trial."""
        return Departures(self._quotas, earlier=self)

    def change_of(self, allowance: Allowance) -> Resources:
        own = self._changes.get(allowance) or Counter()
        earlier = self._earlier.change_of(allowance) if self._earlier else {}
        return {name: own[name] + earlier.get(name, 0) for name in COUNTED}


class Rights:
    """What the jobs of one group and shape may preempt. They either have had an attempt or have not."""

    def __init__(self, negotiator: Negotiator, branch: Branch, shape: Shape, *, has_run: bool) -> None:
        self._state, self._quotas = negotiator.state, negotiator.quotas
        self._branch, self._amounts = branch, shape.least
        policy, qos = self._state.policy, shape.needs.qos
        self._preempted = frozenset(policy.preempted_by(qos))
        self._is_preemptible = qos is not None and policy.qos[qos].preemptible
        self._reclaims = policy.preemption.reclaim and not (self._is_preemptible and has_run)
        self.evictable_us: int | None = None
        """The first time at which an attempt that it has passed over will have had its least run."""

    def __bool__(self) -> bool:
        return bool(self._preempted) or self.may_reclaim(self._amounts)

    def may_reclaim(self, amounts: Resources) -> bool:
        has_quota = self._reclaims and any(map(amounts.get, self._branch.named))
        return has_quota and not self._would_borrow(self._branch.own, amounts)

    def victims_on(self, node: Node, short: Collection[str], departures: Departures, now_us: int) -> Iterator[Victim]:
        """The youngest first. All may be evicted together, as it gives only as many of a group as have borrowed."""
        departures, may_reclaim = departures.branched(), self.may_reclaim(self._amounts)
        lent = [name for name in self._branch.named if name in short] if may_reclaim else []
        for attempt, share in sorted(node.attempts.items(), key=lambda pair: pair[1].matched_at, reverse=True):
            by_qos = share.holding.qos in self._preempted
            if share.notice or not (by_qos or (lent and self._has_borrowed(share.holding, lent, departures))):
                continue
            submission, job = self._state.queue.live_job(attempt)
            wide = self._state.wide.get(attempt)
            if job.stop or job.phase in ("stage_out", "epilog") or (wide and wide.results):  # it is ending anyway
                continue
            if (evictable_us := (job.started_us or job.entered_us) + self._min_run_us(share.holding.qos)) > now_us:
                self.evictable_us = min(evictable_us, self.evictable_us or evictable_us)
                continue
            if may_reclaim:
                departures.add(share.holding)
            yield Victim(attempt, share, by_qos, is_lost=not submission.specs[job.spec_at].requeue)

    def _would_borrow(self, allowance: Allowance, amounts: Resources) -> bool:
        return any(amounts.get(name) and name in self._quotas.named for name in allowance.exceeded(amounts))

    def _has_borrowed(self, holding: Holding, lent: list[str], departures: Departures) -> bool:
        """Whether it holds one of these past its group's quota, at every level up to where that meets ours."""
        if self._is_preemptible and self._state.policy.preempted_by(holding.qos):
            return False
        ours, theirs = self._branch, self._quotas.branch(holding.account[0])
        if any(self._would_borrow(each.whole, self._amounts) for each in ours.lineage if each not in theirs.lineage):
            return False
        borrowed = set(filter(holding.amount, lent))
        for allowance in (theirs.own, *(each.whole for each in theirs.lineage if each not in ours.lineage)):
            borrowed.intersection_update(allowance.exceeded(departures.change_of(allowance)))
        return bool(borrowed)

    def _min_run_us(self, name: str | None) -> int:
        policy = self._state.policy
        own_s = policy.qos[name].min_run_s if name in policy.qos else None
        return SECOND_US * (policy.preemption.min_run_s if own_s is None else own_s)
