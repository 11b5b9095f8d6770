"""The pool-wide bounds on a job: its group's quota, its owner's limits, and named limits such as licences."""

from typing import NamedTuple

from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.scheduler.backlog import Submitter
from jobtrail.services.core.scheduler.needs import Amounts


class Ceiling(NamedTuple):
    name: str
    unit: str
    most: int
    used: int
    wanted: int

    @property
    def is_hit(self) -> bool:
        return self.used + self.wanted > self.most

    def __str__(self) -> str:
        if self.wanted > self.most:
            return f"{self.name} is {self.most:,}{self.unit}, and the job needs {self.wanted:,}"
        return f"{self.name} is reached: {self.used:,} of {self.most:,}{self.unit} in use"


def ceilings(state: PoolState, submitter: Submitter, cpus: int, limits: Amounts = ()) -> list[Ceiling]:
    found = [
        Ceiling(f"the quota of {branch.name}, which takes no surplus,", " CPUs", branch.most_cpus, branch.used, cpus)
        for branch in submitter.branch.capped
    ]
    policy, user = submitter.policy, submitter.key[1]
    if policy.max_running is not None or policy.max_cpus is not None:
        load = state.usage.loads.get(user)
        if policy.max_running is not None:
            found.append(
                Ceiling(f"max_running for {user}", " jobs", policy.max_running, load.running if load else 0, 1)
            )
        if policy.max_cpus is not None:
            found.append(Ceiling(f"max_cpus for {user}", " CPUs", policy.max_cpus, load.cpus if load else 0, cpus))
    for name, amount in limits:
        used = state.usage.limits.get(name, 0)
        found.append(Ceiling(f"the pool's limit on {name}", "", state.policy.limits[name], used, amount))
    return found
