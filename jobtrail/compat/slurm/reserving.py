"""`scontrol create`, `update` and `delete` of a reservation."""

import re
from collections.abc import Callable
from itertools import count
from typing import Any

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.client.reserving import ReservationRow
from jobtrail.compat.output import advise, complain
from jobtrail.compat.slurm.command import split
from jobtrail.events.commands import CreateReservation, DeleteReservation, ModifyReservation, Outcome
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import SECOND_US
from jobtrail.events.reservations import Flag, Override, Terms
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.environment import CLUSTER
from jobtrail.terminal.output import say

_NAMING = ("reservationname", "reservation", "res")
_FLAGS: dict[str, tuple[Flag, ...]] = {
    "IGNORE_JOBS": ("ignore_jobs",),
    "OVERLAP": ("ignore_reservations",),
    **dict.fromkeys(("MAINT", "MAINTENANCE"), ("ignore_reservations", "ignore_state")),
    **dict.fromkeys(("MAGNETIC", "PART_NODES", "REPLACE_DOWN", "SPEC_NODES", "STATIC_ALLOC"), ()),
}
_REPEATING = ("HOURLY", "DAILY", "WEEKDAY", "WEEKEND", "WEEKLY")


def _flags(text: str) -> tuple[Flag, ...]:
    words = split([text.upper()])
    for word in (word for word in words if word not in _FLAGS):
        hint = (
            "a reservation that repeats is a rule of the policy" if word in _REPEATING else f"use {', '.join(_FLAGS)}"
        )
        raise Invalid(f"{word[:80]} is not supported; {hint}")
    return tuple(dict.fromkeys(flag for word in words for flag in _FLAGS[word]))


def _admitted(text: str) -> tuple[str, ...]:
    if any(name.startswith(("+", "-")) for name in split([text])):
        raise Invalid("a reservation lists those whom it admits, and can deny nobody")
    return tuple(split([text]))


# Each of Slurm's keys, which may be abbreviated, with the term that it sets.
_KEYS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "Accounts": ("groups", _admitted),
    "CoreCnt": ("cores", values.positive),
    "Duration": ("duration_s", values.time_limit_s),
    "EndTime": ("end_us", values.moment_us),
    "Flags": ("flags", _flags),
    "NodeCnt": ("tasks", values.positive),
    "Nodes": ("hosts", lambda text: None if text.upper() in ("", "ALL") else text),
    "PartitionName": ("partition", str),
    "StartTime": ("start_us", values.moment_us),
    "Users": ("users", _admitted),
}
_LISTS = ("users", "groups", "hosts")


def is_meant(settings: dict[str, str]) -> bool:
    """Whether the settings are a reservation's. A job's may name one too."""
    return bool(settings.keys() & {*_NAMING}) and not settings.keys() & {"job", "jobid", "jobname", "name"}


async def create(settings: dict[str, str], link: Link) -> int:
    name, terms = _name(settings), await _terms(settings, None, link)
    if "start_us" not in terms or not terms.keys() & {"end_us", "duration_s"}:
        raise Invalid("a new reservation needs a StartTime, and an EndTime or a Duration")
    if duration_s := terms.pop("duration_s", None):
        terms["end_us"] = terms["start_us"] + duration_s * SECOND_US
    if not name:
        taken = {row.id for row in await Pool(link).reservations()}
        name = next(each for number in count(1) if (each := f"{CLUSTER}_{number}") not in taken)
    _pass_on(await link.send(CreateReservation(name, Terms(**terms), reason=_reason("create", settings))))
    say(f"Reservation created: {name}")
    return 0


async def update(settings: dict[str, str], link: Link) -> int:
    name = _name(settings)
    if not (row := next((row for row in await Pool(link).reservations() if row.id == name), None)):
        complain("Error updating the reservation: Requested reservation is invalid")
        return 1
    if not (terms := await _terms(settings, row, link)):
        raise Invalid("No changes specified")
    if "duration_s" in terms and terms["duration_s"] is None:
        terms["end_us"] = None
    duration_s = terms.pop("duration_s", None)
    _pass_on(
        await link.send(ModifyReservation(name, Override(**terms), duration_s, reason=_reason("update", settings)))
    )
    say("Reservation updated.")
    return 0


async def delete(settings: dict[str, str], link: Link) -> int:
    name = _name(settings)
    try:
        _pass_on(await link.send(DeleteReservation(name, reason="scontrol delete")))
    except Refused as refusal:
        if refusal.code != "not_found":
            raise
        complain(f"delete_reservation ReservationName={name}: Requested reservation is invalid")
        return 1
    return 0


def _name(settings: dict[str, str]) -> str:
    return next(filter(None, map(settings.get, _NAMING)), "")


def _reason(verb: str, settings: dict[str, str]) -> str:
    """A comment is kept in the history."""
    return settings.get("comment") or f"scontrol {verb}"


def _pass_on(outcome: Outcome) -> None:
    advise(*(f"scontrol: note: {note}" for note in outcome.notes))


async def _terms(settings: dict[str, str], present: ReservationRow | None, link: Link) -> dict[str, Any]:
    terms: dict[str, Any] = {}
    for typed, text in ((typed, text) for typed, text in settings.items() if typed not in (*_NAMING, "comment")):
        if len(keys := [key for key in _KEYS if key.lower().startswith(typed.replace("count", "cnt"))]) != 1:
            raise Invalid(f"Update of this parameter is not supported: {typed[:80]}; use {', '.join(keys or _KEYS)}")
        term, parse = _KEYS[keys[0]]
        try:
            is_step = present is not None and term in _LISTS and re.match("[+-]", text)
            terms[term] = parse(_stepped(getattr(present, term), text) if is_step else text)
        except Invalid as error:
            raise Invalid(f"Invalid {keys[0]} value: {error}") from None
    if (partition := terms.pop("partition", None)) and not terms.get("hosts"):
        if partition not in (known := (await link.policy()).partitions):
            raise Invalid(f"Invalid partition name specified: {partition[:80]}")
        terms["hosts"] = known[partition].hosts
    if cores := terms.pop("cores", None):
        nodes = terms.get("tasks") or len(values.hostnames(terms.get("hosts") or ""))
        terms |= {"cpus_per_task": -(-cores // nodes)} if nodes else {"tasks": cores, "cpus_per_task": 1}
    return terms


def _stepped(present: list[str], text: str) -> str:
    """A list after a change like `+ana,ben` or `+n1,-n[2-4]`. A sign holds until the next."""
    names, sign = dict.fromkeys(present), "+"
    for item in split([text]):
        sign, listed = item[0] if item[0] in "+-" else sign, item.lstrip("+-")
        given = dict.fromkeys(values.hostnames(listed) if "[" in listed else [listed])
        names = names | given if sign == "+" else {name: None for name in names if name not in given}
    if not names:
        raise Invalid("it would leave the list empty")
    return ",".join(names)
