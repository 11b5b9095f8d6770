"""A pool's policy. The TOML file has the same keys, less the units at their ends."""

import re
from typing import Literal

from msgspec import field

from jobtrail.events.record import Record
from jobtrail.events.reservations import StandingRule
from jobtrail.events.spec import ProcessLimit, Rules

UNIX_GROUP = "@"
"""Comes before the name of one in a list of members."""
EVERYBODY = "*"

BudgetPeriod = Literal["day", "week", "month", "quarter", "year"]

Weights = dict[str, float]
"""What one unit of each resource is charged. The unit of `memory` is a GiB."""


class Group(Record, frozen=True):
    """A group's part of the pool, and who may submit to it."""

    quota: int | None = None
    """In CPUs."""
    share: float | None = None
    """Of what the parent has left after its children's static quotas."""
    accept_surplus: bool = True
    priority_factor: float | None = None
    """By default the parent's, and 1 at the top."""
    members: tuple[str, ...] | None = None
    """Users, and Unix groups as `@name`. By default the parent's, and everybody at the top."""
    gpu_quota: int | None = None
    memory_quota_mib: int | None = None
    budget_hours: float | None = None
    """The most that its jobs, and its descendants', may be charged in one period."""
    budget_period: BudgetPeriod = "month"


class Partition(Record, frozen=True):
    """A named set of nodes, with its time limits and who may use it."""

    hosts: str
    default: bool = False
    """Jobs that name no partition go here."""
    default_time_s: int | None = None
    max_time_s: int | None = None
    members: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = None
    """With either of these, it is only for those users and for the jobs of those groups."""
    weights: Weights = field(default_factory=dict)
    """In place of the pool's."""


class Qos(Record, frozen=True):
    """A quality of service: terms that a job may ask for."""

    default: bool = False
    priority: int = 0
    """Jobs of a higher one go before all those of a lower."""
    members: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = None
    """As for a partition."""
    charge_factor: float = 1.0
    max_time_s: int | None = None
    max_running: int | None = None
    max_cpus: int | None = None
    max_gpus: int | None = None
    max_memory_mib: int | None = None
    """These four are for each user."""
    preemptible: bool = False
    preempts: bool | tuple[str, ...] = False
    """Every other QOS that is preemptible, or those named."""
    min_run_s: int | None = None
    """In place of the pool's."""


class Preemption(Record, frozen=True):
    """When a running job may be evicted for a waiting one."""

    reclaim: bool = False
    """Whether a group evicts the jobs that have borrowed its quota."""
    min_run_s: int = 0
    """For which an attempt is safe."""
    grace_s: int = 60
    """The longest time between a job's warning signal and its stop."""


class UserPolicy(Record, frozen=True):
    """A user's priority and limits."""

    priority_factor: float | None = None
    max_queued: int | None = None
    """Jobs that have not ended."""
    max_running: int | None = None
    max_cpus: int | None = None
    max_stored_mib: int | None = None
    """Environments and scripts. By default `limits.STORED_PER_USER_MIB`."""
    max_gpus: int | None = None
    max_memory_mib: int | None = None


class BlackHoles(Record, frozen=True):
    """When a node on which jobs keep failing is quarantined."""

    enabled: bool = True
    failures: int = 3
    """In a row, before a node is shunned; and the least evidence on which it is quarantined."""
    max_share: float = 0.25
    cool_down_s: int = 600
    """Before the first probe. It doubles with each that fails."""
    window_s: int = 3600
    """For how long another user's success shows that the node works for others."""


class Notifications(Record, frozen=True):
    """Where the notifier sends word.

    Each URL is one for Apprise. As the policy is in the log, `file:PATH` or `env:NAME` can stand for one that is kept
    on the notifier's machine.
    """

    mail: str | None = None
    """The URL of the mail server."""
    domain: str | None = None
    """Of every mailbox that names none, such as a user's own."""
    allowed_domains: tuple[str, ...] | None = None
    """The others at which users may name mailboxes. By default any."""
    job_webhooks: tuple[str, ...] = ()
    admin_mailboxes: tuple[str, ...] = ()
    admin_webhooks: tuple[str, ...] = ()
    large_removal: int = 1000
    """The fewest jobs of whose removal at once the admins are told."""
    interval_s: int = 300
    """Between the messages to a receiver that has had many. What comes meanwhile is merged."""

    def address(self, mailbox: str) -> str:
        """The mailbox with its domain, which is in lower case."""
        local_part, _, domain = mailbox.partition("@")
        return f"{local_part}@{(domain or self.domain or '').lower()}"

    def allows(self, mailbox: str) -> bool:
        """Whether a user may name it."""
        _, _, domain = self.address(mailbox).partition("@")
        return self.allowed_domains is None or domain in map(str.lower, (self.domain or "", *self.allowed_domains))


