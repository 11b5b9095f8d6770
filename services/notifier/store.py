"""The notifier's file: its place in the log, the submissions that it follows, and its outbox.

They are saved in one transaction, so an event's notices enter the outbox exactly once, whenever the process dies.
"""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobtrail.events.commit import Tip
from jobtrail.events.policy import Notifications
from jobtrail.services.notifier.fold import Fold, Start
from jobtrail.services.notifier.outbox import Outbox, Queue, Route
from jobtrail.services.notifier.submissions import Submission

FILE_NAME = "state.sqlite"

_K = TypeVar("_K")
_V = TypeVar("_V")
_TABLES = ("cursor", "submissions", "steps", "queues")
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

_encode = msgspec.json.encode
_log = logging.getLogger(__name__)


class _Cursor(Struct, frozen=True):
    tip: Tip
    start: Start
    settings: Notifications | None


class Store:
    """An SQLite file whose tables each map a key to a record, both in JSON."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / FILE_NAME
        self._database = sqlite3.connect(self._file)

    def load(self) -> Fold | None:
        """What was last saved. None if that is nothing, or cannot be read."""
        try:
            return self._load()
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            if isinstance(error, sqlite3.DatabaseError) and error.sqlite_errorcode not in _DAMAGED:
                raise
            _log.warning("%s is damaged (%s); the notices that it held are lost", self._file, error)
        self.clear()
        return None

    def clear(self) -> None:
        self.close()
        self._file.unlink()
        self._database = sqlite3.connect(self._file)
        self._create()

    def save(self, fold: Fold) -> None:
        # The names of a DAG's steps are many and stay as they are, so they are not written again with the rest.
        changed = [fold.submissions[number] for number in fold.changed & fold.submissions.keys()]
        with self._database:
            self._write("cursor", [0], {0: _Cursor(fold.tip, fold.start, fold.settings)})
            self._write("submissions", fold.changed, {each.id: replace(each, steps={}) for each in changed})
            self._write("steps", fold.changed_steps, {each.id: each.steps for each in changed})
            self._write("queues", fold.outbox.changed, fold.outbox.queues)
        fold.changed.clear()
        fold.changed_steps.clear()
        fold.outbox.changed.clear()

    def save_changes(self, fold: Fold) -> None:
        """Saves it unless only its place has moved: events that changed nothing are harmless to read again."""
        if fold.changed or fold.outbox.changed:
            self.save(fold)

    def close(self) -> None:
        self._database.close()

    def _create(self) -> None:
        for table in _TABLES:
            self._database.execute(f"CREATE TABLE IF NOT EXISTS {table} (key BLOB PRIMARY KEY, value BLOB NOT NULL)")

    def _load(self) -> Fold | None:
        self._create()
        if not (cursor := self._read("cursor", int, _Cursor).get(0)):
            return None
        outbox, submissions = Outbox(self._read("queues", Route, Queue)), self._read("submissions", int, Submission)
        for number, steps in self._read("steps", int, dict[int, str]).items():
            submissions[number].steps = steps
        return Fold(cursor.start, outbox, cursor.tip, cursor.settings, submissions.values())

    def _read(self, table: str, key_type: type[_K], value_type: type[_V]) -> dict[_K, _V]:
        key_of: Callable[[bytes], _K] = msgspec.json.Decoder(key_type).decode
        value_of: Callable[[bytes], _V] = msgspec.json.Decoder(value_type).decode
        return {key_of(key): value_of(value) for key, value in self._database.execute(f"SELECT * FROM {table}")}

    def _write(self, table: str, keys: Iterable[_K], values: Mapping[_K, object]) -> None:
        for key in keys:
            if key in values:
                self._database.execute(f"REPLACE INTO {table} VALUES (?, ?)", (_encode(key), _encode(values[key])))
            else:
                self._database.execute(f"DELETE FROM {table} WHERE key = ?", (_encode(key),))
