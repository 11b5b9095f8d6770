"""From a row of the history to its entry."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from jobtrail.events.ids import Span
from jobtrail.events.queries import CommandRecord, HistoryEntry
from jobtrail.projections.sqlite.database import Row, unpacked
from jobtrail.projections.texts import is_key

COLUMNS = "history.*, (SELECT record FROM commands WHERE position = coalesce(cause, history.id))"
SPAN_COLUMNS = slice(5, 8)
"""Where such a row has the submission, and the first and last index."""

_decode_command = msgspec.msgpack.Decoder(CommandRecord).decode
_decode_rest = msgspec.json.Decoder(tuple[str, int | None, dict[str, Any] | str | None]).decode
_decode_details = msgspec.json.Decoder(dict[str, Any]).decode


class StoredEntry(NamedTuple):
    """An entry whose long texts are still keys."""

    entry: HistoryEntry
    keys: list[str]
    details_key: str | None

    @classmethod
    def of(cls, row: Row) -> Self:
        """Reads a row that has `COLUMNS`."""
        position, time_us, kind, actor, cause, submission, first, last, node, rest, record = row
        reason, attempt, details = _decode_rest(rest)
        command = _decode_command(record) if record else None
        details_key, details = (details, None) if isinstance(details, str) else (None, details)
        entry = HistoryEntry(
            position=unpacked(position),
            time_us=time_us,
            type=kind,
            actor=actor,
            reason=reason,
            cause=unpacked(cause) if cause else None,
            jobs=Span(submission, first, last) if submission else None,
            attempt=attempt,
            node=node,
            command=command,
            details=details or {},
        )
        texts = (reason, details_key, command.text, command.host) if command else (reason, details_key)
        return cls(entry, [text for text in texts if text and is_key(text)], details_key)

    def resolved(self, text_of: Callable[[str], str]) -> HistoryEntry:
        entry = self.entry
        if not self.keys:
            return entry
        if command := entry.command:
            command = replace(command, text=text_of(command.text), host=text_of(command.host))
        details = _decode_details(text_of(self.details_key)) if self.details_key else entry.details
        return replace(entry, reason=text_of(entry.reason), command=command, details=details)
