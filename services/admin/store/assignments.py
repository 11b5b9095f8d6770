"""Keeps a copy of a cluster's record of which streams exist, which is the state of its meta Raft group.

nats-server deletes that record when its disk is full. If a majority starts without one, it agrees that there are no
streams, and 30 s later deletes the log as an orphan. A server that gets back an old record only has to catch up.
"""

import logging
import shutil
from pathlib import Path

import msgspec

from jobtrail.services.admin.store import layout
from jobtrail.services.runtime.home import write_private

_GROUP = "$SYS/_js_/_meta_"
_COPY = "assignments"
_PEERS = "peers.idx"  # a group has it from its start

_log = logging.getLogger("jobtrail.pool")


def save(store: Path) -> None:
    """Copies the record, unless the server has deleted it or is changing it just now."""
    files = _read(store)
    if _PEERS in files and files == _read(store):
        content, copy = msgspec.msgpack.encode(files), layout.guard_folder(store) / _COPY
        if content != layout.read(copy):
            write_private(copy, content)


def put_back(store: Path) -> None:
    """Restores the record before a start, if the server has streams and has deleted its record of them."""
    group, content = store / layout.STREAMS / _GROUP, layout.read(store / layout.GUARD / _COPY)
    if not content or (group / _PEERS).exists() or not layout.streams(store):
        return
    _log.warning("the server has deleted its record of the cluster's streams, as on a full disk; putting it back")
    shutil.rmtree(group, ignore_errors=True)
    files = msgspec.msgpack.decode(content, type=dict[str, bytes])
    for name in sorted(files, key=lambda name: name == _PEERS):  # last, so that a crash leaves it to be done again
        (group / name).parent.mkdir(parents=True, exist_ok=True)
        write_private(group / name, files[name])


def _read(store: Path) -> dict[str, bytes]:
    group = store / layout.STREAMS / _GROUP
    return {str(path.relative_to(group)): layout.read(path) for path in sorted(group.rglob("*")) if path.is_file()}
