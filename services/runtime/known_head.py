"""The last commit that a controller has seen stored, kept in a file outside the bus.

The bus cuts a damaged log short without a word, and a shorter log is as well chained as the whole. So only a record
kept elsewhere can tell that commits are gone.
"""

import logging
import os
import struct
import zlib
from pathlib import Path

from jobtrail.events.commit import Tip

FILE_NAME = "head"

_TIP = struct.Struct("<Q64sQ")
_CHECKSUM_BYTES = 4

_log = logging.getLogger(__name__)


def read(folder: Path) -> Tip:
    """The head that the controller of this folder noted last. It is empty if there is none to be read."""
    try:
        record = (folder / FILE_NAME).read_bytes()
    except FileNotFoundError:
        return Tip()
    body = record[_CHECKSUM_BYTES:]
    if len(body) != _TIP.size or record != _with_checksum(body):
        if record:  # it is empty until the first note
            _log.warning("%s is damaged, so it cannot show whether the log has lost its end", folder / FILE_NAME)
        return Tip()
    sequence, digest, time_us = _TIP.unpack(body)
    return Tip(sequence, digest.decode(), time_us)


class KnownHead:
    """Writes the file in place, so a note costs microseconds and needs no room on the disk."""

    def __init__(self, folder: Path) -> None:
        self._fd = os.open(folder / FILE_NAME, os.O_WRONLY | os.O_CREAT, 0o600)
        self._noted = self._synced = read(folder).sequence

    def note(self, tip: Tip) -> None:
        """Notes the log's tip. That outlives this process at once, and the machine after the next `sync`."""
        if tip.sequence > self._noted:
            self._noted = tip.sequence
            try:
                os.pwrite(self._fd, _with_checksum(_TIP.pack(tip.sequence, tip.hash.encode(), tip.time_us)), 0)
            except OSError as error:
                _log.warning("cannot note the log's head: %s", error)

    @property
    def is_synced(self) -> bool:
        return self._synced == self._noted

    def sync(self) -> None:
        """Blocks until the last note is on disk."""
        if not self.is_synced:
            self._synced = self._noted
            try:
                os.fsync(self._fd)
            except OSError as error:
                _log.warning("cannot sync the note of the log's head: %s", error)

    def close(self) -> None:
        os.close(self._fd)


def _with_checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES) + body
