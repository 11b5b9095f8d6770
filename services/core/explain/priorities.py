"""Each term of the order between groups and between users, for people to read."""

from collections import Counter, defaultdict

from jobtrail.events.queries import GroupRow, LimitRow, Standings, SubmitterRow
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.quotas import Branch

NO_GROUP = "<none>"


def standings(negotiator: Negotiator, now_us: int) -> Standings:
    negotiator.set_time(now_us)
    state = negotiator.state
    weights = {
        submitter: submitter.weight(now_us, state.policy.half_life_s)
        for submitter in negotiator.backlog.submitters.values()
    }
    claims: defaultdict[Branch, float] = defaultdict(float)
    waiting: Counter[Branch] = Counter()
    for submitter, weight in weights.items():
        claims[submitter.branch] += bool(submitter.charged or submitter.waiting_jobs) / weight
        for branch in submitter.branch.lineage or [submitter.branch]:
            waiting[branch] += submitter.waiting_cpus

    users = [
        SubmitterRow(
            user=submitter.key[1],
            group=submitter.key[0] or None,
            usage=weight / submitter.factor,
            factor=submitter.factor,
            priority=1 / weight,
            share=1 / weight / claims[submitter.branch] if submitter.charged or submitter.waiting_jobs else 0.0,
            used=submitter.charged,
            demand=submitter.charged + submitter.waiting_cpus,
        )
        for submitter, weight in sorted(weights.items(), key=lambda pair: (pair[1], pair[0].key))
    ]
    root, *branches = negotiator.quotas
    groups = [_row(branch, branch.quota, branch.used, waiting[branch]) for branch in branches]
    if groups and (root.own_used or waiting[root]):
        groups.append(_row(root, root.own_quota, root.own_used, waiting[root]))
    limits = [LimitRow(name, most, state.usage.limits.get(name, 0)) for name, most in state.policy.limits.items()]
    return Standings(round(root.quota), users, groups, limits)


def _row(branch: Branch, quota: float, used: int, waiting: int) -> GroupRow:
    policy = branch.policy
    return GroupRow(
        branch.name or NO_GROUP,
        policy.quota,
        policy.share,
        quota,
        used,
        used + waiting,
        policy.accept_surplus,
        branch.factor,
    )
