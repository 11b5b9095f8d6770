"""The tree of groups: what each is entitled to, what it uses, and which is the most starved."""

import math
from collections.abc import Iterator

from jobtrail.events.policy import Group, Policy

QuotaRank = tuple[float, ...]

_WITHIN_QUOTA, _UNGROUPED, _ON_SURPLUS = range(3)


class Branch:
    """A group in the tree of quotas. Its own jobs compete with its children, with the quota that those leave."""

    def __init__(self, name: str, policy: Group, parent: "Branch | None") -> None:
        self.name, self.policy, self.parent = name, policy, parent
        self.children: list[Branch] = []
        self.lineage: list[Branch] = [self, *parent.lineage] if parent else []
        """The group itself and its ancestors, but for the root."""
        self.capped = [branch for branch in self.lineage if not branch.policy.accept_surplus]
        self.factor: float = policy.priority_factor or (parent.factor if parent else 1.0)
        self.quota = self.own_quota = 0.0
        self.used = self.own_used = 0

    @property
    def most_cpus(self) -> int:
        """The CPUs that it may use without surplus. A quota that was scaled to under one CPU can still run one."""
        return max(math.floor(self.quota + 1e-9), math.ceil(min(self.quota, 1)))

    def quota_rank(self) -> QuotaRank:
        """The group's place among the others. The lowest goes first.

        Nothing is handed out in advance. A group that has no job to start takes no turn, which lends its quota. Past
        their quotas, groups level out at equal use for their quota, from the top of the tree down, which gives
        surplus to siblings first and in proportion to quota.
        """
        if self.own_used < self.own_quota:
            tier = _WITHIN_QUOTA if self.parent else _UNGROUPED
            return tier, self.own_used / self.own_quota
        rank: list[float] = [_ON_SURPLUS]
        for branch in reversed(self.lineage):
            rank += _fullness(branch.used, branch.quota)
        return *rank, *_fullness(self.own_used, self.own_quota)

    def charge(self, cpus: int) -> None:
        self.own_used += cpus
        for branch in self.lineage:
            branch.used += cpus

    def divide(self, quota: float) -> None:
        """Takes this quota, and divides it among the children.

        Static quotas first, then shares of the rest. Either kind is scaled down if it asks for too much.
        """
        static = sum(child.policy.quota or 0 for child in self.children)
        shares = sum(child.policy.share or 0 for child in self.children)
        for child in self.children:
            fixed = (child.policy.quota or 0) * min(1, quota / (static or 1))
            child.divide(fixed + (child.policy.share or 0) * max(0, quota - static) / max(1, shares))
        left = quota - sum(child.quota for child in self.children)
        self.quota, self.own_quota = quota, left if left > 1e-6 else 0.0


class Quotas:
    """The tree of the policy's groups, over the CPUs that the nodes offer."""

    def __init__(self, policy: Policy) -> None:
        self.root = Branch("", Group(), None)
        self._branches = {"": self.root}
        for name in sorted(policy.groups, key=lambda name: name.lower().split(".")):
            parent = self._branches[name.rpartition(".")[0].lower()]
            branch = self._branches[name.lower()] = Branch(name, policy.groups[name], parent)
            parent.children.append(branch)
        self._offered: dict[str, int] = {}
        self._pool_cpus = 0

    def __iter__(self) -> Iterator[Branch]:
        """Every group, parents before their children."""
        return iter(self._branches.values())

    def branch(self, group: str) -> Branch:
        """The branch of a group. One that the policy has lost falls to its nearest ancestor."""
        name = group.lower()
        while name not in self._branches:
            name = name.rpartition(".")[0]
        return self._branches[name]

    def offer(self, node: str, cpus: int) -> None:
        self._pool_cpus += cpus - self._offered.get(node, 0)
        self._offered[node] = cpus

    def refresh(self) -> None:
        """Divides the pool's CPUs anew, if their number has changed."""
        if self.root.quota != self._pool_cpus:
            self.root.divide(self._pool_cpus)


def _fullness(used: int, quota: float) -> tuple[float, float]:
    """How much of its quota a group uses, as a sort key.

    Those with no quota come after all others, and take turns among themselves.
    """
    return (used / quota, 0) if quota else (math.inf, used)
