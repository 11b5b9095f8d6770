"""The pool's time, which passes as real time does whatever happens to a machine's clock.

A machine's wall clock can be stepped by hours. Its boot clock cannot, and it runs on while the machine sleeps. So each
part keeps the pool's time as an offset from its boot clock, and learns that offset from the leading controller.
Readings travel in message headers, which a part of an earlier release ignores.
"""

import time

import msgspec
from nats.aio.msg import Msg

from jobtrail.events.ids import SECOND_US, now_us

TOLERANCE_US = SECOND_US
"""A wall clock this near to the pool's time is followed, which takes up the drift between machines."""

_HEADER = "Jobtrail-Clock"
_LONGEST_ROUND_TRIP_US = SECOND_US // 2  # an answer that took longer may have lain unread while we were paused
_BOOT_CLOCK = getattr(time, "CLOCK_BOOTTIME", None)


def uptime_us() -> int:
    """The boot clock, or on a system that has none, the monotonic one."""
    return (time.monotonic_ns() if _BOOT_CLOCK is None else time.clock_gettime_ns(_BOOT_CLOCK)) // 1000


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one part's clocks show."""

    wall_us: int
    pool_us: int | None = None
    """None if it has yet to learn the pool's time."""
    part: str = ""
    """Like `projector on head2`. A worker is known by its subject instead."""

    @property
    def headers(self) -> dict[str, str]:
        return {_HEADER: msgspec.json.encode(self).decode()}

    @classmethod
    def of(cls, message: Msg) -> "Reading | None":
        """None if the message has none that can be read."""
        try:
            return msgspec.json.decode((message.headers or {})[_HEADER], type=cls)
        except (KeyError, msgspec.DecodeError, UnicodeError):
            return None


class PoolClock:
    """One part's knowledge of the pool's time."""

    def __init__(self, offset_us: int | None = None) -> None:
        self.offset_us = offset_us
        """The pool's time less the boot clock, once that is known."""

    def now_us(self) -> int:
        """The pool's time or, until that is known, the wall clock's."""
        return self.at(uptime_us(), now_us())

    def at(self, uptime_us: int, wall_us: int) -> int:
        """The same, given what this machine's two clocks show."""
        if self.offset_us is None:
            return wall_us
        if abs(uptime_us + self.offset_us - wall_us) <= TOLERANCE_US:
            self.offset_us = wall_us - uptime_us
        return uptime_us + self.offset_us

    def set(self, time_us: int) -> None:
        self.offset_us = time_us - uptime_us()

    def reading(self, part: str = "") -> Reading:
        return Reading(now_us(), None if self.offset_us is None else self.now_us(), part)

    def learn(self, reply: Msg, asked_us: int) -> None:
        """Takes the time from the leader's reply to a request that was sent at this time on the boot clock."""
        reading = Reading.of(reply)
        if reading and reading.pool_us is not None and uptime_us() - asked_us <= _LONGEST_ROUND_TRIP_US:
            self.set(reading.pool_us)
