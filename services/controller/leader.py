"""The commit loop: take what has arrived, decide, store, and only then answer.

One append is in flight at a time, and what arrives meanwhile forms the next commit. A round that adds no event asks
the bus whether the log still ends where we think. So no reply, lease or answer ever rests on a state that is not
stored, or on a leadership that has passed to another.
"""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

import anyio
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.commit import Draft
from jobtrail.events.ids import SECOND_US
from jobtrail.events.profile import ServiceProfile
from jobtrail.events.transport.blobs import Blobs
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.clock import Reading
from jobtrail.events.transport.log import Log
from jobtrail.services.controller import file_server_process
from jobtrail.services.controller.clock_skew import ClockSkews
from jobtrail.services.controller.folder import ControllerFolder
from jobtrail.services.controller.intake import Intake, Unread
from jobtrail.services.controller.leases import Leases
from jobtrail.services.controller.login_service import LeaderLogins
from jobtrail.services.controller.open_connections import OpenConnections
from jobtrail.services.controller.part_versions import PartVersions
from jobtrail.services.controller.rounds import CommandKey, Round
from jobtrail.services.controller.spool import Spool
from jobtrail.services.controller.timekeeping import ask_workers, start_clock
from jobtrail.services.core.state_machine import Core
from jobtrail.services.runtime import beacon, snapshots
from jobtrail.services.runtime.home import Home
from jobtrail.services.runtime.replica import Replica
from jobtrail.services.runtime.requests import listening, send

_EVENTS_PER_SNAPSHOT = 10_000
_RESTS_PER_SNAPSHOT = 9  # so that under a flood they take a tenth of a core at most
_LULL_S, _LONGEST_BURST_S = 0.1, 5.0
_BLOB_EXPIRY_PERIOD_S = 3600

_log = logging.getLogger(__name__)


