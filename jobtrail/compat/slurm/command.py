"""What every one of Slurm's commands does with its arguments."""

import os
import sys
import textwrap
from collections.abc import Iterable

from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.slurm.flags import Flags, Given
from jobtrail.terminal.output import say

VERSION = "24.11.5"  # whose output the commands follow; workflow tools read it to choose their flags


class Arguments:
    def __init__(self, command: str, flags: Flags, arguments: list[str], *, anywhere: bool = True) -> None:
        """Exits after --help or --version."""
        self.given: Given
        self.given, self.others = flags.parse(arguments, anywhere=anywhere)
        self._last = dict(self.given)
        self.words = [command, *map(as_text, arguments)]
        if "version" in self:
            say(f"slurm {VERSION}")
            sys.exit(0)
        if "help" in self:
            options = " ".join(map(_spelt, flags.words))
            lines = textwrap.wrap(options, 100, break_on_hyphens=False, break_long_words=False)
            say(f"{command}, as in Slurm, on a jobtrail pool. It takes these options:", *lines)
            sys.exit(0)

    def __contains__(self, name: str) -> bool:
        return name in self._last

    def get(self, name: str) -> str | None:
        return self._last.get(name)

    def add(self, name: str, value: str) -> None:
        """As if it had been typed last."""
        self.given.append((name, value))
        self._last[name] = value

    def listed(self, name: str) -> list[str]:
        """Of an option that takes a comma-separated list, and may repeat."""
        return split(value for option, value in self.given if option == name)

    def refuse_others(self) -> None:
        if self.others:
            raise Invalid(f"Unrecognized argument: {self.others[0][:80]}")


def as_text(word: str) -> str:
    """Without bytes that are not UTF-8, which neither a query nor JSON can hold."""
    return os.fsencode(word).decode(errors="replace")


def split(lists: Iterable[str]) -> list[str]:
    """At the commas that are not in brackets."""
    items: list[str] = []
    is_open = False
    for piece in (piece.strip() for text in lists for piece in text.split(",")):
        items.append(f"{items.pop()},{piece}" if is_open else piece)
        is_open = ("[" in piece or is_open) and "]" not in piece
    return list(filter(None, items))


def _spelt(word: str) -> str:
    spellings = "|".join(f"--{each}" if each[1:] else f"-{each}" for each in word.rstrip("=?").split("|"))
    return spellings + {"=": "=VALUE", "?": "[=VALUE]"}.get(word[-1], "")
