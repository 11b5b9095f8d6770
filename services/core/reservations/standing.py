"""What the clock and the policy's standing reservations do to the calendar. It never touches an override."""

from collections import Counter
from collections.abc import Container, Iterator
from itertools import islice

from msgspec.structs import asdict, replace

from jobtrail.events import recurrence
from jobtrail.events.catalog import (
    CalendarEvent,
    Event,
    Held,
    ReservationCreated,
    ReservationEnded,
    ReservationStarted,
    ReservationUpdated,
    Stopping,
)
from jobtrail.events.errors import Refused
from jobtrail.events.ids import AttemptId, Span, system_actor
from jobtrail.events.policy import key_path
from jobtrail.events.reasons import ReservationOver
from jobtrail.events.reservations import Claim, Reservation, StandingRule, Terms
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.reservations import Calendar
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import in_batches
from jobtrail.services.core.holds import system_hold
from jobtrail.services.core.reservations.placement import placed
from jobtrail.services.core.scheduler.occupancy import Occupant, ReservationView, occupants_of

CALENDAR_ACTOR = system_actor("reservations")


def next_due_us(state: PoolState, now_us: int) -> int | None:
    """When a reservation next begins or ends, or a slot of a standing one comes free."""
    reservations = state.calendar.reservations.values()
    starts = (each.terms.start_us for each in reservations if not (each.started or each.deleted))
    ends = (each.terms.end_us for each in reservations)
    slot_ends = (each.asked.end_us for each in reservations if each.slot)
    moments = (*starts, *ends, *slot_ends, *state.calendar.spent_slots.values())
    return min((moment_us for moment_us in moments if moment_us and moment_us > now_us), default=None)


def due_events(state: PoolState, now_us: int) -> Iterator[Event]:
    """The changes to the calendar that are due, then the evictions and holds that follow from them.

    Record each event before asking for the next.
    """
    for event in reconcile(state, state.policy.reservations, now_us):
        yield replace(event, actor=CALENDAR_ACTOR, cause=state.policy_at if event.reservation.slot else None)
    yield from (replace(stop, actor=CALENDAR_ACTOR) for stop in _evictions(state))
    yield from (replace(hold, actor=CALENDAR_ACTOR) for hold in _orphan_holds(state))


def reconcile(
    state: PoolState, standing: dict[str, StandingRule], now_us: int, strictly: Container[str] = ()
) -> list[CalendarEvent]:
    """The events that bring the calendar in line with the time and with these standing reservations.

    Those named in `strictly` are being applied by an admin, and a conflict of theirs raises Refused.
    """
    calendar, events = state.calendar.copy(), []

    def record(event: CalendarEvent) -> None:
        calendar.apply(event, now_us)
        events.append(event)

    wanted = {name: _wanted_instances(definition, now_us) for name, definition in standing.items()}
    for each in list(calendar.reservations.values()):
        if (end_us := each.terms.end_us) is not None and end_us <= now_us:
            record(ReservationEnded(each))
        elif each.slot and each.name not in standing:
            record(ReservationEnded(each, reason="its rule was removed"))
        elif each.slot and each.slot not in wanted[each.name] and not each.overridden:
            record(ReservationEnded(each, reason="its rule no longer has it"))
    for name, slots in wanted.items():
        try:
            for event in _instance_events(state, calendar, name, slots, now_us, strictly=name in strictly):
                record(event)
        except Refused as error:
            raise Refused(error.code, f"{key_path('reservations', name)}: {error}") from None
    for each in list(calendar.reservations.values()):
        if better := _better_placed(state, calendar, each, now_us):
            record(ReservationUpdated(better, reason="it found room for more of its tasks"))
            each = better
        if not (each.started or each.deleted) and each.terms.start_us <= now_us:
            record(ReservationStarted(replace(each, started=True)))
        elif each.started and each.terms.end_us is not None and each.terms.start_us > now_us:
            record(ReservationUpdated(replace(each, started=False), reason="the pool's clock was set back"))
    return events


def _evictions(state: PoolState) -> Iterator[Stopping]:
    """Stops for the jobs in a reservation's way. They began before it was made, or had their time extended."""
    begun = [each for each in state.calendar.reservations.values() if each.started and not each.deleted]
    active = [ReservationView.of(each) for each in begun if "ignore_jobs" not in each.terms.flags]
    if not active:
        return
    stops: dict[AttemptId, Stopping] = {}  # one for an attempt, however many of its nodes are reserved
    for node in state.nodes.values():
        if here := [reservation for reservation in active if reservation.covers(node.name)]:
            stops |= {stop.attempt: stop for stop in _evictions_on(state, node, here)}
    yield from stops.values()


