"""Reservations. What a rule or a command asked for, and what an admin changed afterwards, are separate records."""

from typing import Any, Literal

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict, replace

from jobtrail.events.record import Record
from jobtrail.events.spec import CPUS, GPUS, MEMORY, Resources

Flag = Literal["ignore_reservations", "ignore_jobs", "ignore_state", "ignore_idle_jobs"]
Period = Literal["day", "week", "infinity"]


class Claim(Record, frozen=True, kw_only=True):
    """What is reserved, and for whom. With nobody admitted it is maintenance."""

    hosts: str | None = None
    """By default any."""
    tasks: int | None = None
    """By default one on each host."""
    cpus_per_task: int | None = None
    memory_per_task_mib: int | None = None
    gpus_per_task: int | None = None
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()

    @property
    def task(self) -> Resources:
        """What one task takes. Empty if a task is a whole node."""
        amounts = {CPUS: self.cpus_per_task, MEMORY: self.memory_per_task_mib, GPUS: self.gpus_per_task}
        return {name: amount for name, amount in amounts.items() if amount}


class StandingRule(Claim, frozen=True):
    """When a standing reservation recurs, and how far ahead its instances are made."""

    period: Period = "day"
    depth: int = 2
    """How many instances exist at a time, the current one included."""
    timezone: str = "UTC"
    start: str | None = None
    end: str | None = None
    """Both like `22:00`, or for a week `Mon 08:00`."""
    days: tuple[str, ...] = ()


class Terms(Claim, frozen=True):
    start_us: int
    end_us: int | None = None


class Override(Record, frozen=True):
    """The terms to replace."""

    start_us: int | UnsetType = UNSET
    end_us: int | UnsetType | None = UNSET
    hosts: str | UnsetType | None = UNSET
    tasks: int | UnsetType | None = UNSET
    cpus_per_task: int | UnsetType | None = UNSET
    memory_per_task_mib: int | UnsetType | None = UNSET
    gpus_per_task: int | UnsetType | None = UNSET
    users: tuple[str, ...] | UnsetType = UNSET
    groups: tuple[str, ...] | UnsetType = UNSET
    flags: tuple[Flag, ...] | UnsetType = UNSET

    @property
    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not UNSET}


class Reservation(Record, frozen=True):
    """A one-off reservation, or an instance of a rule."""

    id: str
    """A one-off's name, or the rule's name, a dot and a number."""
    asked: Terms
    slot: str | None = None
    """Which occurrence of its rule this is, like `day 2026-03-08`."""
    override: Override = Override()
    deleted: bool = False
    """A deleted instance keeps its slot, or the rule would fill it again."""
    places: dict[str, int] | None = None
    """The tasks on each host. None is one on every node that the pool has."""
    missing: int = 0
    """Tasks that have found no place yet."""
    started: bool = False

    @property
    def name(self) -> str:
        return self.id.partition(".")[0]

    @property
    def terms(self) -> Terms:
        """The terms in force: those asked for, with the override on top."""
        return replace(self.asked, **self.override.fields)

    @property
    def overridden(self) -> bool:
        return self.deleted or bool(self.override.fields)
