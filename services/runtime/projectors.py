"""How projectors ask each other how they stand, and how `verify` finds them and fetches their views.

Any of them tells whose presence it has heard. So nobody has to wait for replies whose number they do not know.
"""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from nats.aio.client import Client

from jobtrail.events import subjects
from jobtrail.events.queries import RebuildProgress
from jobtrail.events.record import Tolerant
from jobtrail.events.transport.bus import BUS_ERRORS

DESCRIBE = b"describe"
COPY_VIEWS = b"copy_views"
PATIENCE_S = 10

_COPYING_S = 300


class Projector(Tolerant, frozen=True):
    """What a running projector says of itself."""

    process: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")]
    """As in its presence."""
    host: str
    folder: str
    applied: int
    """The last commit in its views."""
    is_fit: bool
    """False while it builds its views, or cannot write them."""
    rebuild: RebuildProgress | None

    @property
    def name(self) -> str:
        return f"the projector on {self.host} in {self.folder}"


class Copy(Tolerant, frozen=True):
    """A copy of a projector's views. Each request to `subject` gives an offset, and gets the bytes from there on."""

    subject: str = ""
    size_bytes: int = 0
    damage: str = ""
    """SQLite's complaint, if there is no copy as the file is damaged."""
    obstacle: str = ""
    """Any other reason why there is none."""


async def running(client: Client) -> list[Projector]:
    """The projectors that answer, by name."""
    processes, found = [], []
    with suppress(*BUS_ERRORS):
        reply = await client.request(subjects.PROJECTORS, b"", PATIENCE_S)
        processes = msgspec.json.decode(reply.data, type=list[str])
    for process in processes:
        with suppress(*BUS_ERRORS):
            found.append(await described(client, process, PATIENCE_S))
    return sorted(found, key=lambda each: each.name)


async def described(client: Client, process: str, timeout_s: float) -> Projector:
    """A projector as it is now. Raises one of BUS_ERRORS."""
    reply = await client.request(subjects.projector(process), DESCRIBE, timeout_s)
    return msgspec.json.decode(reply.data, type=Projector)


async def fetch_views(client: Client, projector: Projector, target: Path, room_bytes: int) -> Copy:
    """Writes the file, unless the copy says why there is none."""
    try:
        reply = await client.request(subjects.projector(projector.process), COPY_VIEWS, _COPYING_S)
        copy = msgspec.json.decode(reply.data, type=Copy)
        if copy.size_bytes > room_bytes:
            return Copy(obstacle=f"they take {copy.size_bytes:,} bytes, and {target.parent} has too little room")
        if copy.subject:
            with target.open("wb") as file:
                while (offset := file.tell()) < copy.size_bytes:
                    file.write((await client.request(copy.subject, b"%d" % offset, PATIENCE_S)).data)
    except BUS_ERRORS as error:
        return Copy(obstacle=f"they could not be fetched ({error})")
    return copy
