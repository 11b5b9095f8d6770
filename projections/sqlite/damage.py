"""Damage to the file, some of which SQLite does not report as such."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

_SIGNS = ("Could not decode to UTF-8", "no such table", "no such column", "no such index")


@contextmanager
def noticed() -> Iterator[None]:
    """Turns the errors that a garbled value causes into SQLite's own error for a damaged file.

    SQLite checks its pages' structure but not their content, so a garbled value shows only when we read it.
    """
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError, sqlite3.OperationalError) as error:
        if isinstance(error, sqlite3.OperationalError) and not str(error).startswith(_SIGNS):
            raise
        raise corruption(str(error)) from error


def corruption(cause: str) -> sqlite3.DatabaseError:
    error = sqlite3.DatabaseError(cause)
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    return error


def is_damage(error: sqlite3.DatabaseError) -> bool:
    """Whether the error says that the file is damaged.

    A short read counts: it comes when the write-ahead file was deleted or cut under a connection.
    """
    code = error.sqlite_errorcode
    return code & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or code == sqlite3.SQLITE_IOERR_SHORT_READ
