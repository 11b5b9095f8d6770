"""HTCondor's way with options: one dash or two, any prefix down to a least one, and `:letters` after the name."""

import re
import sys
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from jobtrail.events.errors import Invalid
from jobtrail.terminal import output

COMMON = ("n|ame SCHEDD", "p|ool HOST", "ad|dr ADDRESS", "d|ebug", "v|ersion")
"""The profile chooses the pool, and that has one queue, which goes by any name and address."""


class Given(NamedTuple):
    name: str
    letters: str
    values: list[str]


class Options:
    """Each of `known` is like `con|straint EXPR`: the bar ends the shortest prefix, and each value has a word.

    A value that ends in `...` takes the words up to the next option.
    """

    def __init__(self, arguments: Sequence[str], usage: str, known: Sequence[str]) -> None:
        self.given: list[Given] = []
        self.words: list[str] = []
        rest = deque(arguments)
        while rest:
            if not _is_option(word := rest.popleft()):
                self.words.append(word)
                continue
            typed, _, letters = word.removeprefix("-").removeprefix("-").partition(":")
            name, *wanted = _recognised(typed, [*known, "h|elp"])
            if name == "help":
                output.say(f"Usage: {usage}", *(f"    -{each.replace('|', '')}" for each in known))
                sys.exit(0)
            if name == "version":
                from jobtrail.compat.htcondor import condor_version  # late, as it has options too

                output.say(*condor_version.lines())
                sys.exit(0)
            self.given.append(Given(name, letters, _values(name, wanted, rest)))

    def __contains__(self, name: str) -> bool:
        return any(each.name == name for each in self.given)

    def values(self, *names: str) -> list[str]:
        return [value for each in self.given if each.name in names for value in each.values]

    def letters(self, *names: str) -> str:
        return "".join(each.letters for each in self.given if each.name in names)

    def last(self, *names: str) -> str | None:
        return next(reversed(self.values(*names)), None)

    def number(self, *names: str) -> int | None:
        """None for a negative one too, as that sets no limit."""
        if (text := self.last(*names)) is not None and not re.fullmatch("-?[0-9]{1,15}", text):
            raise Invalid(f"-{names[0]} needs a whole number, not {text[:80]!r}")
        return None if text is None or int(text) < 0 else int(text)


def _is_option(word: str) -> bool:
    """Not `-`, and not a negative number."""
    return re.match("-[^0-9]", word) is not None


def _recognised(typed: str, known: Sequence[str]) -> list[str]:
    for name, *wanted in map(str.split, known):
        shortest, _, more = name.partition("|")
        if typed.startswith(shortest) and (shortest + more).startswith(typed):
            return [shortest + more, *wanted]
    raise Invalid(f"the option -{typed[:80]} is not supported; -help lists those that are")


def _values(name: str, wanted: list[str], rest: deque[str]) -> list[str]:
    if len(rest) < len(wanted) or (wanted and wanted[-1].endswith("...") and _is_option(rest[0])):
        raise Invalid(f"-{name} needs {' '.join(wanted).rstrip('.')}")
    values = [rest.popleft() for _ in wanted]
    while wanted and rest and wanted[-1].endswith("...") and not _is_option(rest[0]):
        values.append(rest.popleft())
    return values
