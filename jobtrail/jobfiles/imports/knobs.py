"""An HTCondor configuration. Its macros and conditionals are those of a submit file."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from jobtrail.jobfiles.htcondor.lines import Lines
from jobtrail.jobfiles.htcondor.macros import Definition, Expansion, Macros
from jobtrail.jobfiles.htcondor.places import Place
from jobtrail.jobfiles.htcondor.statements import Interpreter
from jobtrail.jobfiles.imports.report import Report

T = TypeVar("T")

_UNDERSTOOD = re.compile(r"[\w./$()]+\s*@?=|(if|elif|else|endif)\b", re.ASCII | re.IGNORECASE)
_OVERRIDE = "negotiator."


class _OwnLines(Lines):
    """A file's lines without `include` and `use`: an import runs no commands, and has none of HTCondor's templates."""

    def __init__(self, text: str, source: str, report: Report) -> None:
        super().__init__(text, source)
        self._report = report

    def __iter__(self) -> Iterator[tuple[Place, str]]:
        for place, line in super().__iter__():
            if _UNDERSTOOD.match(line):
                yield place, line
            elif line.lower().startswith(("include", "use")):
                self._report.left_out(place.line, f"`{line}`", "import the output of `condor_config_val -dump` for it")
            else:
                self._report.left_out(place.line, f"`{line}`", "it is not NAME = VALUE")


class Knobs:
    """A configuration's settings, as the negotiator sees them. Names ignore case."""

    def __init__(self, text: str, source: str, report: Report) -> None:
        self._macros, self._report = Macros(source), report
        for statement in Interpreter(self._macros).run(_OwnLines(text, source, report)):
            raise statement.place.error("a queue statement belongs in a submit file")
        table = self._macros.table
        for key in [key for key in table if key.startswith(_OVERRIDE)]:
            table[key.removeprefix(_OVERRIDE)] = table.pop(key)
        self._expansion = Expansion(self._macros, Place(source))
        self._source = source

    def line(self, name: str) -> int | None:
        definition = self._macros.table.get(name.lower())
        return definition.place.line if definition else None

    def get(self, name: str, read: Callable[[str], T]) -> T | None:
        """A setting's value, or None if it is not set. One that cannot be read is an error, as it is to HTCondor."""
        with Place(self._source, self.line(name)).blamed(name):
            text = (self._expansion.value(name) or "").strip()
            return read(text) if text else None

    def unread(self) -> list[Definition]:
        return [definition for key, definition in self._macros.table.items() if key not in self._macros.used]

    def warnings(self) -> list[str]:
        return [text.removeprefix(f"{self._source}, ") for text in self._macros.notes.texts()]