class Leader:
    """The controller that writes the log, from its election until it is fenced."""

    def __init__(
        self,
        profile: ServiceProfile,
        front: Client,
        back: Client,
        spooled: Client,
        replica: Replica,
        folder: ControllerFolder,
        suspects: set[CommandKey] | None = None,
    ) -> None:
        """`suspects` are commands to refuse, as they were in a round that failed."""
        self._profile, self._front, self._back, self._spooled = profile, front, back, spooled
        self._folder, self._clock, self._suspects = folder, folder.clock, suspects or set()
        name = f"leading controller on {socket.gethostname()}"
        self._skews, self._versions = ClockSkews(self._clock, name), PartVersions(name)
        self._log = Log(back)
        self._core = Core(replica.state)
        self._connections = OpenConnections(profile, replica.state)
        self._tip = replica.chain.tip
        self._writer = os.urandom(6).hex()
        self._unsnapshotted = replica.replayed
        self._snapshot_wanted = asyncio.Event()

    async def run(self, make_snapshot: Callable[[], Awaitable[None]]) -> None:
        """Leads until another controller does, which raises Fenced, or until RoundFailed. The state is then void."""
        core, clock = self._core, self._clock
        worker_clock = await ask_workers(self._front, core.state) if clock.offset_us is None else None
        if clock.offset_us is None and not worker_clock:
            core.doubt_the_time()
        start_clock(clock, core.state, self._tip.time_us, worker_clock)
        self._folder.save_clock()
        draft = Draft(self._writer, self._tip, clock.now_us())
        core.take_over(draft, socket.gethostname(), self._profile.founder)
        core.record_passwords(draft, self._profile.digests)
        async with anyio.create_task_group() as tasks, AsyncExitStack() as subscriptions:
            key, home = self._profile.blob_key, Home(self._folder.path.parent)
            intake = Intake(self._front, self._back, self._log, Blobs(self._back, key), core, self._skews, tasks)
            logins = LeaderLogins(
                self._front, self._back, core, key, home, lambda: self._tip.sequence, intake.in_a_round, tasks
            )
            # Logins do not wait for the first commit, so that users of a pool whose disk is full can be told so.
            await subscriptions.enter_async_context(listening(self._back, subjects.CALLOUT, logins.on_callout))
            # The beacon comes before it, so that a standby which reads our commit also finds us alive.
            await subscriptions.enter_async_context(listening(self._back, subjects.BEACON, self._on_beacon))
            await self._store(draft)
            facts = {"writer": self._writer, "commit": self._tip.sequence}
            _log.info("leading as %(writer)s from commit %(commit)d", facts, extra=facts)

            for client, subject, callback in (
                (self._front, subjects.COMMANDS, intake.on_command),
                (self._front, subjects.WORKERS, intake.on_worker),
                (self._back, subjects.ASK_CONTROLLER, intake.on_question),
                (self._front, subjects.ADMISSIONS, logins.on_admission),
            ):
                await subscriptions.enter_async_context(listening(client, subject, callback))
            tasks.start_soon(Spool(self._spooled, self._back, core, intake, self._folder).drain)
            tasks.start_soon(self._keep_snapshots, make_snapshot)
            tasks.start_soon(self._expire_blobs, intake)
            tasks.start_soon(file_server_process.keep, self._front, self._profile)
            tasks.start_soon(intake.unix_groups.follow)
            tasks.start_soon(self._connections.keep_checking)

            leases = Leases(core.state, time.monotonic(), clock.now_us())
            core.to_nudge.update(core.state.nodes)
            while True:
                await self._round(intake, leases)
                await self._rest(intake, leases)

    async def _round(self, intake: Intake, leases: Leases) -> None:
        core, draft = self._core, Draft(self._writer, self._tip, self._clock.now_us())
        denials, intake.denials = intake.denials, []
        errands, intake.errands = intake.errands, []
        for errand, _ in errands:
            errand(draft)
        decided = Round(core, draft, intake, self._skews, self._suspects)
        decided.run(leases)

        for node in core.to_nudge:  # a nudge says nothing, so its worker can wake while the commit is being synced
            with suppress(*BUS_ERRORS):
                await self._front.publish(subjects.nudge(node), b"")
        core.to_nudge.clear()
        await self._store(draft)
        leases.note_contact(time.monotonic())

        for reply_to, denial in denials:
            await send(self._front, reply_to, denial)
        for request, reply in decided.commands:
            if isinstance(request, Unread):
                await send(self._front, request.reply_to, reply)
                continue
            intake.finish(request)
            for reply_to in request.reply_to:
                await send(self._front, reply_to, reply)
        for message, orders in decided.workers:
            headers = self._clock.reading().headers if message.wants_time else None
            await send(self._front, message.reply_to, orders, headers)
        for asked, answer in decided.questions:
            await send(self._back, asked.reply_to, answer)
        for _, is_stored in errands:
            is_stored.set()
        await asyncio.sleep(0)  # the replies leave now, so that their readers work while the next round does

    async def _store(self, draft: Draft) -> None:
        if not draft.size:
            await self._log.confirm(self._tip)
        for tip, stored in draft.sealed():
            await self._log.append(tip.sequence, stored)
            self._tip = tip
            self._folder.head.note(tip)
        self._folder.follow_erasures(self._core.state)
        if self._core.has_changed_logins:
            self._core.has_changed_logins = False
            self._connections.look_again()
        self._clock.follow_steps(self._core.state.clock_steps_us)
        self._unsnapshotted += draft.size
        if self._unsnapshotted >= _EVENTS_PER_SNAPSHOT:
            self._snapshot_wanted.set()

    async def _rest(self, intake: Intake, leases: Leases) -> None:
        if intake:
            return
        rest_s = leases.due_s - time.monotonic()
        if (due_us := self._core.due_us) is not None:
            rest_s = min(rest_s, (due_us - self._clock.now_us()) / SECOND_US)
        intake.arrived.clear()
        alarm = asyncio.get_running_loop().call_later(rest_s, intake.arrived.set)
        await intake.arrived.wait()
        alarm.cancel()

    async def _on_beacon(self, message: Msg) -> None:
        if reading := Reading.of(message):
            self._skews.note(reading.part, reading)
            self._versions.note(reading.part, beacon.version_of(message))
        headers = self._clock.reading().headers if reading else {}
        if message.data == beacon.WANTS_VERSIONS:
            headers |= self._versions.current(self._core.state).headers
        with suppress(*BUS_ERRORS):
            await self._back.publish(message.reply, self._writer.encode(), headers=headers or None)

    async def _keep_snapshots(self, make_snapshot: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._snapshot_wanted.wait()
            await snapshots.wait_for_a_lull(lambda: self._tip.sequence, _LULL_S, _LONGEST_BURST_S)
            self._snapshot_wanted.clear()
            self._unsnapshotted = 0
            began_s = time.monotonic()
            await make_snapshot()
            await anyio.sleep(_RESTS_PER_SNAPSHOT * (time.monotonic() - began_s))

    async def _expire_blobs(self, intake: Intake) -> None:
        while True:
            await anyio.sleep(_BLOB_EXPIRY_PERIOD_S)
            await intake.keeper.expire(self._clock.now_us())
