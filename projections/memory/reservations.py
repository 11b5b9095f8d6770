"""The reservations that have not ended."""

from collections.abc import Container

from msgspec import Struct, field

from jobtrail.events.catalog import ReservationCreated, ReservationEnded, ReservationEvent
from jobtrail.events.reservations import Reservation

_NEVER_US = 2**62


class Calendar(Struct):
    """The reservations by id, and what the standing ones must remember of their past instances."""

    reservations: dict[str, Reservation] = field(default_factory=dict)
    instances_made: dict[str, int] = field(default_factory=dict)
    """How many instances each standing reservation has had, so that no id is used twice."""
    spent_slots: dict[tuple[str, str], int] = field(default_factory=dict)
    """The slots whose instance an override ended early, each until the end that its recurrence gave."""

    def copy(self) -> "Calendar":
        return Calendar(dict(self.reservations), dict(self.instances_made), dict(self.spent_slots))

    def keep_slots_of(self, standing: Container[str]) -> None:
        self.spent_slots = {
            (name, slot): until_us for (name, slot), until_us in self.spent_slots.items() if name in standing
        }

    def apply(self, event: ReservationEvent, time_us: int) -> None:
        reservation = event.reservation
        if isinstance(event, ReservationCreated) and reservation.slot:
            self.instances_made[reservation.name] = int(reservation.id.partition(".")[2])
        if not isinstance(event, ReservationEnded):
            self.reservations[reservation.id] = reservation
            return
        del self.reservations[reservation.id]
        self.spent_slots = {slot: until_us for slot, until_us in self.spent_slots.items() if until_us > time_us}
        end_us = reservation.terms.end_us
        if reservation.slot and reservation.overridden and end_us is not None and end_us <= time_us:
            self.spent_slots[reservation.name, reservation.slot] = reservation.asked.end_us or _NEVER_US
