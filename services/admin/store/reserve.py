"""Reserves disk for the next records of a cluster server's streams, so that a full disk stops its Raft logs first.

A record goes into a Raft log, and then into its stream. nats-server 2.10 survives a failure of the first write. After
one of the second it can count the record as declined, and its copy of the stream then differs for good from the
others', while it is still called current.
"""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

import anyio

from jobtrail.events import limits
from jobtrail.services.admin.store import layout

_RESERVE_BYTES = 512 * limits.KIB  # what a sealed block has left of it stays taken
_PERIOD_S = 0.1  # a new block has no reserve for this long
_KEEP_SIZE = 1

_libc = ctypes.CDLL(None)


async def keep_reserved(store: Path) -> None:
    """Keeps room reserved behind the last block of each stream, for ever."""
    last_blocks: dict[layout.Stream, layout.Block] = {}
    while True:
        for stream in layout.streams(store):
            with suppress(FileNotFoundError):  # the server deletes blocks that it has emptied
                if block := _last_block(stream, last_blocks.get(stream)):
                    last_blocks[stream] = block
                    _reserve(block.path(store))
        await anyio.sleep(_PERIOD_S)


def _last_block(stream: layout.Stream, known: layout.Block | None) -> layout.Block | None:
    """The stream's last block. A long log has thousands, so they are listed only if `known` no longer is."""
    if known:
        following = layout.Block(known.account, known.stream, known.number + 1)
        if known.path(stream.store).exists() and not following.path(stream.store).exists():
            return known
    return max(stream.blocks(), default=None)


def _reserve(path: Path) -> None:
    """Allocates room past the file's end, which `os.posix_fallocate` would move. With no room, what it has must do."""
    descriptor = os.open(path, os.O_WRONLY)
    try:
        start, length = map(ctypes.c_int64, (os.fstat(descriptor).st_size, _RESERVE_BYTES))
        _libc.fallocate(descriptor, _KEEP_SIZE, start, length)
    finally:
        os.close(descriptor)
