"""Options as GNU's getopt_long reads them. Python's getopt lacks optional values and aliases, and Slurm uses both."""

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType

from jobtrail.events.errors import Invalid

Given = list[tuple[str, str]]
"""Each option's first long name and its value, in the order typed."""


class BadUsage(Invalid):
    """Words that are no options of the command, or an option without its value."""


class Flags:
    """A parser for the options in a table.

    The table has a word for each option, like `J|job-name=`: its spellings, then `=` if it needs a value or `?` if it
    may have one. `refused` maps a cause to more such words.
    """

    def __init__(self, table: str, refused: Mapping[str, str] = MappingProxyType({})) -> None:
        self.words = table.split()
        self._spellings: dict[str, tuple[str, str]] = {}
        self._causes = {name: cause for cause, words in refused.items() for name in names(words)}
        for word in " ".join((table, *refused.values())).split():
            [name] = names(word)
            kind = word[-1] if word[-1] in "=?" else ""
            for spelling in word.rstrip("=?").split("|"):
                self._spellings[spelling] = name, kind

    def parse(self, arguments: Iterable[str], *, anywhere: bool = True) -> tuple[Given, list[str]]:
        """The options and the other words. Unless options may come `anywhere`, the first other word ends them."""
        given: Given = []
        others: list[str] = []
        words = iter(arguments)
        for word in words:
            if word == "--":
                others += words
            elif word.startswith("--"):
                given.append(self._long(word[2:], words))
            elif word.startswith("-") and word != "-":
                given += self._short(word[1:], words)
            else:
                others += [word] if anywhere else [word, *words]
        return given, others

    def takes_value(self, name: str) -> bool:
        return bool(self._spellings[name][1])

    def spelt(self, name: str, value: str) -> str:
        """One word that `parse` reads as this option."""
        return f"--{name}={value}" if self.takes_value(name) else f"--{name}"

    def _long(self, word: str, rest: Iterator[str]) -> tuple[str, str]:
        typed, equals, value = word.partition("=")
        start = typed if typed in self._spellings else typed.lower()  # --Format is not --format
        matches = {
            option for spelling, option in self._spellings.items() if len(spelling) > 1 and spelling.startswith(start)
        }
        if len(start) > 1 and start in self._spellings:
            matches = {self._spellings[start]}
        if len(matches) > 1:
            possible = " ".join(sorted(f"--{name}" for name, _ in matches))
            raise BadUsage(f"option '--{typed}' is ambiguous; possibilities: {possible}")
        name, kind = self._accepted(f"--{typed[:80]}", matches.pop() if matches else None)
        if equals and not kind:
            raise BadUsage(f"option '--{name}' doesn't allow an argument")
        return name, _next(name, rest) if kind == "=" and not equals else value

    def _short(self, letters: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        for end, letter in enumerate(letters, 1):
            name, kind = self._accepted(f"-{letter}", self._spellings.get(letter))
            if kind:
                yield name, letters[end:] or (_next(name, rest) if kind == "=" else "")
                return
            yield name, ""

    def _accepted(self, typed: str, option: tuple[str, str] | None) -> tuple[str, str]:
        if option is None:
            raise BadUsage(f"option '{typed}' is unrecognized, or not supported")
        name, _ = option
        if cause := self._causes.get(name):
            raise Invalid(f"--{name} is not supported: {cause}")
        return option


def names(table: str) -> list[str]:
    """The first long name of each option in a table."""
    return [next(spelling for spelling in word.rstrip("=?").split("|") if len(spelling) > 1) for word in table.split()]


def _next(name: str, rest: Iterator[str]) -> str:
    if (value := next(rest, None)) is None:
        raise BadUsage(f"option '--{name}' requires an argument")
    if value == "=" and name != "delimiter":
        raise BadUsage(f"option '--{name}' takes no spaces around its =; write --{name}=VALUE")
    return value
