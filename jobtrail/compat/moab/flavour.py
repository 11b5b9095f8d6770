"""Which PBS the commands answer as, where Torque and PBS Pro disagree."""

import os
from typing import Literal

from jobtrail.events.errors import Invalid
from jobtrail.events.versions import VERSION

Flavour = Literal["torque", "pro"]

PRO_VERSION, TORQUE_VERSION, MOAB_VERSION = "23.06.06", "6.1.3", "9.1.3"
"""Clients choose their options by these, so they are the peers' and not ours."""

_VARIABLE = "JOBTRAIL_PBS"
_SPELLINGS: dict[str, Flavour | None] = {"": None, "torque": "torque", "pro": "pro", "pbspro": "pro", "openpbs": "pro"}


def chosen() -> Flavour | None:
    """With None it is Torque, but for the options that only PBS Pro has, and `qstat -x`."""
    if (name := os.environ.get(_VARIABLE, "").lower()) not in _SPELLINGS:
        raise Invalid(f"{_VARIABLE} is {name[:80]!r}; set it to torque or pro, or unset it")
    return _SPELLINGS[name]


def pbs_version() -> list[str]:
    if chosen() == "pro":
        return [f"pbs_version = {PRO_VERSION}"]
    return [f"Version: {TORQUE_VERSION}", f"Commit: jobtrail-{VERSION}"]


def moab_version() -> list[str]:
    return [f"moab client version {MOAB_VERSION} (revision jobtrail-{VERSION})"]
