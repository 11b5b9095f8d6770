"""The pool's time as the projector knows it: from the leading controller, and from the log."""

import socket

from nats.aio.client import Client

from jobtrail.events.commit import Tip
from jobtrail.events.transport.clock import PoolClock
from jobtrail.events.transport.ticks import next_tick
from jobtrail.services.runtime import beacon

_REFRESH_S = 2
_PATIENCE_S = 0.8


class PoolTime:
    """A clock that the leader sets, and that never lags behind the views."""

    def __init__(self, clock: PoolClock) -> None:
        self._clock = clock
        self._logged_us = 0

    def now_us(self) -> int:
        """The pool's time. It is never before the last folded commit, even if no controller has told us the time."""
        return max(self._clock.now_us(), self._logged_us)

    def follow(self, tip: Tip, step_us: int) -> None:
        """Notes that the views have reached the tip, through steps of the clock that add up to `step_us`."""
        self._logged_us = tip.time_us
        if step_us and self._clock.offset_us is not None:
            now_us = self._clock.now_us()
            # The leader may have told us of the step already.
            if abs(now_us + step_us - tip.time_us) < abs(now_us - tip.time_us):
                self._clock.set(now_us + step_us)

    async def keep_asking(self, client: Client) -> None:
        while True:
            await beacon.leader(client, _PATIENCE_S, self._clock, own_name())
            await next_tick(_REFRESH_S)


def own_name() -> str:
    """How `status` names this projector."""
    return f"projector on {socket.gethostname()}"
