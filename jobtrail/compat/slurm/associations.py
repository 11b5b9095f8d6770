"""The policy's groups and their members, as Slurm's tree of accounts and users."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.events.policy import Group, Policy, lineage
from jobtrail.events.queries import PriorityQuery, Standings, UserRow, Users, UsersQuery

ROOT = "root"
"""The account above all groups, and of the jobs that are in none."""


def id_of(*names: str | None) -> int:
    """A number for what Slurm numbers and the pool only names. It needs no query, and fits Slurm's columns."""
    return zlib.crc32("\0".join(name or "" for name in names).encode()) % 999_999 + 1


class Association(NamedTuple):
    group: str | None
    user: str | None = None
    """None for the account itself."""

    @property
    def account(self) -> str:
        return self.group or ROOT

    @property
    def id(self) -> int:
        return id_of(self.group, self.user)

    @property
    def parent(self) -> "Association | None":
        if self.user:
            return Association(self.group)
        return Association(self.group.rpartition(".")[0] or None) if self.group else None

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    def is_under(self, accounts: list[str]) -> bool:
        return ROOT in accounts or any(name in accounts for name in lineage(self.account))


class Site(NamedTuple):
    """What `sshare` and `sacctmgr` tell of."""

    policy: Policy
    users: list[UserRow]
    standings: Standings

    def tree(self) -> Iterator[Association]:
        """Each account is followed by its users, and then by the accounts below it."""
        groups = {name for group in self.policy.groups for name in lineage(group)}
        for group in (None, *sorted(groups, key=lambda name: name.split("."))):
            yield Association(group)
            yield from (Association(group, user.name) for user in self.users if self._may_use(user, group))

    def group(self, association: Association) -> Group:
        return self.policy.groups.get(association.group or "", Group())

    def shares(self, association: Association) -> int:
        """A group's are the CPUs of its quota."""
        quotas = {row.name: round(row.effective_quota) for row in self.standings.groups}
        return 1 if association.user else self.group(association).quota or quotas.get(association.group or "", 1)

    def _may_use(self, user: UserRow, group: str | None) -> bool:
        if group is None:
            return not self.policy.require_group
        lists = (self.policy.groups.get(name, Group()).members for name in lineage(group))
        return group in self.policy.groups and is_among(user, next((each for each in lists if each is not None), None))


def is_among(user: UserRow, members: tuple[str, ...] | None) -> bool:
    """None is everybody."""
    return members is None or user.name in members or any(f"@{name}" in members for name in user.unix_groups)


def without_root(chosen: list[Association]) -> list[Association]:
    """For a bare list of accounts. Snakemake takes it for those that a job may name, and no job can name root."""
    return [each for each in chosen if each.group]


async def site(link: Link) -> Site:
    policy = await link.policy()
    users = [user for user in (await link.ask(UsersQuery(), Users)).rows if not user.revoked]
    return Site(policy, users, await link.ask(PriorityQuery(), Standings))
