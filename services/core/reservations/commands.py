"""An admin's commands on reservations."""

import re

from msgspec import UNSET
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.catalog import (
    Event,
    ReservationCreated,
    ReservationEnded,
    ReservationModified,
    ReservationReset,
)
from jobtrail.events.commands import (
    CreateReservation,
    DeleteReservation,
    ModifyReservation,
    Outcome,
    ResetReservation,
)
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import SECOND_US, abbreviated
from jobtrail.events.reservations import Override, Reservation, Terms
from jobtrail.events.wording import format_time
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import Decision
from jobtrail.services.core.commands.unknown_names import unknown
from jobtrail.services.core.commands.users import check_admin
from jobtrail.services.core.reservations import placement

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")


def check_reservation_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Invalid(f"{name[:80]!r} is not a valid name for a reservation: use up to 64 letters, digits, _ and -")


def create(state: PoolState, actor: str, command: CreateReservation, now_us: int) -> Decision:
    check_admin(state, actor, "make a reservation")
    check_reservation_name(command.name)
    reservations = state.calendar.reservations
    if command.name in reservations or command.name in state.policy.reservations:
        raise Refused("conflict", f"there is a reservation {command.name} already; modify it, or choose another name")
    if len(reservations) >= limits.RESERVATIONS:
        raise Invalid(f"a pool has at most {limits.RESERVATIONS:,} reservations at a time")
    new = _placed(state, Reservation(command.name, command.terms), now_us)
    return Decision([ReservationCreated(new)], Outcome(1, notes=_warnings(state, command.terms)))


def modify(state: PoolState, actor: str, command: ModifyReservation, now_us: int) -> Decision:
    check_admin(state, actor, "modify a reservation")
    old, *more = _named(state, command.reservation)
    if more or old.id != command.reservation:
        ids = abbreviated(each.id for each in (old, *more))
        raise Invalid(f"{old.name} is a rule: change it with `jobtrail config apply`, or name an instance: {ids}")
    fields, before = command.change.fields, old.terms
    start_us = fields.get("start_us", before.start_us)
    if command.duration_s is not None:
        if command.change.end_us is not UNSET:
            raise Invalid("give an end or a duration, not both")
        fields["end_us"] = start_us + command.duration_s * SECOND_US
    elif "start_us" in fields and before.end_us is not None:
        fields.setdefault("end_us", start_us + before.end_us - before.start_us)
    if not fields:
        raise Invalid("say what to change, such as the hosts, the start or the users")
    if "end_us" in fields:  # or a change of the recurrence could move the start past it
        fields["start_us"] = start_us
    new = replace(old, override=replace(old.override, **fields), deleted=False)
    if new == old:
        return Decision([], Outcome())
    new = _placed(state, new, now_us)
    return Decision([ReservationModified(new)], Outcome(1, notes=_warnings(state, new.terms)))


def reset(state: PoolState, actor: str, command: ResetReservation, now_us: int) -> Decision:
    check_admin(state, actor, "reset a reservation")
    events: list[Event] = []
    after = dict(state.calendar.reservations)
    edited = [each for each in _named(state, command.reservation) if each.overridden]
    for old in edited:
        del after[old.id]
    for old in edited:
        new = replace(old, override=Override(), deleted=False, places=None)
        new = replace(new, started=old.started and new.asked.start_us <= now_us)
        after[new.id] = placement.placed(state, after.values(), new, now_us, strictly=True)
        events.append(ReservationReset(after[new.id]))
    return Decision(events, Outcome(len(events)))


def delete(state: PoolState, actor: str, command: DeleteReservation) -> Decision:
    check_admin(state, actor, "delete a reservation")
    if command.reservation in state.policy.reservations:
        raise Invalid(
            f"{command.reservation} is a rule: take it out of the policy with `jobtrail config apply`, "
            "or name one of its instances"
        )
    [old] = _named(state, command.reservation)
    if old.deleted:
        return Decision([], Outcome())
    if not old.slot:
        return Decision([ReservationEnded(old, reason=command.reason or "deleted")], Outcome(1))
    note = f"later instances follow the rule, and `jobtrail reservation reset {old.id}` brings this one back"
    deleted = replace(old, deleted=True, started=False, places={}, missing=0)
    return Decision([ReservationModified(deleted, reason=command.reason or "deleted")], Outcome(1, notes=(note,)))


def _named(state: PoolState, name: str) -> list[Reservation]:
    """The reservation with this id, or every instance of the standing one with this name."""
    reservations = state.calendar.reservations
    if not (found := [each for each in reservations.values() if name in (each.id, each.name)]):
        raise unknown("reservation", name, reservations)
    return found


def _placed(state: PoolState, wanted: Reservation, now_us: int) -> Reservation:
    """The reservation with its places. Raises Invalid for bad terms, and Refused for a conflict."""
    terms = wanted.terms
    placement.check(terms)
    if not all(0 <= time_us <= limits.LATEST_US for time_us in (terms.start_us, terms.end_us or 0)):
        raise Invalid("a reservation's times must be between 1970 and 2200")
    if terms.end_us is not None and terms.end_us <= max(terms.start_us, now_us):
        before = (
            f"before it starts at {format_time(terms.start_us)}" if terms.end_us <= terms.start_us else "in the past"
        )
        raise Invalid(f"the reservation would end at {format_time(terms.end_us)}, {before}")
    for group in terms.groups:
        if state.policy.groups and group.lower() not in map(str.lower, state.policy.groups):
            raise unknown("group", group, state.policy.groups)
    wanted = replace(wanted, started=wanted.started and terms.start_us <= now_us)
    old = state.calendar.reservations.get(wanted.id)
    if old and not old.deleted and _only_admits_more(old.terms, terms):
        return wanted
    return placement.placed(state, state.calendar.reservations.values(), wanted, now_us, strictly=True)


def _only_admits_more(old: Terms, new: Terms) -> bool:
    is_wider = {*old.users} <= {*new.users} and {*old.groups} <= {*new.groups}
    return is_wider and replace(old, users=new.users, groups=new.groups) == new


def _warnings(state: PoolState, terms: Terms) -> tuple[str, ...]:
    """Notes on what may be a slip, but may also be meant."""
    if unknown_users := [user for user in terms.users if user not in state.users]:
        return (f"it admits users that the pool does not have yet: {abbreviated(unknown_users)}",)
    return () if terms.users or terms.groups else ("it admits nobody, so it is maintenance",)
