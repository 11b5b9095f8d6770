"""A pool's policy. The TOML file has the same keys, less the units at their ends."""

import re

from msgspec import field

from jobtrail.events.reservations import StandingRule
from jobtrail.events.spec import ProcessLimit, Record, Rules


class Group(Record, frozen=True):
    quota: int | None = None
    """In CPUs."""
    share: float | None = None
    """Of what the parent has left after its children's static quotas."""
    accept_surplus: bool = True
    priority_factor: float | None = None
    """By default the parent's, and 1 at the top."""
    members: tuple[str, ...] | None = None
    """By default the parent's, and everybody at the top."""


class Partition(Record, frozen=True):
    hosts: str
    default: bool = False
    """Jobs that name no partition go here."""
    default_time_s: int | None = None
    max_time_s: int | None = None


class UserPolicy(Record, frozen=True):
    priority_factor: float | None = None
    max_queued: int | None = None
    """Jobs that have not ended."""
    max_running: int | None = None
    max_cpus: int | None = None
    max_stored_mib: int | None = None
    """Environments and scripts. By default `limits.STORED_PER_USER_MIB`."""


class BlackHoles(Record, frozen=True):
    enabled: bool = True
    failures: int = 3
    """In a row, before a node is shunned; and the least evidence on which it is quarantined."""
    max_share: float = 0.25
    cool_down_s: int = 600
    """Before the first probe. It doubles with each that fails."""
    window_s: int = 3600
    """For how long another user's success shows that the node works for others."""


class Policy(Record, frozen=True):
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

    @property
    def term_s(self) -> int:
        """How long a silent worker's jobs may live on."""
        return self.lease_s + self.kill_grace_s

    def for_user(self, name: str) -> UserPolicy:
        if (own := self.users.get(name)) is None:
            return self.user_defaults
        values = ((getattr(own, key), getattr(self.user_defaults, key)) for key in own.__struct_fields__)
        return UserPolicy(*(default if value is None else value for value, default in values))


def lineage(group: str) -> list[str]:
    """The group's name, its parent's, and so on to the top."""
    parts = group.split(".")
    return [".".join(parts[:depth]) for depth in range(len(parts), 0, -1)]


def key_path(*keys: str) -> str:
    """As TOML writes it, like `groups."a.b".quota`."""
    return ".".join(key if re.fullmatch(r"[\w-]{1,200}", key) else f'"{key[:200]}"' for key in keys)
