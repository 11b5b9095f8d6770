"""The leading controller's beacon, by which the other services learn who leads, the pool's time and its versions."""

import msgspec
from msgspec import Struct, field
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.clock import PoolClock, Reading, uptime_us
from jobtrail.events.versions import FIRST_VERSION, VERSION

WANTS_VERSIONS = b"versions"

_OWN_VERSION_HEADER = "Jobtrail-Version"
_VERSIONS_HEADER = "Jobtrail-Versions"


class Versions(Struct, frozen=True):
    """The versions of the controllers and projectors by their names, and how many workers have each."""

    parts: dict[str, str] = field(default_factory=dict)
    workers: dict[str, int] = field(default_factory=dict)

    @property
    def headers(self) -> dict[str, str]:
        return {_VERSIONS_HEADER: msgspec.json.encode(self).decode()}


async def leader(client: Client, timeout_s: float, clock: PoolClock | None = None, part: str = "") -> str | None:
    """The writer id of the controller that leads, if one answers its beacon in time.

    Given a clock, the leader is told what it shows as that of `part`, and the clock learns the pool's time.
    """
    asked_us = uptime_us()
    try:
        headers = clock.reading(part).headers | {_OWN_VERSION_HEADER: VERSION} if clock else None
        reply = await client.request(subjects.BEACON, b"", timeout_s, headers=headers)
    except BUS_ERRORS:
        return None
    if clock:
        clock.learn(Reading.of(reply), asked_us)
    return reply.data.decode()


async def leader_and_versions(client: Client, timeout_s: float) -> tuple[str | None, Versions]:
    try:
        reply = await client.request(subjects.BEACON, WANTS_VERSIONS, timeout_s)
    except BUS_ERRORS:
        return None, Versions()
    if told := (reply.headers or {}).get(_VERSIONS_HEADER):
        return reply.data.decode(), msgspec.json.decode(told, type=Versions)
    return reply.data.decode(), Versions({"leading controller": FIRST_VERSION})


def version_of(request: Msg) -> str:
    """That of the part which asks for the beacon."""
    return (request.headers or {}).get(_OWN_VERSION_HEADER, FIRST_VERSION)
