"""CSV in which text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable
from datetime import datetime

import msgspec
from msgspec.structs import astuple

from jobtrail.client.rows import Row
from jobtrail.rendering.text import inert_json, safe
from jobtrail.terminal import output

# A spreadsheet reinterprets even quoted cells: =A1 as a formula, 12.10 as 12.1, 12:30 as a time, dec01 as a date.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_REINTERPRETED = re.compile(rf"[\W\d]|(true|false)\s*$|({_MONTHS})[a-z]*\W*\d", re.IGNORECASE)


class Sheet:
    """Printed as its rows arrive, after a line of the fields' names."""

    def __init__(self, kind: type[Row]) -> None:
        self._unwritten = [kind.__struct_fields__]  # a query that is refused prints nothing

    def add(self, rows: Iterable[Row]) -> None:
        _write(self._unwritten)
        self._unwritten = []
        for batch in output.batches(rows):
            _write(map(_cell, astuple(row)) for row in batch)


def _cell(value: object) -> object:
    match value:
        case str():
            text = safe(value)
            return f"'{text}" if _REINTERPRETED.match(text) else text
        case datetime():
            return msgspec.to_builtins(value)
        case dict():
            return inert_json(msgspec.json.encode(value)).decode()
    return value


def _write(lines: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(lines)
    output.write_bytes(text.getvalue().encode())