class Monitoring(Record, frozen=True):
    """What the pool must have to count as healthy."""

    controllers: int | None = None
    projectors: int | None = None
    """How many of each should run. By default two, once two have run at the same time."""
    certificate_notice_s: int = 30 * 86_400
    """How long before it expires a certificate is a problem."""


class Policy(Record, frozen=True):
    """All that an admin sets for a pool."""

    require_group: bool = False
    quota_nodes: str | None = None
    """An expression for the nodes whose CPUs the quotas divide. By default all that are up."""
    backfill: bool = True
    half_life_s: int = 86_400
    default_time_s: int | None = None
    default_memory_mib: int | None = None
    lease_s: int = 300
    kill_grace_s: int = 10
    retry_delay_s: int = 1
    max_retry_delay_s: int = 600
    rule_period_s: int = 5
    black_holes: BlackHoles = BlackHoles()
    rules: Rules = Rules()
    groups: dict[str, Group] = field(default_factory=dict)
    partitions: dict[str, Partition] = field(default_factory=dict)
    user_defaults: UserPolicy = UserPolicy()
    users: dict[str, UserPolicy] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)
    """Resources of the whole pool, such as licences."""
    reservations: dict[str, StandingRule] = field(default_factory=dict)
    max_time_s: int | None = None
    """For every job, in a partition or not."""
    launch_timeout_s: int = 600
    """For an attempt's prolog, and for its epilog."""
    transfer_timeout_s: int = 6 * 3600
    """For an attempt's stage-in, and for its stage-out."""
    propagate_except: tuple[ProcessLimit, ...] = ()
    """The soft limits that jobs take from their node, whatever their submitter's were."""
    weights: Weights = field(default_factory=dict)
    """With none, a job is charged its dominant share of the pool, in CPUs."""
    qos: dict[str, Qos] = field(default_factory=dict)
    preemption: Preemption = Preemption()
    order: Literal["priority", "learnt"] = "priority"
    max_passed_over_s: int = 2 * 86_400
    """In the learnt order, the age from which jobs go oldest first."""
    notifications: Notifications | None = None
    file_store_mib: int = 50 * 1024
    """The most that all staged files may take, on each server of the bus."""
    file_retention_s: int = 30 * 86_400
    monitoring: Monitoring = Monitoring()
    archive_after_s: int | None = None
    """The age at which commits move from the bus to the archive."""
    private_jobs: bool = False
    """Whether only a job's owner and admins see its texts: its name, arguments, paths and reasons."""
    munge_users: tuple[str, ...] = ()
    """Who may log in by MUNGE: Unix accounts, Unix groups as `@name`, or `*` for all."""

    @property
    def term_s(self) -> int:
        """How long a silent worker's jobs may live on."""
        return self.lease_s + self.kill_grace_s

    def for_user(self, name: str) -> UserPolicy:
        if (own := self.users.get(name)) is None:
            return self.user_defaults
        values = ((getattr(own, key), getattr(self.user_defaults, key)) for key in own.__struct_fields__)
        return UserPolicy(*(default if value is None else value for value, default in values))

    def preempted_by(self, name: str | None) -> list[str]:
        """The QOSs whose jobs those of this one may evict."""
        preempts = self.qos[name].preempts if name in self.qos else False
        if preempts is True:
            return [other for other, qos in self.qos.items() if qos.preemptible and other != name]
        return list(preempts or ())

    @property
    def member_lists(self) -> list[tuple[str, ...]]:
        holders: list[Group | Partition | Qos] = [*self.groups.values(), *self.partitions.values(), *self.qos.values()]
        return [holder.members for holder in holders if holder.members]


def lineage(group: str) -> list[str]:
    """The group's name, its parent's, and so on to the top."""
    parts = group.split(".")
    return [".".join(parts[:depth]) for depth in range(len(parts), 0, -1)]


def key_path(*keys: str) -> str:
    """A nested key as TOML writes it, like `groups."a.b".quota`."""
    return ".".join(key if re.fullmatch(r"[\w-]{1,200}", key) else f'"{key[:200]}"' for key in keys)
