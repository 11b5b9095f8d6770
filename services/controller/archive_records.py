"""Puts into the log what the archiver has done. It works outside the pool, with an admin's login."""

import asyncio
from functools import partial

from msgspec.structs import replace

from jobtrail.events.catalog import Archived, Erased
from jobtrail.events.errors import LogDamaged, Refused
from jobtrail.events.internal_queries import ArchiverNote, Noted
from jobtrail.events.transport import archive
from jobtrail.services.controller.blob_keeper import BlobKeeper
from jobtrail.services.controller.errands import InARound
from jobtrail.services.core.state_machine import Core


async def record(
    note: ArchiverNote,
    core: Core,
    keeper: BlobKeeper,
    in_a_round: InARound,
) -> Noted:
    """Puts in the log what was done to the archive.

    Raises Refused if this controller could not read the commits that the bus is about to lose.
    """
    event, erased = note.event, [name for owner, name in note.blobs if await keeper.erase(owner, name)]
    if isinstance(event, Archived):
        await asyncio.to_thread(_check_readable, event)
    elif isinstance(event, Erased):
        event = replace(event, blobs=tuple(erased))
    await in_a_round(partial(core.note_archiver, event=event))
    return Noted(len(note.blobs) - len(erased))


def _check_readable(event: Archived) -> None:
    own = archive.Archive()
    try:
        is_readable = (segment := own.segment_of(event.through)) and segment.header().hash == event.hash
    except LogDamaged:
        is_readable = False
    if not is_readable:
        raise Refused(
            "conflict",
            f"the controller cannot read the archive in {own.folder}, so the bus was not trimmed. Give every service, "
            f"and this command, one folder that they share as {archive.VARIABLE}",
        )
