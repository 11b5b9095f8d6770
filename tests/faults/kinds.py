"""The kinds of fault. A kind is a victim and a harm, and `KINDS` says which go together.

A new harm is a context manager, which does it and undoes it, and a row of `HARMS`. Nothing is undone after an error,
as the run is then over. Any other fault may begin or end meanwhile, on the same part too.
"""

import signal
from collections.abc import Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from itertools import product

from tests.faults import clocks
from tests.faults.proxy import Wire
from tests.faults.stage import KILL_GRACE_S, LEASE_S
from tests.support.processes import kill_each


@dataclass(frozen=True)
class Fault:
    victim: str
    harm: str
    delay_s: float
    """After the fault before it in its episode."""
    least_s: float
    """It lasts for this long once all of its episode have begun."""
    choice: int
    """Which one, where several parts fit."""
    step_s: int
    """How far, if it is a clock's."""

    @property
    def kind(self):
        return f"{self.victim} {self.harm}"


@dataclass(frozen=True)
class Victim:
    tier: str
    """Victims of one tier stand in for each other, or are the same part."""
    candidates: Callable
    """From the stage, the lists of parts that it may mean."""
    long_s: float | None = None
    """Half of the faults that disable it last this long."""
    alone: int = 1
    """How often each of its kinds comes alone in a round of the schedule."""
    overlapping: int = 10
    """And how often with others. An election of the bus takes most of a run's time, so its causes come less often."""


@dataclass(frozen=True)
class Harm:
    inflict: Callable
    disables: bool = True
    """Whether the pool has to do without the part meanwhile."""
    brief_s: tuple[float, float] = (0.2, 1.5)


def _each(parts, but=None):
    return [[part] for part in parts if part is not but]


VICTIMS = {
    "leading controller": Victim("controllers", lambda stage: [[stage.leaders.controller]], alone=2),
    "standby": Victim(
        "controllers",
        lambda stage: _each(stage.controllers, but=stage.leaders.controller),
        long_s=3.5,  # until it has missed the leader's beacon
    ),
    "bus leader": Victim("bus", lambda stage: [[stage.leaders.server]], overlapping=6),
    "bus follower": Victim("bus", lambda stage: _each(stage.servers, but=stage.leaders.server)),
    "whole bus": Victim("bus", lambda stage: [stage.servers], overlapping=6),
    "projector": Victim("projector", lambda stage: [[stage.projector]]),
    "worker": Victim(
        "nodes",
        lambda stage: _each(stage.workers),
        long_s=LEASE_S + KILL_GRACE_S + 2,  # until its jobs run elsewhere
    ),
    "shepherds": Victim("nodes", lambda stage: _each(stage.workers)),
    "client": Victim("clients", lambda stage: _each([*stage.users[1:], stage.spooler])),
}


@asynccontextmanager
async def _all(contexts):
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield


def _killed(stage, fault, parts):
    if fault.victim == "shepherds":
        kill_each(stage.shepherds(*parts))
        return _all(())
    for part in parts:  # at once, so that none sees another die
        part.send_signal(signal.SIGKILL)
    return _all(part.killed() for part in parts)


def _stopped(stage, fault, parts):
    return _all(part.stopped() for part in parts)


def _reset(stage, fault, parts):
    return _all(wire.cut(Wire.reset) for part in parts for wire in part.wires)


def _silenced(stage, fault, parts):
    return _all(wire.cut(Wire.silence) for part in parts for wire in part.wires)


def _split_off(stage, fault, parts):
    return _all(wire.cut(Wire.silence) for part in parts for wire in part.wires if wire in stage.routes)


def _clock_ahead(stage, fault, parts):
    return _all(part.clock.stepped(fault.step_s) for part in parts)


def _clock_back(stage, fault, parts):
    return _all(part.clock.stepped(-fault.step_s) for part in parts)


@asynccontextmanager
async def _disk_full(stage, fault, parts):
    [part] = parts
    with part.disk.filled():
        yield
    if part in stage.servers:  # as the manual says
        await part.restart()


_STEP_S = (clocks.LAG_S + 0.5, clocks.LAG_S + 1.5)

HARMS = {
    "killed": Harm(_killed),
    "stopped": Harm(_stopped),
    "reset": Harm(_reset),
    "silenced": Harm(_silenced),
    "split off": Harm(_split_off),
    "clock ahead": Harm(_clock_ahead, disables=False, brief_s=_STEP_S),
    "clock back": Harm(_clock_back, disables=False, brief_s=_STEP_S),
    "disk full": Harm(_disk_full, disables=False, brief_s=(1.5, 3)),
}

KINDS = (
    *product(
        ("leading controller", "standby", "bus leader", "bus follower", "projector", "worker", "client"),
        ("killed", "stopped", "reset", "silenced"),
    ),
    ("bus leader", "split off"),
    ("whole bus", "killed"),
    ("shepherds", "killed"),
    *product(("leading controller", "standby", "projector", "worker", "client"), ("clock ahead", "clock back")),
    *product(("leading controller", "standby", "bus leader", "bus follower", "projector"), ("disk full",)),
)
