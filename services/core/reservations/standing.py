"""What the clock and the standing rules do to reservations. It never touches an override."""

from collections import Counter
from collections.abc import Container, Iterator
from itertools import islice

from msgspec.structs import asdict, replace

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
from jobtrail.events.ids import Span, system_actor
from jobtrail.events.policy import key_path
from jobtrail.events.reservations import Claim, Reservation, StandingRule, Terms
from jobtrail.projections.memory.reservations import Calendar
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import in_chunks
from jobtrail.services.core.reservations import recurrence
from jobtrail.services.core.reservations.placement import placed
from jobtrail.services.core.scheduler.occupancy import Occupant, ReservationView, occupants_of

CALENDAR_ACTOR = system_actor("reservations")


def next_due_us(state: PoolState, now_us: int) -> int | None:
    reservations = state.calendar.reservations.values()
    starts = (each.terms.start_us for each in reservations if not (each.started or each.deleted))
    ends = (end_us for each in reservations for end_us in (each.terms.end_us, each.asked.end_us if each.slot else None))
    moments = (*starts, *filter(None, ends), *state.calendar.spent_slots.values())
    return min((moment_us for moment_us in moments if moment_us > now_us), default=None)


def due_events(state: PoolState, now_us: int) -> Iterator[Event]:
    """Record each event before asking for the next."""
    for event in reconcile(state, state.policy.reservations, now_us):
        yield replace(event, actor=CALENDAR_ACTOR, cause=state.policy_at if event.reservation.slot else None)
    yield from (replace(stop, actor=CALENDAR_ACTOR) for stop in _evictions(state))
    yield from (replace(hold, actor=CALENDAR_ACTOR) for hold in _strandings(state))


def reconcile(
    state: PoolState, rules: dict[str, StandingRule], now_us: int, strictly: Container[str] = ()
) -> list[CalendarEvent]:
    """The rules in `strictly` are being applied, and a conflict of theirs raises Refused."""
    calendar, events = state.calendar.copy(), []

    def record(event: CalendarEvent) -> None:
        calendar.apply(event, now_us)
        events.append(event)

    wanted = {name: _wanted(rule, now_us) for name, rule in rules.items()}
    for each in list(calendar.reservations.values()):
        if (end_us := each.terms.end_us) is not None and end_us <= now_us:
            record(ReservationEnded(each))
        elif each.slot and each.name not in rules:
            record(ReservationEnded(each, reason="its rule was removed"))
        elif each.slot and each.slot not in wanted[each.name] and not each.overridden:
            record(ReservationEnded(each, reason="its rule no longer has it"))
    for name, slots in wanted.items():
        try:
            for event in _instances(state, calendar, name, slots, now_us, strictly=name in strictly):
                record(event)
        except Refused as error:
            raise Refused(error.code, f"{key_path('reservations', name)}: {error}") from None
    for each in list(calendar.reservations.values()):
        if better := _replaced(state, calendar, each, now_us):
            record(ReservationUpdated(each := better, reason="it found room for more of its tasks"))
        if not (each.started or each.deleted) and each.terms.start_us <= now_us:
            record(ReservationStarted(replace(each, started=True)))
        elif each.started and each.terms.end_us is not None and each.terms.start_us > now_us:
            record(ReservationUpdated(replace(each, started=False), reason="the pool's clock was set back"))
    return events


def _evictions(state: PoolState) -> Iterator[Stopping]:
    """Of jobs that are in a reservation's way. They began before it was made, or had their time extended."""
    active = [
        ReservationView.of(each) for each in state.calendar.reservations.values() if each.started and not each.deleted
    ]
    active = [reservation for reservation in active if "ignore_jobs" not in reservation.flags]
    for node in state.nodes.values() if active else ():
        kept: list[Occupant] = []
        here = [reservation for reservation in active if reservation.covers(node.name)]
        for occupant in occupants_of(state, node) if here else ():
            closed = [each for each in here if occupant.end_us > each.start_us and not each.admits(occupant.identity)]
            if occupant.is_stopping or not closed:
                continue
            reserved = sum((Counter(reservation.amounts(node)) for reservation in closed), Counter())
            outsiders = [
                occupant,
                *(other for other in kept if not any(each.admits(other.identity) for each in closed)),
            ]
            used = sum((Counter(each.resources) for each in outsiders), Counter())
            if any(
                occupant.resources.get(name) and used[name] + reserved[name] > node.capacity.get(name, 0)
                for name in reserved
            ):
                yield Stopping(occupant.attempt, node.name, "eviction", reason=f"the reservation {closed[-1].id} began")
            else:
                kept.append(occupant)


def reservation_names(state: PoolState) -> set[str]:
    return {
        *state.policy.reservations,
        *(name for each in state.calendar.reservations.values() for name in (each.id, each.name)),
    }


def _replaced(state: PoolState, calendar: Calendar, old: Reservation, now_us: int) -> Reservation | None:
    """With more of its tasks placed, or fewer on nodes that take no jobs, if it can be."""

    def usable(reservation: Reservation) -> dict[str, int]:
        places, nodes = reservation.places or {}, state.nodes
        return {name: tasks for name, tasks in places.items() if name not in nodes or nodes[name].is_open}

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


def _strandings(state: PoolState) -> list[Held]:
    """Holds for the jobs that are confined to a reservation that is no more, which would otherwise wait for ever."""
    names = reservation_names(state)
    stranded: dict[str, list[Span]] = {}
    for submission in state.queue.submissions.values():
        gone = {at: name for at, spec in submission.specs.items() if (name := spec.reservation) and name not in names}
        for first, last, job in submission.live.runs if gone else ():
            if job.state == "pending" and (name := gone.get(job.spec_at)):
                stranded.setdefault(name, []).append(Span(submission.id, first, last))
    return [
        Held(jobs, "system", reason=f"the reservation {name} has ended; `jobtrail edit --reservation ''` frees the job")
        for name, spans in stranded.items()
        for jobs in in_chunks(spans)
    ]


def _wanted(rule: StandingRule, now_us: int) -> dict[str, Terms]:
    claim = {name: value for name, value in asdict(rule).items() if name in Claim.__struct_fields__}
    windows = islice(recurrence.windows(rule, now_us), rule.depth)
    return {window.slot: Terms(window.start_us, window.end_us, **claim) for window in windows}


def _instances(
    state: PoolState, calendar: Calendar, name: str, slots: dict[str, Terms], now_us: int, *, strictly: bool
) -> Iterator[CalendarEvent]:
    existing = {each.slot: each for each in calendar.reservations.values() if each.name == name}
    for slot, terms in slots.items():
        old = existing.get(slot)
        if terms.end_us is None:  # a permanent instance begins when it is made
            terms = replace(terms, start_us=old.asked.start_us if old else now_us)
        if (old and old.asked == terms) or (not old and (name, slot) in calendar.spent_slots):
            continue
        if old:
            new = replace(old, asked=terms, places=old.places if old.overridden else None)
            new = replace(new, started=old.started and new.terms.start_us <= now_us)
        else:
            new = Reservation(f"{name}.{calendar.instances_made.get(name, 0) + 1}", terms, slot)
        # Instances of the rule that have yet to follow its change are not in the way.
        others = [each for each in calendar.reservations.values() if each.name != name or each.overridden]
        if not new.deleted:
            new = placed(state, others, new, now_us, strictly=strictly and not new.overridden)
        yield ReservationUpdated(new, reason="its rule changed") if old else ReservationCreated(new)
