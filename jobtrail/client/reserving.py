"""Reservations: from keywords to commands, and from the pool's records to rows."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, TypedDict

from msgspec.structs import asdict

from jobtrail import units
from jobtrail.client.keywords import check_keywords
from jobtrail.client.rows import Row, time_of
from jobtrail.client.values import UNLIMITED, Duration, When, coming_us, mib, seconds
from jobtrail.events.commands import CreateReservation, ModifyReservation
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.reservations import Flag, Override, Reservation, Terms

Names = str | Iterable[str]

_PER_TASK = ("cpus_per_task", "memory_per_task_mib", "gpus_per_task")


class ReservationOptions(TypedDict, total=False):
    hosts: Names | None
    users: Names | None
    groups: Names | None
    start: When | None
    end: When | None
    duration: Duration | None
    tasks: int | None
    cpus_per_task: int | None
    memory_per_task: str | float | None
    gpus_per_task: int | None
    flags: Names | None
    force: bool
    reason: str
    dry_run: bool


class ReservationRow(Row, frozen=True):
    """The terms in force, and beside them what was asked and what an admin has changed."""

    id: str
    state: Literal["pending", "active", "deleted"]
    start: datetime
    end: datetime | None
    hosts: list[str]
    places: dict[str, int]
    """The tasks on each host."""
    tasks: int
    missing: int
    """Further tasks, which have found no place yet."""
    cpus_per_task: int | None
    memory_per_task_mib: int | None
    gpus_per_task: int | None
    users: list[str]
    groups: list[str]
    flags: list[Flag]
    rule: str | None
    overridden: bool
    asked: dict[str, Any]
    override: dict[str, Any]


def creation(name: str, options: ReservationOptions) -> CreateReservation:
    fields, duration_s = _fields(options)
    start_us = fields.setdefault("start_us", now_us())
    if duration_s is not None:
        fields["end_us"] = start_us + duration_s * SECOND_US
    return CreateReservation(name, Terms(**fields), **_manner(options))


def modification(reservation: str, options: ReservationOptions) -> ModifyReservation:
    fields, duration_s = _fields(options)
    if not fields and duration_s is None:
        raise Invalid("say what to change, such as the hosts, the start or the users")
    fields |= {name: None for name in _PER_TASK if fields.get(name) == 0}
    return ModifyReservation(reservation, Override(**fields), duration_s, **_manner(options))


def joined(names: Names) -> str:
    return names if isinstance(names, str) else ",".join(names)


def reservation_row(reservation: Reservation, all_nodes: list[str]) -> ReservationRow:
    places = dict.fromkeys(all_nodes, 1) if reservation.places is None else reservation.places
    return ReservationRow(
        id=reservation.id,
        state="deleted" if reservation.deleted else "active" if reservation.started else "pending",
        places=places,
        missing=reservation.missing,
        rule=reservation.name if reservation.slot else None,
        overridden=reservation.overridden,
        asked=_plain(asdict(reservation.asked)),
        override=_plain(reservation.override.fields),
        **_plain(asdict(reservation.terms) | {"hosts": list(places), "tasks": sum(places.values())}),
    )


def _plain(terms: Mapping[str, Any]) -> dict[str, Any]:
    """The terms as a row has them: with datetimes and lists."""
    plain: dict[str, Any] = {}
    for name, value in terms.items():
        if name.endswith("_us"):
            plain[name.removesuffix("_us")] = time_of(value)
        else:
            plain[name] = list(value) if isinstance(value, tuple) else value
    return plain


def _manner(options: ReservationOptions) -> dict[str, Any]:
    return {"reason": options.get("reason", ""), "dry_run": options.get("dry_run", False)}


def _fields(options: ReservationOptions) -> tuple[dict[str, Any], int | None]:
    """The terms that the options set, and the duration if they give one."""
    check_keywords(options, ReservationOptions)
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    fields = {name: given[name] for name in ("tasks", *_PER_TASK) if name in given}
    fields |= {name: _names(given[name]) for name in ("users", "groups") if name in given}
    if "hosts" in given:
        fields["hosts"] = joined(given["hosts"])
    if "memory_per_task" in given:
        fields["memory_per_task_mib"] = mib(given["memory_per_task"])
    if "flags" in given or given.get("force"):
        force = ["force"] if given.get("force") else []
        fields["flags"] = units.parse_flags([*_names(given.get("flags", ())), *force])
    if "start" in given:
        fields["start_us"] = coming_us(given["start"])
    if "end" in given:
        if "duration" in given:
            raise Invalid("give an end or a duration, not both")
        fields["end_us"] = coming_us(given["end"], after_us=fields.get("start_us"))
    if (duration := given.get("duration")) == UNLIMITED:
        return fields | {"end_us": None}, None
    return fields, None if duration is None else math.ceil(seconds(duration))


def _names(names: Names) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, joined(names).split(",")))))
