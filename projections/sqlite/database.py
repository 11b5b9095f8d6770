"""The SQLite file, and what its readers and its writer have in common."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from importlib.resources import files
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import Any, Self

import aiosqlite
import msgspec

from jobtrail.events import limits
from jobtrail.events.commit import Tip
from jobtrail.events.errors import LogDamaged
from jobtrail.events.ids import Position, Span
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.pacing import Pace
from jobtrail.projections.sqlite import checkpoint
from jobtrail.projections.version import fold_version
from jobtrail.ranges import RangeMap

FORMAT = 1
"""Of the tables and all that the fold puts in them. A test on a recorded log shows when a change needs the next."""

PER_COMMIT, _PER_EVENT = 1 << 24, 1 << 11
_ROWS_PER_STATEMENT = 32  # twice as fast as one; many more, and the compiled statement outgrows the CPU's cache

_JOURNALED = f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = {16 * limits.MIB}"
_UNJOURNALED = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF"

# With no adapter, the sqlite3 module searches each such value for one, by slow lookups that hold the GIL.
# These give the same value back without running any Python.
sqlite3.register_adapter(bytes, bytes.__bytes__)
sqlite3.register_adapter(NoneType, {None: None}.get)

Row = tuple[Any, ...]
Rows = defaultdict[str, list[Row]]

encode = msgspec.msgpack.Encoder().encode
decode_job = msgspec.msgpack.Decoder(Job).decode

SPANS = """
spans (submission, first, last) AS (
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]') FROM json_each(:spans)
)"""

# Runs are keyed by their last index, so the scan ends with the first run that reaches the span's end.
RUNS_IN_SPANS = """
spans CROSS JOIN jobs
    ON jobs.submission = spans.submission AND jobs.first <= spans.last AND jobs.last BETWEEN spans.first AND coalesce(
        (SELECT min(last) FROM jobs AS later WHERE later.submission = spans.submission AND later.last >= spans.last),
        spans.last
    )"""


class Database:
    """A connection to the views, with the tip of the log up to which they are folded."""

    def __init__(self, path: Path, connection: aiosqlite.Connection, tip: Tip) -> None:
        self.path = path
        self.connection = connection
        self.tip = tip

    @classmethod
    async def open(cls, path: Path, *, outlasts_upgrades: bool = False) -> Self:
        """Opens the file.

        One that is missing, unreadable or from another version of the fold is replaced by an empty one. If it
        `outlasts_upgrades`, as the log is too long to fold again, it need only have this format.
        """
        connection = await aiosqlite.connect(path)
        try:
            await connection.executescript(_JOURNALED)
            for row in await connection.execute_fetchall(checkpoint.READ, [fold_version()]):
                return cls(path, connection, checkpoint.tip_in(tuple(row)))
            older = await connection.execute_fetchall(checkpoint.READ_OF_FORMAT, [FORMAT]) if outlasts_upgrades else ()
            for row in older:
                tip = checkpoint.tip_in((fold_version(), *tuple(row)[1:]))
                await connection.execute(checkpoint.ADOPT, [fold_version()])
                await connection.commit()
                return cls(path, connection, tip)
        except sqlite3.DatabaseError as error:
            if is_out_of_room(error):
                await connection.close()
                raise
        await connection.close()
        return await cls.create(path)

    @classmethod
    async def create(cls, path: Path) -> Self:
        delete(path)
        connection = await aiosqlite.connect(path)
        database = cls(path, connection, Tip())
        try:
            await connection.executescript(_JOURNALED)
            await connection.executescript((files(__package__) / "schema.sql").read_text())
            await connection.execute(f"PRAGMA application_id = {FORMAT}")
            await database.write([(checkpoint.WRITE, [checkpoint.row_of(database.tip)])])
            await connection.commit()
        except sqlite3.Error:
            await connection.close()  # or its thread keeps the process from ending
            raise
        return database

    @classmethod
    @asynccontextmanager
    async def scratch(cls, path: Path) -> AsyncIterator[Self]:
        """A new file that a crash would ruin, until `join` has made it last."""
        database = await cls.create(path)
        try:
            await database.connection.executescript(_UNJOURNALED)
            yield database
        finally:
            await database.connection.close()

    async def rows(self, sql: str, values: Mapping[str, Any] | Sequence[Any] = ()) -> list[Any]:
        return list(await self.connection.execute_fetchall(sql, values))

    async def write(self, writes: Iterable[tuple[str, list[Row]]]) -> None:
        """Runs each statement, in which `{}` stands for its rows. All join the thread's queue at once, in order."""
        await asyncio.gather(*(step for statement, rows in writes for step in self._steps(statement, rows)))

    def _steps(self, statement: str, rows: list[Row]) -> Iterator[Awaitable[object]]:
        while rows:
            # In a few sizes only, as each size is another statement for SQLite to compile and keep.
            power_of_two = 1 << (len(rows).bit_length() - 1)
            size, width = min(_ROWS_PER_STATEMENT, power_of_two), len(rows[0])
            marks = ",".join([f"({','.join('?' * width)})"] * size)
            taken = len(rows) // size * size
            values, rows = chain.from_iterable(rows[:taken]), rows[taken:]
            batches = zip(*[values] * (size * width), strict=True)  # one iterator many times, so zip cuts it up
            yield self.connection.executemany(statement.format(marks), batches)

    async def groups(self, jobs: Iterable[Job]) -> dict[Position, str]:
        """The group of each of the jobs, by the position of its spec."""
        sql = "SELECT position, grp FROM specs WHERE position IN (SELECT value FROM json_each(?))"
        found = await self.rows(sql, [json_list(map(packed, {job.spec_at for job in jobs}))])
        return {unpacked(position): group for position, group in found}

    async def runs(self, spans: Iterable[Span]) -> dict[int, RangeMap[Job]]:
        """For each submission, the whole of every run that overlaps one of the spans. Long reasons are keys."""
        found: dict[int, RangeMap[Job]] = {}
        sql = f"""
            WITH {SPANS} SELECT DISTINCT jobs.submission, jobs.first, jobs.last, job FROM {RUNS_IN_SPANS}
            ORDER BY jobs.submission, jobs.last"""
        rows, pace = await self.rows(sql, {"spans": json_list(spans)}), Pace()
        for submission, first, last, job in rows:
            await pace.step()
            found.setdefault(submission, RangeMap()).runs.append((first, last, decode_job(job)))
        return found