def _evictions_on(state: PoolState, node: Node, reservations: list[ReservationView]) -> Iterator[Stopping]:
    kept: list[Occupant] = []
    for occupant in occupants_of(state, node):
        overlapping = [each for each in reservations if occupant.end_us > each.start_us]
        closed = [each for each in overlapping if not each.admits(occupant.identity)]
        if occupant.is_stopping or not closed:
            continue
        reserved = sum((Counter(reservation.amounts(node)) for reservation in closed), Counter())
        outsiders = [other for other in kept if not any(each.admits(other.identity) for each in closed)]
        used = sum((Counter(each.resources) for each in (occupant, *outsiders)), Counter())
        overbooked = (name for name in reserved if used[name] + reserved[name] > node.capacity.get(name, 0))
        if any(occupant.resources.get(name) for name in overbooked):
            yield Stopping(occupant.attempt, occupant.head, "eviction", reason=f"the reservation {closed[-1].id} began")
        else:
            kept.append(occupant)


def reservation_names(state: PoolState) -> set[str]:
    """Every name by which a job can ask for a reservation."""
    return {
        *state.policy.reservations,
        *(name for each in state.calendar.reservations.values() for name in (each.id, each.name)),
    }


def _better_placed(state: PoolState, calendar: Calendar, old: Reservation, now_us: int) -> Reservation | None:
    """The reservation with more of its tasks placed, or fewer on nodes that take no jobs. None if it cannot be."""

    def usable(reservation: Reservation) -> dict[str, int]:
        places, nodes = reservation.places or {}, state.nodes
        may_yet_join = reservation.terms.hosts is not None  # otherwise a node that is absent has been removed
        return {
            name: tasks for name, tasks in places.items() if (nodes[name].is_open if name in nodes else may_yet_join)
        }

    may_move = old.terms.tasks and "ignore_state" not in old.terms.flags and old.places and usable(old) != old.places
    if old.deleted or not (old.missing or may_move):
        return None
    new = placed(
        state,
        calendar.reservations.values(),
        replace(old, places=usable(old)) if may_move else old,
        now_us,
        strictly=False,
    )
    is_better = new.missing < old.missing or sum(usable(new).values()) > sum(usable(old).values())
    return new if is_better else None


def _orphan_holds(state: PoolState) -> list[Held]:
    """Holds for the jobs that are confined to a reservation that is no more, which would otherwise wait for ever."""
    names = reservation_names(state)
    orphans: dict[str, list[Span]] = {}
    for submission in state.queue.submissions.values():
        gone = {at: name for at, spec in submission.specs.items() if (name := spec.reservation) and name not in names}
        if not gone:
            continue
        for first, last, job in submission.live.runs:
            if job.state == "pending" and (name := gone.get(job.spec_at)):
                orphans.setdefault(name, []).append(Span(submission.id, first, last))
    return [system_hold(jobs, ReservationOver(name)) for name, spans in orphans.items() for jobs in in_batches(spans)]


def _wanted_instances(definition: StandingRule, now_us: int) -> dict[str, Terms]:
    """The terms of the instances that a standing reservation should have now, by slot."""
    claim = {name: value for name, value in asdict(definition).items() if name in Claim.__struct_fields__}
    windows = islice(recurrence.windows(definition, now_us), definition.depth)
    return {window.slot: Terms(window.start_us, window.end_us, **claim) for window in windows}


def _instance_events(
    state: PoolState, calendar: Calendar, name: str, slots: dict[str, Terms], now_us: int, *, strictly: bool
) -> Iterator[CalendarEvent]:
    """The events that create or update the instances of one standing reservation. Record each before the next."""
    existing = {each.slot: each for each in calendar.reservations.values() if each.name == name}
    for slot, terms in slots.items():
        old = existing.get(slot)
        if terms.end_us is None:  # a permanent instance begins when it is made
            terms = replace(terms, start_us=old.asked.start_us if old else now_us)
        is_settled = old.asked == terms if old else (name, slot) in calendar.spent_slots
        if is_settled:
            continue
        if old:
            new = replace(old, asked=terms, places=old.places if old.overridden else None)
            new = replace(new, started=old.started and new.terms.start_us <= now_us)
        else:
            new = Reservation(f"{name}.{calendar.instances_made.get(name, 0) + 1}", terms, slot)
        # Its other instances, which have yet to follow its change, are not in the way.
        others = [each for each in calendar.reservations.values() if each.name != name or each.overridden]
        if not new.deleted:
            new = placed(state, others, new, now_us, strictly=strictly and not new.overridden)
        yield ReservationUpdated(new, reason="its rule changed") if old else ReservationCreated(new)
