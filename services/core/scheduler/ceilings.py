"""The pool-wide bounds on a job: its group's quota and budget, its owner's limits, and named ones such as licences."""

from collections.abc import Iterator

from jobtrail.events.blockers import (
    Ceiling,
    GroupBudget,
    GroupQuota,
    MaxCpus,
    MaxGpus,
    MaxMemory,
    MaxRunning,
    PoolLimit,
    QosLimit,
)
from jobtrail.events.ids import SECOND_US
from jobtrail.events.spec import CPUS, GPUS, MEMORY, Resources
from jobtrail.projections.memory.state import PoolState
from jobtrail.projections.memory.usage import Load, Spending, payers
from jobtrail.services.core.scheduler.budgets import period_at
from jobtrail.services.core.scheduler.charges import Charges
from jobtrail.services.core.scheduler.needs import Needs
from jobtrail.services.core.scheduler.placement import Shape, Shares, in_all
from jobtrail.services.core.scheduler.quotas import Branch, usable
from jobtrail.services.core.scheduler.submitters import Submitter
from jobtrail.services.core.scheduler.timeline import Timeline

_ONE_CPU = {CPUS: 1}
_NO_LOAD = Load()


class Ceilings:
    def __init__(self, state: PoolState, charges: Charges, timeline: Timeline) -> None:
        self._state, self._charges, self._timeline = state, charges, timeline
        self._counted_us = 0
        self._counted_s: dict[tuple[str, int], int] = {}

    def stop(self, submitter: Submitter) -> bool:
        """Whether not even the smallest job of the submitter's may start."""
        return submitter.is_bounded and any(ceiling.is_hit for ceiling in self._of_submitter(submitter, _ONE_CPU))

    def of(self, submitter: Submitter, shape: Shape, shares: Shares | None = None) -> list[Ceiling]:
        """Every bound on such a job of the submitter's: with these shares, or else with the least that it takes."""
        if not (submitter.is_bounded or shape.needs.limits or shape.needs.qos):
            return []
        if shares:
            return self.of_amounts(submitter, shape.needs, in_all(shares), shares[0].node)
        return self.of_amounts(submitter, shape.needs, shape.least)

    def of_amounts(self, submitter: Submitter, needs: Needs, amounts: Resources, head: str = "") -> list[Ceiling]:
        state, found = self._state, list(self._of_submitter(submitter, amounts))
        for name, amount in needs.limits:
            found.append(PoolLimit(name, state.policy.limits[name], state.usage.limits.get(name, 0), amount))
        if needs.qos:
            found += self._of_qos(submitter, needs.qos, amounts)
        if submitter.branch.budgeted and (charge := self._charges.of(amounts, needs, head)):
            found += (self._budget(branch, charge, needs.time_limit_s) for branch in submitter.branch.budgeted)
        return found

    def _of_submitter(self, submitter: Submitter, amounts: Resources) -> Iterator[Ceiling]:
        for branch in submitter.branch.capped:
            for name in branch.named:
                if wanted := amounts.get(name):
                    quota = usable(branch.whole.quota[name])
                    yield GroupQuota(branch.name, quota, branch.whole.used[name], wanted, resource=name)
        policy, (_, user) = submitter.policy, submitter.key
        load = self._state.usage.loads.get(user, _NO_LOAD)
        for kind, most, used, wanted in (
            (MaxRunning, policy.max_running, load.running, 1),
            (MaxCpus, policy.max_cpus, load.cpus, amounts[CPUS]),
            (MaxGpus, policy.max_gpus, load.gpus, amounts.get(GPUS)),
            (MaxMemory, policy.max_memory_mib, load.memory_mib, amounts.get(MEMORY)),
        ):
            if most is not None and wanted:
                yield kind(user, most, used, wanted)

    def _of_qos(self, submitter: Submitter, name: str, amounts: Resources) -> Iterator[Ceiling]:
        qos, (_, user) = self._state.policy.qos[name], submitter.key
        load = self._state.usage.qos_loads.get((name, user), _NO_LOAD)
        for resource, most, used, wanted in (
            ("jobs", qos.max_running, load.running, 1),
            (CPUS, qos.max_cpus, load.cpus, amounts[CPUS]),
            (GPUS, qos.max_gpus, load.gpus, amounts.get(GPUS)),
            (MEMORY, qos.max_memory_mib, load.memory_mib, amounts.get(MEMORY)),
        ):
            if most is not None and wanted:
                yield QosLimit(user, most, used, wanted, qos=name, resource=resource)

    def _unpromised_s(self, group: str, count: int) -> int:
        """The charges so far of the group's attempts that have no time limit, as they began before its budget did."""
        key, now_us = (group, count), self._timeline.now_us
        if self._counted_us != now_us:
            self._counted_us, self._counted_s = now_us, {}
        if key not in self._counted_s:
            nodes = self._state.nodes.values()
            live = {name: each for node in nodes for name, each in node.attempts.items() if not each.holding.promised_s}
            own = (each for each in live.values() if group in payers(each.holding.account[0]))
            self._counted_s[key] = round(
                sum(each.holding.charge * (now_us - each.matched_us) for each in own) / SECOND_US
            )
        return self._counted_s[key]

    def _budget(self, branch: Branch, charge: float, limit_s: int | None) -> GroupBudget:
        """A job counts with its whole time limit until it has ended, so that no budget is ever overdrawn."""
        start_us, end_us = period_at(branch.policy.budget_period, self._timeline.now_us)
        spending = self._state.usage.spending.get(branch.name.lower()) or Spending()
        most_s, used_s = round(3600 * (branch.policy.budget_hours or 0)), spending.between(start_us, end_us)
        if spending.unlimited:
            used_s += self._unpromised_s(branch.name.lower(), spending.unlimited)
        wanted_s = round(charge * limit_s) if limit_s else most_s + 1
        return GroupBudget(
            branch.name, most_s, used_s + spending.promised_s, wanted_s, until_us=end_us, needs_time_limit=not limit_s
        )
