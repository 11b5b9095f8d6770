"""The pool-wide bounds on a job: its group's quota, its owner's limits, and named limits such as licences."""

from jobtrail.events.blockers import Ceiling, GroupQuota, MaxCpus, MaxRunning, PoolLimit
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.scheduler.submitters import Submitter
from jobtrail.services.core.scheduler.width import Amounts


def ceilings(state: PoolState, submitter: Submitter, cpus: int, limits: Amounts = ()) -> list[Ceiling]:
    """Every bound on a job of the submitter's that takes so many CPUs, and so much of the pool's named limits."""
    found: list[Ceiling] = [
        GroupQuota(branch.name, branch.most_cpus, branch.used, cpus) for branch in submitter.branch.capped
    ]
    policy, (_, user) = submitter.policy, submitter.key
    if policy.max_running is not None or policy.max_cpus is not None:
        load = state.usage.loads.get(user)
        if policy.max_running is not None:
            found.append(MaxRunning(user, policy.max_running, load.running if load else 0, 1))
        if policy.max_cpus is not None:
            found.append(MaxCpus(user, policy.max_cpus, load.cpus if load else 0, cpus))
    for name, amount in limits:
        found.append(PoolLimit(name, state.policy.limits[name], state.usage.limits.get(name, 0), amount))
    return found
