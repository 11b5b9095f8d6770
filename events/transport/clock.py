"""The pool's time, which passes as real time does whatever happens to a machine's clock.

A machine's wall clock can be stepped by hours. Its boot clock cannot, and it runs on while the machine sleeps. So each
part keeps the pool's time as an offset from its boot clock, and learns that offset from the leading controller.
Readings travel in message headers, which a part of an earlier release ignores.
"""

import time
from collections.abc import Callable
from typing import Annotated

import msgspec
from nats.aio.msg import Msg

from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.limits import LATEST_US

TOLERANCE_US = SECOND_US
"""A wall clock this near to the pool's time is followed, which takes up the drift between machines."""

_HEADER = "Jobtrail-Clock"
_LONGEST_ROUND_TRIP_US = SECOND_US // 2  # an answer that took longer may have lain unread while we were paused
_BOOT_CLOCK = getattr(time, "CLOCK_BOOTTIME", None)

_Time = Annotated[int, msgspec.Meta(ge=0, le=LATEST_US)]


def uptime_us() -> int:
    """The boot clock, or on a system that has none, the monotonic one."""
    return (time.monotonic_ns() if _BOOT_CLOCK is None else time.clock_gettime_ns(_BOOT_CLOCK)) // 1000


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one part's clocks show."""

    wall_us: _Time
    pool_us: _Time | None = None
    """The pool's time. None if the part has yet to learn it."""
    steps_us: Annotated[int, msgspec.Meta(ge=-LATEST_US, le=LATEST_US)] = 0
    """The sum of the steps of the pool's clock that `pool_us` includes."""
    part: str = ""
    """The part's name, like `projector on head2`. A worker is known by its subject instead."""

    @property
    def headers(self) -> dict[str, str]:
        return {_HEADER: msgspec.json.encode(self).decode()}

    @classmethod
    def of(cls, message: Msg) -> "Reading | None":
        """The reading in the message's headers. None if it has none that can be read."""
        try:
            return msgspec.json.decode(message.headers[_HEADER], type=cls) if message.headers else None
        except (KeyError, msgspec.DecodeError, UnicodeError):
            return None


class PoolClock:
    """One part's knowledge of the pool's time."""

    def __init__(
        self,
        offset_us: int | None = None,
        steps_us: int = 0,
        *,
        uptime_us: Callable[[], int] = uptime_us,
        wall_us: Callable[[], int] = now_us,
    ) -> None:
        self.offset_us = offset_us
        """The pool's time less the boot clock, once that is known."""
        self.steps_us = steps_us
        """The sum of the steps of the pool's clock that the offset includes."""
        self.uptime_us, self.wall_us = uptime_us, wall_us

    def now_us(self) -> int:
        """The pool's time or, until that is known, the wall clock's."""
        wall_us = self.wall_us()
        return wall_us - self._skew_us(wall_us)

    def skew_us(self) -> int:
        """How far the wall clock is ahead of the pool's time. It is 0 while that is followed."""
        return self._skew_us(self.wall_us())

    def set(self, time_us: int) -> None:
        self.offset_us = time_us - self.uptime_us()

    def follow_steps(self, steps_us: int) -> None:
        """Makes up for the steps that the log has, in all, and that this clock has not made."""
        if self.offset_us is not None:
            self.offset_us += steps_us - self.steps_us
        self.steps_us = steps_us

    def reading(self, part: str = "") -> Reading:
        return Reading(self.wall_us(), None if self.offset_us is None else self.now_us(), self.steps_us, part)

    def learn(self, reading: Reading | None, asked_us: int) -> None:
        """Takes the time from the leader's answer to a request that was sent at this time on the boot clock."""
        if reading and reading.pool_us is not None and self.uptime_us() - asked_us <= _LONGEST_ROUND_TRIP_US:
            self.set(reading.pool_us)
            self.steps_us = reading.steps_us

    def _skew_us(self, wall_us: int) -> int:
        if self.offset_us is None:
            return 0
        skew_us = wall_us - self.uptime_us() - self.offset_us
        if abs(skew_us) > TOLERANCE_US:
            return skew_us
        self.offset_us += skew_us
        return 0
