"""Connections for queries. Each reads one state of the file, and holds up neither the fold nor another query."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import aiosqlite
import anyio

from jobtrail.events.errors import Refused
from jobtrail.projections.sqlite.damage import corruption
from jobtrail.projections.sqlite.database import Database

_MOST_IN_USE = 64
_MOST_IDLE = 8
_STEPS_BETWEEN_LOOKS = 500_000  # of SQLite's, some milliseconds; each look needs the GIL


class ReaderClosed(Exception):
    """The connection was taken from a query, which has to begin again."""


class Reader(Database):
    """A read-only connection, in a transaction that begins with its first statement."""

    def __init__(self, views: Database, connection: aiosqlite.Connection) -> None:
        super().__init__(views.path, connection, views.tip)
        self.is_closed = False
        self._closing = asyncio.Lock()

    async def rows(self, sql: str, values: Mapping[str, Any] | Sequence[Any] = ()) -> list[Any]:
        if self.is_closed:
            raise ReaderClosed
        try:
            return await super().rows(sql, values)
        except sqlite3.OperationalError:
            if self.is_closed:
                raise ReaderClosed from None
            raise

    async def prepare(self) -> None:
        # Unlike `interrupt`, this also ends a statement that had not begun at that moment.
        await self.connection.set_progress_handler(lambda: self.is_closed, _STEPS_BETWEEN_LOOKS)
        await self.begin_anew()

    async def begin_anew(self) -> None:
        await self.connection.executescript("BEGIN")  # a script first ends the open transaction

    async def close(self) -> None:
        """Closes the connection, and so ends the statement that is running, if one is."""
        async with self._closing:
            if not self.is_closed:
                self.is_closed = True
                await self.connection.close()


class Readers:
    """The readers of one file, which are opened as they are needed."""

    def __init__(self, views: Database) -> None:
        self._views = views
        self._open: set[Reader] = set()
        self._idle: list[Reader] = []
        self._room = asyncio.Semaphore(_MOST_IN_USE)
        self._is_closed = False

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[Database]:
        """A reader for the block. Raises ReaderClosed, here or at any statement, once `close` was called."""
        async with self._room:
            if self._is_closed:
                raise ReaderClosed
            reader = self._idle.pop() if self._idle else await self._connect()
            is_sound = False
            try:
                yield reader
                is_sound = True
            except Refused:
                is_sound = True
                raise
            finally:
                with anyio.CancelScope(shield=True):
                    await self._release(reader, is_sound)

    async def close(self) -> None:
        """Closes every reader, and returns once no connection has the file open."""
        self._is_closed = True
        await asyncio.gather(*(reader.close() for reader in self._open))

    async def _connect(self) -> Reader:
        address = f"{self._views.path.absolute().as_uri()}?mode=ro"
        with anyio.CancelScope(shield=True):  # or the connection's thread would be left behind
            try:
                reader = Reader(self._views, await aiosqlite.connect(address, uri=True, isolation_level=None))
            except sqlite3.OperationalError as error:  # the file is a cache, and may have been deleted
                raise ReaderClosed if self._is_closed else corruption(str(error)) from error
            await reader.prepare()
            if self._is_closed:
                await reader.close()
                raise ReaderClosed
            self._open.add(reader)
        return reader

    async def _release(self, reader: Reader, is_sound: bool) -> None:
        if is_sound and not self._is_closed and len(self._idle) < _MOST_IDLE:
            await reader.begin_anew()
            self._idle.append(reader)
        else:
            await reader.close()
            self._open.discard(reader)
