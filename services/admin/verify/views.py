"""Compares the projector's SQLite file with one that was folded afresh."""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any

from jobtrail.events.ids import JobId, Position
from jobtrail.projections.sqlite.database import unpacked
from jobtrail.services.admin.verify.findings import Finding

_Row = dict[str, Any]


def damage(error: object) -> Finding:
    return Finding("views", f"the SQLite file is damaged: {error}")


def compare(live_file: Path, fresh_file: Path) -> list[Finding]:
    """The first difference in each table."""
    with closing(sqlite3.connect(live_file)) as live, closing(sqlite3.connect(fresh_file)) as fresh:
        tables = fresh.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        try:
            [verdict] = live.execute("PRAGMA integrity_check(1)").fetchone()  # queries read the indexes too
            if verdict != "ok":
                return [damage(verdict)]
            return [found for (table,) in tables.fetchall() if (found := _first_difference(table, live, fresh))]
        except (sqlite3.DatabaseError, TypeError) as error:  # SQLite lets any column hold any type
            return [damage(error)]


def _first_difference(table: str, live: sqlite3.Connection, fresh: sqlite3.Connection) -> Finding | None:
    columns = fresh.execute("SELECT name, pk FROM pragma_table_info(?) ORDER BY pk", [table]).fetchall()
    names = [name for name, _ in columns]
    key = [name for name, in_key in columns if in_key] or names[:1]
    sql = f"SELECT {', '.join(names)} FROM {table} ORDER BY {', '.join(key)}"

    def rows(connection: sqlite3.Connection) -> Iterator[_Row]:
        stored = (dict(zip(names, values, strict=True)) for values in connection.execute(sql))
        return _joined(stored) if table == "jobs" else stored

    def place(row: _Row) -> list[Any]:
        return [row[name] for name in (("submission", "first") if table == "jobs" else key)]

    for found, expected in zip_longest(rows(live), rows(fresh)):
        if found == expected:
            continue
        if found is None or (expected is not None and place(expected) < place(found)):
            row, flaw = expected, "lacks a row"
        elif expected is None or place(found) < place(expected):
            row, flaw = found, "has a row that the log does not give"
        elif not (wrong := [name for name in names if not _agree(found[name], expected[name])]):
            continue
        elif table == "jobs" and wrong == ["last"]:
            row, flaw = expected | {"first": min(found["last"], expected["last"]) + 1}, "differs from the log"
        else:
            name = next(name for name in wrong if name != "last" or len(wrong) == 1)
            row, flaw = expected, f"has {_contrast(name, found[name], expected[name])}"
        position, job = _origin(table, row, fresh)
        where = "" if position else f" ({', '.join(f'{name} {row[name]!r}' for name in key)})"
        return Finding("views", f"the table `{table}` {flaw}{where}", position, job)
    return None


def _joined(runs: Iterator[_Row]) -> Iterator[_Row]:
    """The rows of `jobs`, with alike neighbours joined. Where a run is cut depends on how the log was batched."""
    whole = None
    for run in runs:
        if whole and run == whole | {"first": whole["last"] + 1, "last": run["last"]}:
            whole["last"] = run["last"]
            continue
        if whole:
            yield whole
        whole = run
    if whole:
        yield whole


def _agree(found: object, expected: object) -> bool:
    """Whether two values are the same. Floats need only be close, as their sums depend on the batching too."""
    return (
        math.isclose(found, expected) if isinstance(found, float) and isinstance(expected, float) else found == expected
    )


def _contrast(column: str, found: object, expected: object) -> str:
    if isinstance(expected, bytes):
        return f"another `{column}` than the log gives"
    return f"{column} = {found!r:.80} where the log gives {expected!r:.80}"


def _origin(table: str, row: _Row, fresh: sqlite3.Connection) -> tuple[Position | None, JobId | None]:
    """The event that last wrote the row, and the job that it is about."""
    submission = row["id"] if table == "submissions" else row.get("submission")
    index = row["job"] if table == "parameters" else row.get("first")
    position = row["id"] if table == "history" else row.get("position")
    if position is None and submission is not None:
        sql = f"""
            SELECT {"max" if table in ("jobs", "tallies") else "min"}(id) FROM history
            WHERE submission = :submission AND (:job IS NULL OR :job BETWEEN first AND last)"""
        [position] = fresh.execute(sql, {"submission": submission, "job": index}).fetchone()
    job = None if submission is None or index is None else JobId(submission, index)
    return None if position is None else unpacked(position), job
