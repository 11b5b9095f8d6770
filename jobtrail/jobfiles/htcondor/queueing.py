"""What a queue statement asks for: `queue [count] [variables] [in | from | matching] [slice] items`."""

import glob
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.htcondor import lines, values
from jobtrail.jobfiles.htcondor.ids import without_blanks
from jobtrail.jobfiles.htcondor.macros import Expansion
from jobtrail.jobfiles.htcondor.places import Place
from jobtrail.jobfiles.htcondor.statements import Queue

_FORM = re.compile(r"(?<![^\s,])(in|from(?:\s+table)?|matching(?:\s+(?:files|dirs|any))?)(?=[\s(\[]|$)", re.IGNORECASE)
_VARIABLE = re.compile(r"\+?[A-Za-z_][\w.]*")
_BOUND = r"\s*(-?[0-9]{1,18})?\s*"
_SLICE = re.compile(rf"\[{_BOUND}:{_BOUND}(?::{_BOUND})?\]")
_SEPARATOR = re.compile(r"\s*,\s*|\s+")
_UNIT_SEPARATOR = "\x1f"


class Loop(NamedTuple):
    """The jobs of one queue statement: so many steps for each item."""

    steps: int
    """The number of jobs for each row."""
    variables: list[str]
    items: list[tuple[int, str]]
    """The items, each with its index from before the slice."""
    separator: re.Pattern[str] = _SEPARATOR
    origins: Mapping[int, Place] = MappingProxyType({})
    """By index, where each item is written, if that is in another file."""

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each item's index, and its value for each variable.

        The last variable takes the rest of the item, and those that it does not reach are empty.
        """
        splits = len(self.variables) - 1
        for index, item in self.items:
            if _UNIT_SEPARATOR in item:
                fields = [field.strip() for field in item.split(_UNIT_SEPARATOR)]
            else:
                fields = self.separator.split(item, splits) if splits > 0 else [item]
            yield index, (fields + [""] * splits)[: splits + 1]


def loop_of(statement: Queue, expansion: Expansion) -> Loop:
    text = without_blanks(expansion.expand(statement.arguments)).strip()
    if not (form := _FORM.search(text)):
        if statement.items is not None:
            raise Invalid("items need `in`, `from` or `matching` before them")
        return Loop(_count(expansion.known(text)), [], [(0, "")])
    count, variables = _count_and_variables(expansion.known(text[: form.start()]))
    kind, _, variety = " ".join(form[1].lower().split()).partition(" ")
    rest, chosen = text[form.end() :].strip(), slice(None)
    if bounds := _SLICE.match(rest):
        rest = rest[bounds.end() :].strip()
        chosen = slice(*(int(bound) if bound else None for bound in bounds.groups()))
        if chosen.step is not None and chosen.step < 1:
            raise Invalid("the step of a slice must be 1 or more")

    inline = _inline(rest, statement)
    places: list[Place] = []
    if kind == "from" and inline is None:
        listed = _lines_of(expansion.known(rest), expansion)
        places, items = list(listed), list(listed.values())
    elif kind == "from":
        items = inline or []
    else:
        items = values.listed(rest if inline is None else " ".join(inline))
    if kind == "matching":
        items = _matches(items, variety, expansion)
    if expansion.macros.runs_later and (kind == "matching" or (kind == "from" and inline is None)):
        expansion.note("the items are those that there are now, not when the node's turn comes")
    separator = _SEPARATOR
    if variety == "table" and items:
        header, *items = items
        del places[:1]
        variables, separator = variables or values.listed(header), re.compile(r"\s*,\s*")
    if not (numbered := list(enumerate(items))[chosen]):
        expansion.note("this queue statement has no items")
    return Loop(count, variables or ["Item"], numbered, separator, dict(enumerate(places)))


def _count(text: str) -> int:
    count = int(values.number(text)) if text else 1
    if count < 0:
        raise Invalid(f"the count is {count}, which is less than 0")
    return count


def _count_and_variables(text: str) -> tuple[int, list[str]]:
    words = list(re.finditer(r"[^,\s]+", text))
    counted = max((word.end() for word in words if not _VARIABLE.fullmatch(word[0])), default=0)
    return _count(text[:counted]), values.listed(text[counted:])


def _inline(rest: str, statement: Queue) -> list[str] | None:
    if not rest.startswith("(") and statement.items is None:
        if not rest:
            raise Invalid("the items are missing")
        return None
    if not rest.startswith("(") or (statement.items is None and not rest.endswith(")")):
        raise Invalid("put all the items between ( and ), with nothing after them")
    first = rest[1:-1] if statement.items is None else rest[1:]
    return list(filter(None, (first.strip(), *(statement.items or ()))))


def _lines_of(name: str, expansion: Expansion) -> dict[Place, str]:
    source = "standard input" if name == "-" else name
    numbered = enumerate(map(str.strip, lines.split(lines.text_of(name, expansion.folder))), 1)
    items = {Place(source, number): line for number, line in numbered if line}
    if any(item.startswith("#") for item in items.values()):
        expansion.note(f"a line of {name} starts with #; as in HTCondor, it is an item and not a comment")
    return items


def _matches(patterns: list[str], variety: str, expansion: Expansion) -> list[str]:
    found: dict[str, None] = {}
    for pattern in patterns:
        paths = glob.glob(expansion.known(pattern), root_dir=expansion.folder)  # noqa: PTH207 (a Path respells names)
        for path in sorted(paths):
            is_folder = Path(expansion.folder, path).is_dir()
            if variety != ("files" if is_folder else "dirs"):
                name = path.removesuffix("/")
                found[f"{name}/" if is_folder else name] = None
    return list(found)
