"""Each term of the order between groups and between users, for people to read."""

from collections import Counter, defaultdict

from jobtrail.events.ids import SECOND_US
from jobtrail.events.queries import Balance, GroupRow, LimitRow, Standings, SubmitterRow
from jobtrail.events.spec import CPUS, GPUS, MEMORY
from jobtrail.projections.memory.state import PoolState
from jobtrail.projections.memory.usage import Spending, payers
from jobtrail.services.core.scheduler.budgets import period_at
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.quotas import Allowance, Branch

NO_GROUP = "<none>"

_HOUR_S = 3600


def standings(negotiator: Negotiator, now_us: int) -> Standings:
    negotiator.set_time(now_us)
    state = negotiator.state
    weights = {
        submitter: submitter.weight(now_us, state.policy.half_life_s)
        for submitter in negotiator.backlog.submitters.values()
    }
    priority_sums: defaultdict[Branch, float] = defaultdict(float)
    waiting: Counter[Branch] = Counter()
    for submitter, weight in weights.items():
        priority_sums[submitter.branch] += bool(submitter.cpus or submitter.waiting_jobs) / weight
        for branch in submitter.branch.lineage or [submitter.branch]:
            waiting[branch] += submitter.waiting_cpus

    users = [
        SubmitterRow(
            user=submitter.key[1],
            group=submitter.key[0] or None,
            usage=weight / submitter.factor,
            factor=submitter.factor,
            priority=1 / weight,
            share=1 / weight / priority_sums[submitter.branch] if submitter.cpus or submitter.waiting_jobs else 0.0,
            used=submitter.cpus,
            demand=submitter.cpus + submitter.waiting_cpus,
            charge=submitter.charge,
            gpus=submitter.gpus,
            memory_mib=submitter.memory_mib,
        )
        for submitter, weight in sorted(weights.items(), key=lambda pair: (pair[1], pair[0].key))
    ]
    root, *branches = negotiator.quotas
    budgets = _balances(state, branches, now_us)
    groups = [_row(branch, branch.whole, waiting[branch], budgets.get(branch)) for branch in branches]
    if groups and (root.own.used[CPUS] or waiting[root]):
        groups.append(_row(root, root.own, waiting[root], None))
    limits = [LimitRow(name, most, state.usage.limits.get(name, 0)) for name, most in state.policy.limits.items()]
    return Standings(round(root.whole.quota[CPUS]), users, groups, limits)


def _row(branch: Branch, allowance: Allowance, waiting: int, budget: Balance | None) -> GroupRow:
    policy, quota, used = branch.policy, allowance.quota, allowance.used
    return GroupRow(
        branch.name or NO_GROUP,
        policy.quota,
        policy.share,
        quota[CPUS],
        used[CPUS],
        used[CPUS] + waiting,
        policy.accept_surplus,
        branch.factor,
        gpu_quota=quota[GPUS] if GPUS in branch.named else None,
        memory_quota_mib=quota[MEMORY] if MEMORY in branch.named else None,
        gpus=used[GPUS],
        memory_mib=used[MEMORY],
        budget=budget,
    )


def _balances(state: PoolState, branches: list[Branch], now_us: int) -> dict[Branch, Balance]:
    if not (budgeted := [branch for branch in branches if branch.policy.budget_hours is not None]):
        return {}
    live = {attempt: share for node in state.nodes.values() for attempt, share in node.attempts.items()}
    so_far_s: defaultdict[str, float] = defaultdict(float)
    for share in live.values():
        for name in payers(share.holding.account[0]):
            so_far_s[name] += share.holding.charge * max(0, now_us - share.matched_us) / SECOND_US
    balances = {}
    for branch in budgeted:
        name, period, budget = branch.name.lower(), branch.policy.budget_period, branch.policy.budget_hours or 0
        (start_us, end_us), spending = period_at(period, now_us), state.usage.spending.get(name) or Spending()
        spent = (spending.between(start_us, end_us) + so_far_s[name]) / _HOUR_S
        promised = max(0, spending.promised_s - so_far_s[name]) / _HOUR_S
        balances[branch] = Balance(budget, spent, promised, budget - spent - promised, period, end_us)
    return balances
