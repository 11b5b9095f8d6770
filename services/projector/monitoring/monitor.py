"""Gathers what the parts announce, what the bus shows and what the controller knows into one answer."""

import asyncio
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events.errors import Refused
from jobtrail.events.health import Disk, NoController
from jobtrail.events.ids import now_us, system_actor
from jobtrail.events.policy import Policy
from jobtrail.events.profile import Profile
from jobtrail.events.queries import (
    ArchiveQuery,
    ArchiveStatus,
    NodeRow,
    NodesPage,
    NodesQuery,
    PolicyAnswer,
    PolicyQuery,
    PoolHealth,
    StateQuery,
)
from jobtrail.services.projector.monitoring import diagnosis
from jobtrail.services.projector.monitoring.roster import Roster
from jobtrail.services.runtime import beacon, internal_queries, presence
from jobtrail.services.runtime.home import Home
from jobtrail.services.runtime.internal_queries import A
from jobtrail.services.runtime.requests import listening

_FRESH_S = 1.0  # any user may ask, so many questions share one examination
_PATIENCE_S = 1.5
_ACTOR = system_actor("monitor")


class _FromController(NamedTuple):
    leads: bool
    nodes: list[NodeRow]
    archive: ArchiveStatus | None = None


class Monitor:
    def __init__(self, profile: Profile, back: Client, folder: Path) -> None:
        self._profile, self._back = profile, back
        self._announcer = presence.Announcer(back, "projector", folder)
        self.process = self._announcer.process
        self._roster = Roster(folder, time.monotonic())
        self._policy = Policy()
        """The last that a controller told."""
        self._examining = asyncio.Lock()
        self._latest: tuple[PoolHealth, float] | None = None

    async def run(self) -> None:
        async with listening(self._back, presence.SUBJECT, self._on_presence):
            await self._announcer.run()

    def other_projectors(self) -> list[str]:
        """The processes of those that were heard lately."""
        present = self._roster.present(time.monotonic())
        return [each.process for each in present if each.part == "projector" and each.process != self.process]

    async def health(self) -> PoolHealth:
        async with self._examining:
            if not self._latest or time.monotonic() - self._latest[1] > _FRESH_S:
                self._latest = await self._examine(), time.monotonic()
            return self._latest[0]

    async def _on_presence(self, message: Msg) -> None:
        with suppress(msgspec.DecodeError):
            self._roster.note(msgspec.json.decode(message.data, type=presence.Presence), time.monotonic())

    async def _examine(self) -> PoolHealth:
        from jobtrail.services.projector.monitoring import bus_survey  # late: X.509 would slow every start

        bus, controller = await asyncio.gather(bus_survey.survey(self._back, self._profile), self._ask_controller())
        now_s, wanted = time.monotonic(), self._policy.monitoring
        present = self._roster.present(now_s)
        services = [
            self._roster.service("controller", wanted.controllers, now_s),
            self._roster.service("projector", wanted.projectors, now_s),
        ]
        local_store = await presence.measure_disk("bus", socket.gethostname(), Home.current().store)
        disks = _fullest([local_store, *(each.disk for each in present)])
        problems = [
            *diagnosis.of_servers(bus.servers, has_majority=bus.has_majority),
            *([] if controller.leads else [NoController()]),
            *diagnosis.of_services(services),
            # By this machine's clock, as TLS knows nothing of the pool's time.
            *diagnosis.of_certificates(bus.certificates, wanted.certificate_notice_s, now_us()),
            *diagnosis.of_disks(disks),
            *diagnosis.of_nodes(controller.nodes),
        ]
        if controller.archive:
            problems += diagnosis.of_archiving(
                controller.archive, present, has_heard_all=self._roster.has_heard_all(now_s)
            )
        return PoolHealth(
            problems=[problem.as_mapping() for problem in problems],
            servers=bus.servers,
            services=services,
            certificates=bus.certificates,
            disks=disks,
            stream_bytes={name: size for each in present for name, size in each.stream_bytes.items()},
            file_store_limit_bytes=self._policy.file_store_mib * 2**20,
        )

    async def _ask_controller(self) -> _FromController:
        if not await beacon.leader(self._back, _PATIENCE_S):
            return _FromController(leads=False, nodes=[])
        nodes: list[NodeRow] = []
        archive = None
        with suppress(Refused):  # a leader that cannot reach the log answers only its beacon
            self._policy = (await self._ask(PolicyQuery(), PolicyAnswer)).policy
            page = await self._ask(NodesQuery(), NodesPage)
            nodes += page.rows
            while page.next:
                page = await self._ask(NodesQuery(after=page.next), NodesPage)
                nodes += page.rows
            archive = await self._ask(ArchiveQuery(), ArchiveStatus)
        return _FromController(leads=True, nodes=nodes, archive=archive)

    async def _ask(self, query: StateQuery, kind: type[A]) -> A:
        return await internal_queries.ask_controller(self._back, _ACTOR, query, kind, _PATIENCE_S)


def _fullest(disks: list[Disk | None]) -> list[Disk]:
    """The fullest disk of each part and host."""
    by_room = sorted(filter(None, disks), key=lambda disk: -disk.free_bytes)
    return [disk for _, disk in sorted({(disk.part, disk.host): disk for disk in by_room}.items())]
