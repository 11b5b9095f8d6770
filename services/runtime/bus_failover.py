"""Keeps a service on a server of the bus that reaches the log."""

import time

from nats.aio.client import Client

from jobtrail.events import subjects
from jobtrail.events.errors import Unreachable
from jobtrail.events.transport.bus import BUS_ERRORS, FailoverTimer
from jobtrail.events.transport.jetstream import last_sequence
from jobtrail.events.transport.ticks import next_tick

_PERIOD_S = 0.25
_LONE_PERIOD_S = 2.0
_PATIENCE_S = 3.0


async def stay_with_the_majority(back: Client, *others: Client) -> None:
    """Only `back` can tell where that is, so the service's other logins follow it.

    They then share its fate too: a controller that answers its beacon can also be reached by users.
    nats-py does not come back from most errors that the bus reports. That ends the service, for a new start.
    """
    failover, has_others = FailoverTimer(back, _PATIENCE_S), len(back.servers) > 1
    while True:
        await next_tick(_PERIOD_S if has_others else _LONE_PERIOD_S)
        for client in (back, *others):
            if client.is_closed:
                raise Unreachable(f"the bus has closed a connection for good ({client.last_error}); stopping")
        if not has_others:
            continue
        asked_s = time.monotonic()
        try:
            await last_sequence(back, subjects.LOG_STREAM)
        except BUS_ERRORS:
            await failover.note_timeout(asked_s)
            continue
        failover.note_answer()
        for other in others:
            if back.is_connected and other.connected_url != back.connected_url:
                await other.force_reconnect()
