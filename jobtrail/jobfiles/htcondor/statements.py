"""Runs through a submit file: definitions, conditionals and includes, up to each queue statement."""

import operator
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.htcondor import values
from jobtrail.jobfiles.htcondor.lines import Lines, text_of
from jobtrail.jobfiles.htcondor.macros import Expansion, Macros
from jobtrail.jobfiles.htcondor.places import Place

HTCONDOR_VERSION = (25, 7, 2)  # for `if version`
_MOST_INCLUDES = 1000
_DEEPEST_INCLUDE = 20
_DEFINITION = re.compile(r"(\+?[\w./$()]+)\s*(@?=)\s*(.*)", re.ASCII)
_KEYWORD = re.compile(r"(if|elif|else|endif|queue)(?![\w.])\s*(.*)", re.IGNORECASE)
_DIRECTIVE = re.compile(r"(include|error|warning|use)\b([^:=]*):\s*(.*)", re.IGNORECASE)
_VERSION_TEST = re.compile(r"version\s*([<>]=?|[=!]=)\s*([0-9]{1,9}(?:\.[0-9]{1,9}){0,2})", re.IGNORECASE)
_COMPARISONS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne
}  # fmt: skip


class Queue(NamedTuple):
    """A queue statement, with what follows the word."""

    place: Place
    arguments: str
    items: tuple[str, ...] | None = None
    """The lines up to the one that closes a parenthesis which the statement has left open."""


@dataclass
class _If:
    """An `if` whose `endif` has not come yet."""

    place: Place
    is_on: bool = False
    is_settled: bool = False
    """Whether no later branch can be on."""
    has_else: bool = False


class Interpreter:
    """Carries out a file's statements on a table of macros."""

    def __init__(self, macros: Macros) -> None:
        self._macros = macros
        self._includes = 0

    def run(self, lines: Lines, depth: int = 0) -> Iterator[Queue]:
        """Yields each queue statement, with the macros as that statement sees them."""
        open_ifs: list[_If] = []
        for place, line in lines:
            is_on = not open_ifs or open_ifs[-1].is_on
            with place.blamed():
                if "\0" in line:
                    raise Invalid("the line has a NUL character")
                if definition := _DEFINITION.fullmatch(line):
                    name, sign, text = definition.groups()
                    text = lines.until(f"@{text}") if sign == "@=" else text
                    if is_on:
                        self._define(name, text, place)
                elif (keyword := _KEYWORD.fullmatch(line)) and keyword[1].lower() == "queue":
                    statement = queue_statement(place, keyword[2], lines)
                    if is_on:
                        yield statement
                elif keyword:
                    self._branch(open_ifs, keyword[1].lower(), keyword[2], place)
                elif is_on:
                    yield from self._directive(line, place, depth)
        if open_ifs:
            raise open_ifs[-1].place.error("this `if` has no `endif`")

    def _expanded(self, text: str, place: Place) -> str:
        expansion = Expansion(self._macros, place)
        return expansion.known(expansion.expand(text)).strip()

    def _define(self, name: str, text: str, place: Place) -> None:
        name = self._expanded(name, place) if "$" in name else name
        if not re.fullmatch(r"\+?[\w./]+", name):
            raise Invalid(f"{name[:80]!r} is not a name")
        if name.lower() == "queue":
            raise Invalid("a queue statement has no =; write `queue 3`")
        self._macros.define(name, text, place)

    def _branch(self, open_ifs: list[_If], keyword: str, condition: str, place: Place) -> None:
        if keyword == "if":
            open_ifs.append(_If(place, is_settled=bool(open_ifs) and not open_ifs[-1].is_on))
        elif not open_ifs:
            raise Invalid(f"this `{keyword}` has no `if`")
        if keyword in ("else", "endif") and condition and not condition.startswith("#"):
            raise Invalid(f"nothing may follow `{keyword}` on its line; for another condition, write `elif`")
        if keyword == "endif":
            open_ifs.pop()
            return
        branch = open_ifs[-1]
        if branch.has_else:
            raise Invalid(f"this `{keyword}` comes after the `else`")
        branch.has_else = keyword == "else"
        branch.is_on = not branch.is_settled and (branch.has_else or self._holds(condition, place))
        branch.is_settled |= branch.is_on

    def _holds(self, condition: str, place: Place) -> bool:
        if not condition:
            raise Invalid("the condition is missing")
        if re.match(r"(?i)!\s*(defined\b|version\b|\$\(\w+\)$)", condition):
            return not self._holds(condition[1:].strip(), place)
        if defined := re.fullmatch(r"(?i)defined(?:\s+(.*))?", condition):
            name = defined[1] or ""
            return bool(Expansion(self._macros, place).expand(name if "$" in name else f"$({name}:)").strip())
        text = self._expanded(condition, place)
        if test := _VERSION_TEST.fullmatch(text):
            version = tuple(map(int, test[2].split(".")))
            return bool(_COMPARISONS[test[1]](HTCONDOR_VERSION[: len(version)], version))
        return bool(text) and values.truth(text)

    def _directive(self, line: str, place: Place, depth: int) -> Iterator[Queue]:
        if not (directive := _DIRECTIVE.fullmatch(line)):
            raise Invalid(f"{line[:80]!r} is neither `name = value` nor a statement such as `queue`")
        keyword, options = directive[1].lower(), set(directive[2].lower().split())
        text = self._expanded(directive[3], place)
        if keyword == "error":
            raise Invalid(text[:1000])
        if keyword == "warning":
            self._macros.notes.add(place, text[:1000])
        elif keyword == "use" or options - {"ifexist", "command"}:
            raise Invalid(f"`{line.partition(':')[0].strip()[:80]}` is not supported; use `include : FILE`")
        elif "ifexist" not in options or os.access(Path(self._macros.folder, text), os.F_OK):
            self._includes += 1
            if depth == _DEEPEST_INCLUDE or self._includes > _MOST_INCLUDES:
                raise Invalid(f"the limit is {_MOST_INCLUDES:,} included files, {_DEEPEST_INCLUDE} deep")
            included = text_of(f"{text}|" if "command" in options else text, self._macros.folder)
            if self._macros.runs_later:
                self._macros.notes.add(place, f"{text[:200]} is included as it is now, not when the node's turn comes")
            yield from self.run(Lines(included, text), depth + 1)


def queue_statement(place: Place, arguments: str, lines: Lines) -> Queue:
    if arguments.count("(") <= arguments.count(")"):
        return Queue(place, arguments)
    items: list[str] = []
    for _, line in lines:
        if line.startswith(")"):
            if line[1:].strip()[:1] not in ("", "#"):
                raise Invalid(f"nothing may follow the ) that ends the items, as in {line[:80]!r}")
            return Queue(place, arguments, tuple(items))
        items.append(line)
    raise Invalid("the items of this queue statement do not end; put a ) on a line of its own")
