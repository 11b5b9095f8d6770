"""What the commands that report share: their variables, their repeating, and the lines above their tables."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TypeVar

from jobtrail.compat.output import complain
from jobtrail.compat.slurm.columns import Field, Layout
from jobtrail.compat.slurm.command import Arguments, as_text
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.slurm.environment import CLUSTER
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.output import say

T = TypeVar("T")

_NO_VARIABLES: Mapping[str, str] = MappingProxyType({})


class Report(Arguments):
    """The arguments of such a command."""

    def __init__(
        self, command: str, flags: Flags, arguments: list[str], variables: Mapping[str, str] = _NO_VARIABLES
    ) -> None:
        """`variables` gives the option that each stands for, followed by any others that override it."""
        super().__init__(command, flags, list(map(as_text, arguments)))
        for variable, options in variables.items():
            name, *_ = overriding = options.split()
            if (value := os.environ.get(variable)) and not any(each in self for each in overriding):
                self.add(name, as_text(value))

    def layout(self, fields: Sequence[Field[T]], usual: str, complaint: str) -> Layout[T]:
        """`complaint` goes before each field that is unknown."""
        by_name = self.get("Format")
        layout = Layout(fields, by_name or self.get("format") or usual, by_name=bool(by_name))
        complain(*(f"{complaint}: {name[:80]}" for name in layout.unknown))
        return layout

    def name_the_cluster(self) -> None:
        if "clusters" in self and "noheader" not in self:
            say(f"CLUSTER: {CLUSTER}")

    def repeat(self, listing: Callable[[], int]) -> int:
        """Once or, with --iterate, until it fails or is interrupted."""
        pause = self.get("iterate")
        if pause is not None and not (pause.isdecimal() and 0 < int(pause[:10]) < 10**9):
            raise Invalid(f"--iterate={pause[:80]}")
        while (code := listing()) == 0 and pause:
            say("")
            sys.stdout.flush()
            time.sleep(int(pause))
        return code

    def print_preamble(self) -> None:
        """Prints what stands above the headings of `squeue` and `sinfo`."""
        if any(option in self for option in ("long", "iterate", "verbose")) and "noheader" not in self:
            say(time.strftime("%a %b %d %H:%M:%S %Y"))
        self.name_the_cluster()
