"""The lines of a slurm.conf, and of the files that it includes."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.imports.report import Report
from jobtrail.jobfiles.imports.settings import Setting
from jobtrail.jobfiles.model import read_text

RECORDS = ("nodename", "nodeset", "partitionname", "downnodes", "frontendname")
"""The keys that begin a line whose other settings belong to them."""

_PAIR = re.compile(r"""\s*([\w.]+)\s*[-+*/]?=(?:\s*"([^"]*)"|\s+(?![\w.]+\s*=)(\S+)|(\S*))(?!\S)""")
_INCLUDE = re.compile(r"""(?i)include\s+["']?(.+?)["']?""")
_MOST_FILES = 1000


class _Place(NamedTuple):
    line: int
    """In the file that is imported."""
    inner: str = ""
    """Where in an included one."""


class Lines:
    """Iterating gives the settings of each line."""

    def __init__(self, text: str, source: str, report: Report) -> None:
        self._text, self._path, self._report = text, Path(source), report
        self._seen = {self._path.resolve()}
        self._cluster = "%c"

    def __iter__(self) -> Iterator[list[Setting]]:
        return self._read(self._text, "", None)

    def _read(self, text: str, name: str, included_at: int | None) -> Iterator[list[Setting]]:
        for number, line in _joined(text):
            place = _Place(included_at, f"{name}, line {number}:") if included_at else _Place(number)
            if include := _INCLUDE.fullmatch(line):
                with self._report.leaving_out(place.line, f"{place.inner} Include {include[1]}".lstrip()):
                    for path in self._files(include[1]):
                        yield from self._read(read_text(path), path.name, place.line)
            elif settings := _settings(line, place):
                self._cluster = next((it.text for it in settings if it.key.lower() == "clustername"), self._cluster)
                yield settings
            else:
                what = f"{place.inner} the line that begins with {re.split('[ =]', line)[0][:80]!r}".lstrip()
                self._report.left_out(place.line, what, "it is not KEY=VALUE, or a value with spaces lacks quotes")

    def _files(self, pattern: str) -> Iterator[Path]:
        """A copy of a configuration has its files beside it, whatever folder they name."""
        wanted = Path(pattern.replace("%c", self._cluster))
        if "\0" in pattern:
            raise Invalid("its name has a NUL character")
        folder = Path(glob.escape(str(self._path.parent)))
        found = glob.glob(str(folder / wanted)) or glob.glob(str(folder / wanted.name))  # noqa: PTH207
        if not (files := sorted(path for path in map(Path, found) if path.is_file())):
            raise Invalid("there is no such file; put it beside this one")
        for path in files:
            if path.resolve() in self._seen or len(self._seen) >= _MOST_FILES:
                raise Invalid(f"{path.name} has been read already, or over {_MOST_FILES:,} files have")
            self._seen.add(path.resolve())
            yield path


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Without comments. A backslash at the end of a line joins the next to it."""
    pieces: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        piece = re.sub(r"(?<!\\)#.*", "", raw).replace("\\#", "#").rstrip()
        pieces.append(piece.removesuffix("\\"))
        if not piece.endswith("\\"):
            if line := re.sub(r",\s+(?![\w.]+\s*=)", ",", "".join(pieces)).strip():
                yield number + 1 - len(pieces), line
            pieces = []


def _settings(line: str, place: _Place) -> list[Setting]:
    """Empty unless the whole line reads as settings."""
    pairs, end = [], 0
    while match := _PAIR.match(line, end):
        pairs.append((match[1], match[2] or match[3] or match[4] or ""))
        end = match.end()
    if end < len(line):
        return []
    (first, name), *others = pairs
    owner = f"{place.inner} {first}={name[:80]}".lstrip() if first.lower() in RECORDS else place.inner
    return [Setting(first, name, place.line, place.inner), *(Setting(*pair, place.line, owner) for pair in others)]
