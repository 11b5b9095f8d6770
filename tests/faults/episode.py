"""Plays one episode: its faults begin in turn, stand together, and end in turn, and then the pool must get well."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass

from tests.faults.kinds import HARMS, VICTIMS, Fault


@dataclass(frozen=True)
class Recovery:
    episode: tuple[Fault, ...]
    seconds: float
    """From the start of the last fault until every client that was not itself disabled had a verdict on a command."""
    election_s: float | None
    """How much of that JetStream took to elect a leader, if it had to."""
    was_outage: bool
    """Whether the faults left the pool no way to serve."""

    @property
    def is_failover(self):
        """Of a controller, and with no other fault."""
        [fault, *others] = self.episode
        return not others and fault.victim == "leading controller" and HARMS[fault.harm].disables


@dataclass(frozen=True)
class _Standing:
    fault: Fault
    parts: list
    mending: AsyncExitStack


async def play(stage, episode):
    """Before a fault ends, clients must have been served, unless the faults that still stand rule that out."""
    standing = []
    for fault in episode:
        await asyncio.sleep(fault.delay_s)
        began_s, began = time.monotonic(), time.time()
        standing.append(await _begin(stage, fault))
    done_s = time.monotonic()
    witnesses = [user for user in stage.users if user not in _disabled(standing)]
    was_outage = not _can_serve(stage, standing)

    standing.sort(key=lambda each: each.fault.least_s)
    while standing:
        await asyncio.sleep(done_s + standing[0].fault.least_s - time.monotonic())
        if _can_serve(stage, standing):
            await stage.served(witnesses, done_s)
        for part in standing[0].parts:
            part.check_alive()  # or a restart would hide its exit
        await standing.pop(0).mending.aclose()

    recovery_s = await stage.served(witnesses, done_s) - began_s
    election_s = stage.election_s(began, recovery_s)
    await stage.well()
    return Recovery(episode, recovery_s, election_s, was_outage)


def describe(stage, episode):
    return " + ".join(f"{fault.kind} ({', '.join(part.name for part in _parts(stage, fault))})" for fault in episode)


def _parts(stage, fault):
    candidates = VICTIMS[fault.victim].candidates(stage)
    return candidates[fault.choice % len(candidates)]


async def _begin(stage, fault):
    for part in (parts := _parts(stage, fault)):
        part.check_alive()
    await (mending := AsyncExitStack()).enter_async_context(HARMS[fault.harm].inflict(stage, fault, parts))
    return _Standing(fault, parts, mending)


def _disabled(standing):
    return {part for each in standing if HARMS[each.fault.harm].disables for part in each.parts}


def _can_serve(stage, standing):
    """The manual promises that with a controller and a majority of the bus, and no server's disk full."""
    disabled = _disabled(standing)
    full = {part for each in standing if each.fault.harm == "disk full" for part in each.parts}
    has_majority = 2 * len(set(stage.servers) - disabled) > len(stage.servers)
    return has_majority and not disabled.issuperset(stage.controllers) and full.isdisjoint(stage.servers)
