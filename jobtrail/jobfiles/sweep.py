"""Sweep files: a CSV table with a header, and a job for each row."""

import csv
import difflib
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.placeholders import BUILT_IN_PLACEHOLDERS, PLACEHOLDER, is_built_in
from jobtrail.events.spec import Sweep

_DELIMITERS = ",;\t"
_DECLARED_DELIMITER = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_FIRST_FILLED_LINE = re.compile(r'^[ \t,;"]*[^\s,;"].*', re.MULTILINE)
_QUOTED = re.compile(r'"[^"]*"')


def read_sweep(path: str | os.PathLike[str], templates: Iterable[str] = ()) -> Sweep:
    """The file's table, which must have a column for every placeholder in `templates`. Raises Invalid."""
    records = _records(_text(path), path)
    header_line, header = next(records, (1, []))
    if not header:
        raise Invalid(f"{path} is empty; it needs a line of column names, then a line for each job")
    names = [name.strip() for name in header]
    columns = tuple(filter(None, names))
    if twice := _repeated(columns):
        raise Invalid(f"{path}, line {header_line}: two columns are named {twice[:80]!r}; rename one")

    while names and not names[-1]:
        names.pop()
    rows = [_row(cells, names, path, line) for line, cells in records]
    check_placeholders(templates, columns, f"{path}, line {header_line}")
    if not rows:
        raise Invalid(f"{path} has column names and no rows; add a line for each job")
    return Sweep(columns, rows)


def sweep_of(rows: Iterable[Mapping[str, object]], templates: Iterable[str] = ()) -> Sweep:
    """The same table from mappings, each with the same keys."""
    table = list(rows)
    if not table:
        raise Invalid("the sweep has no rows")
    for number, row in enumerate(table, 1):
        if not isinstance(row, (dict, Mapping)) or row.keys() != table[0].keys():  # a dict is far quicker to tell
            raise Invalid(f"row {number} of the sweep must be a mapping with the same keys as every other row")
    columns = tuple(table[0])
    check_placeholders(templates, columns, "the sweep")
    by_column = [[str(row[name]) for row in table] for name in columns]
    return Sweep(columns, list(zip(*by_column, strict=True)) or [()] * len(table))


def check_placeholders(templates: Iterable[str], columns: tuple[str, ...], where: str) -> None:
    """Refuses braces around what looks like a name and is no column. Others, as in `{print $1}`, are the job's own."""
    known = {name.casefold(): name for name in (*BUILT_IN_PLACEHOLDERS, *columns)}
    for name in (match["name"] for template in templates for match in PLACEHOLDER.finditer(template)):
        if not name or name in columns or is_built_in(name):
            continue
        plain = name.isidentifier()
        near = difflib.get_close_matches(name.strip().casefold(), known, 1, 0.6 if plain else 0.85)
        if plain or near:
            hint = f"did you mean {{{known[near[0]]}}}?" if near else f"the columns are {', '.join(columns)[:400]}."
            escape = f" For the literal text {{{name}}}, write {{{{{name}}}}}" if plain else ""
            raise Invalid(f"{where}: no column is named {name!r}; {hint}{escape}")


def _text(path: str | os.PathLike[str]) -> str:
    try:
        with Path(path).open("rb") as file:
            content = file.read(limits.COMMAND_BYTES + 1)
    except OSError as error:
        raise Invalid(f"cannot read the sweep file {path}: {error.strerror}") from None
    if len(content) > limits.COMMAND_BYTES:
        raise Invalid(f"{path} is larger than the limit of {limits.COMMAND_BYTES:,} bytes; split it into several")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_text(path, error.object.count(b"\n", 0, error.start) + 1, "is not UTF-8 text") from None
    if "\0" in text:
        raise _not_text(path, text.count("\n", 0, text.index("\0")) + 1, "has a NUL, as UTF-16 does")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _not_text(path: object, line: int, fault: str) -> Invalid:
    return Invalid(f'{path}, line {line}: this {fault}; save the file as "CSV UTF-8"')


def _records(text: str, path: object) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line on which it starts."""
    if declared := _DECLARED_DELIMITER.match(text):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        header = _FIRST_FILLED_LINE.search(text)
        delimiter = max(_DELIMITERS, key=_QUOTED.sub("", header[0] if header else "").count)
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    done = 0
    try:
        for cells in reader:
            source = "".join(lines[done : reader.line_num])
            values = [_unpadded(cell, source) for cell in cells]
            if any(values):
                yield done + 1, values
            done = reader.line_num
    except csv.Error as error:
        raise Invalid(
            f'{path}, line {done + 1}: {error}; close every quote, and write a quote inside a quoted value as ""'
        ) from None


def _unpadded(cell: str, source: str) -> str:
    """The cell without the spaces around it, unless the source has them inside quotes."""
    bare = cell.strip()
    return cell if bare != cell and '"' + cell.replace('"', '""') + '"' in source else bare


def _row(cells: list[str], names: list[str], path: object, line: int) -> tuple[str, ...]:
    if len(cells) < len(names) or any(cells[len(names) :]):
        advice = "leave an empty value its separator" if len(cells) < len(names) else "quote a value with a separator"
        raise Invalid(
            f"{path}, line {line}: this row's values number {len(cells)}, and the header's {len(names)}; "
            f"begin the file with the column names, and {advice}"
        )
    if len("".join(cells).encode()) > limits.SWEEP_ROW_BYTES:
        raise Invalid(f"{path}, line {line}: the row is longer than the limit of {limits.SWEEP_ROW_BYTES:,} bytes")
    # A column without a name, like the row numbers that R and pandas write, cannot be referred to.
    return tuple([cell for cell, name in zip(cells, names, strict=False) if name])


def _repeated(names: Iterable[str]) -> str | None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None