def join(whole: Path, parts: list[Path]) -> None:
    """Adds the rows of the other scratch files to the first, and syncs it."""
    with closing(sqlite3.connect(whole, isolation_level=None)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'checkpoint'")
        copy = "".join(f"INSERT INTO main.{table} SELECT * FROM part.{table};" for (table,) in tables)
        connection.executescript(_UNJOURNALED)
        for part in parts:
            connection.execute("ATTACH ? AS part", [str(part)])
            if connection.execute("SELECT * FROM main.checkpoint EXCEPT SELECT * FROM part.checkpoint").fetchall():
                raise LogDamaged("two readers of the log did not find the same commits")
            connection.executescript(f"{copy} DETACH part")
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL")  # which syncs it


def is_out_of_room(error: sqlite3.DatabaseError) -> bool:
    """Whether the error may mean a full disk.

    SQLite calls it an I/O error if its shared memory cannot grow, or a quota is reached.
    """
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def delete(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def json_list(items: Iterable[object]) -> str:
    """A list as one SQL value, for `json_each`."""
    return msgspec.json.encode(list(items)).decode()


def packed(position: Position) -> int:
    """A position as one integer, with room below the next to number the spans of its event."""
    return position.sequence * PER_COMMIT + position.index * _PER_EVENT


def unpacked(number: int) -> Position:
    return Position(*divmod(number // _PER_EVENT, PER_COMMIT // _PER_EVENT))
