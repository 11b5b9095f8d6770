"""What `up` tells the supervisor, and what the supervisor reports back."""

import sys
from typing import Self

import msgspec

from jobtrail.events.nodes import NodeSpec
from jobtrail.services.admin.bus.nats_server import HOW_TO_GET_ONE
from jobtrail.services.runtime.home import Home
from jobtrail.services.worker.settings import Settings


class Worker(msgspec.Struct, frozen=True):
    """The worker that a local pool runs on its own machine."""

    name: str
    node: NodeSpec
    any_user: bool = False
    settings: Settings = Settings()


class Plan(msgspec.Struct, frozen=True):
    """What the supervisor is to run."""

    nats_server: str
    bus_version: str
    syncs: bool
    worker: Worker | None

    @property
    def warnings(self) -> list[str]:
        if self.syncs:
            return []
        return [
            f"nats-server {self.bus_version} cannot sync each write, so a power cut may lose the last two minutes; "
            + HOW_TO_GET_ONE
        ]


class Report(msgspec.Struct):
    """The supervisor's file in the home: its plan, and what has gone wrong."""

    plan: Plan
    troubles: dict[str, str] = {}
    """For each part that has halted or keeps dying, a sentence with the cause."""

    @classmethod
    def read(cls, home: Home) -> Self | None:
        """The home's report. None until the supervisor has written the profiles."""
        try:
            return msgspec.json.decode(home.report.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return None


def command(module: str, *arguments: str) -> list[str]:
    """How to run a module of this package, whatever lies in the working folder."""
    return [sys.executable, "-P", "-m", f"{__package__}.{module}", *arguments]
