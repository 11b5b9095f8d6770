"""What an audit reports."""

from typing import Literal

from msgspec import Struct

from jobtrail.events.ids import JobId, Position

Check = Literal["chain", "head", "lifecycle", "views", "snapshot", "store", "blobs"]


class Finding(Struct, frozen=True):
    check: Check
    cause: str
    position: Position | None = None
    job: JobId | None = None
