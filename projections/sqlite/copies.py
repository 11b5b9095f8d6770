"""A copy of views that are in use, as they were at one commit."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from jobtrail.events.commit import Tip
from jobtrail.projections.sqlite import checkpoint
from jobtrail.projections.sqlite.database import delete
from jobtrail.projections.version import fold_version

_SWAP_S = 0.1  # a rebuild deletes the old file just before it renames the new


def freeze(live: Path, copy: Path) -> Tip | None:
    """Copies the file, and gives its checkpoint. None if there is no file that this version would use.

    A rebuild may swap another file in meanwhile. What was read is then void, and says nothing of damage.
    """
    while (inode := _inode(live)) is not None:
        try:
            tip = _copy(live, copy)
            if _inode(live) == inode:
                return tip
        except sqlite3.DatabaseError:
            if _inode(live) == inode:
                raise
        delete(copy)
    return None


def tip_of(copy: Path) -> Tip | None:
    """How far the copy has followed the log. None if it is from another version of the fold."""
    with closing(sqlite3.connect(copy)) as connection:
        row = connection.execute(checkpoint.READ, [fold_version()]).fetchone()
    return checkpoint.tip_in(row) if row else None


def built_from(copy: Path) -> int:
    """How long the log was when the rebuild began that made these views. 0 if none did."""
    with closing(sqlite3.connect(copy)) as connection:
        return int(connection.execute("PRAGMA user_version").fetchone()[0])


def lacks_room(error: sqlite3.DatabaseError) -> bool:
    """Whether it is the copy that could not be written, which says nothing against the views."""
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_CANTOPEN)


def _inode(live: Path) -> int | None:
    for pause_s in (0, _SWAP_S):
        time.sleep(pause_s)
        with suppress(FileNotFoundError):
            return live.stat().st_ino
    return None


def _copy(live: Path, copy: Path) -> Tip | None:
    """Copies the file in one read-only transaction, and gives its checkpoint.

    Holding a transaction for the whole audit would let the write-ahead file grow.
    """
    with (
        closing(sqlite3.connect(f"{live.as_uri()}?mode=ro", uri=True)) as source,
        closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)
    return tip_of(copy)
