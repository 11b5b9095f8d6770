"""The worker's loop: say what the node has, and do what the reply says. `events.workers` has the protocol."""

import asyncio
import logging
import shutil
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from jobtrail.events.commands import Refusal
from jobtrail.events.errors import Error, Refused, Unreachable
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.profile import Profile
from jobtrail.events.transport.cancelling import cancel_and_wait
from jobtrail.events.versions import STREAMS
from jobtrail.events.workers import HEARTBEAT_S, Health, Heartbeat, Join, Orders, Rejoin
from jobtrail.services.worker.accounts import Accounts
from jobtrail.services.worker.attempts import Attempts
from jobtrail.services.worker.environment import Blobs
from jobtrail.services.worker.folder import StateFolder, claimed
from jobtrail.services.worker.hooks import Hooks
from jobtrail.services.worker.link import Link
from jobtrail.services.worker.machine import Machine
from jobtrail.services.worker.pilot import Pilot
from jobtrail.services.worker.relay import Relay
from jobtrail.services.worker.runner import Runner
from jobtrail.services.worker.settings import Settings
from jobtrail.services.worker.shepherd.messages import Lease, Serve
from jobtrail.services.worker.staging.stager import Stager
from jobtrail.services.worker.system import boot_time_s, host

FAREWELL_S = 3.0
"""How long a worker that is shutting down tries to deliver its results, once its jobs have ended."""

HANDOVER_S = 20.0
"""How long a handover waits for the hooks, launches and transfers that are under way."""

_USUAL_SETTINGS = Settings()
_RECHECK_S = 10  # for a node that has failed its health check, and should be back soon after it is mended
_GPU_PERIOD_S = 3.0
_GATHERING_S = 0.005
_FIRST_RETRY_S = 0.02
_LAST_RETRY_S = 0.5
_log = logging.getLogger(__name__)


async def serve(
    profile: Profile,
    name: str,
    node: NodeSpec,
    folder: Path,
    shutdown: anyio.Event,
    settings: Settings = _USUAL_SETTINGS,
) -> None:
    """Runs the node until `shutdown` is set or a pilot's time is up, which evicts its jobs.

    After a handover, or any other end, they run on for the next worker to adopt.
    Raises Refused if the folder is in use or the controller declines the node, and Unreachable if the bus does.
    """
    with claimed(folder) as state:
        host.inherit_orphans()
        worker = None
        try:
            async with anyio.create_task_group() as tasks:
                worker = _Worker(profile, name, node, settings, state, tasks)
                await worker.run(shutdown)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as errors:
            if isinstance(errors.exceptions[0], Error):
                raise errors.exceptions[0] from None
            raise
        finally:
            if worker:
                with anyio.move_on_after(FAREWELL_S, shield=True):
                    await worker.close()
                if settings.is_pilot and not worker.attempts.reports():
                    shutil.rmtree(folder, ignore_errors=True)


class _Worker:
    """One run of a worker, from adopting what the last one left until it leaves or hands over."""

    def __init__(
        self, profile: Profile, name: str, node: NodeSpec, settings: Settings, folder: StateFolder, tasks: TaskGroup
    ) -> None:
        self._name = name
        self._settings = settings
        self._tasks = tasks
        self._folder = folder
        self._incarnation = folder.incarnation
        self._machine = Machine(node, settings, folder.incarnation.store)
        self._hooks = Hooks(name, settings)
        self._news = asyncio.Event()
        self._pilot = Pilot(settings, self._news.set) if settings.is_pilot else None
        self._link = Link(profile, name, self._news.set)
        self._accounts, blobs = Accounts(node.only_for), Blobs(self._link)
        self._relay = Relay(self._link, name, self._machine.relay)
        stager = Stager(profile, folder.path, self._machine.scratch, settings.file_cache_mib, tasks)
        runner = Runner(
            folder, self._machine, self._accounts, blobs, stager, self._hooks, self._relay, tasks, self._news.set
        )
        self.attempts = Attempts(folder, self._machine, stager, self._relay, runner, tasks)
        self._health: Health | None = None
        """The verdict of the latest health check, until the controller has it."""
        self._interval_s = HEARTBEAT_S
        self._term_s: float | None = None
        self._joined = False
        self._leaving = False
        self._why_leaving = ""
        self._left = False
        self._trouble = ""
        self._handover = asyncio.Event()
        self._knows_all_begun = folder.handed_over is not None
        """Whether no attempt that the log has as live can have begun here unknown to it, as one may before a crash."""

    async def run(self, shutdown: anyio.Event) -> None:
        host.on_handover(self._handover.set)
        await self.attempts.adopt()
        if STREAMS in host.ABILITIES:
            self._tasks.start_soon(self._relay.listen)
        self._tasks.start_soon(self._check_health)
        self._tasks.start_soon(self._accounts.keep_rechecking)
        if self._machine.node.gpus:
            self._tasks.start_soon(self._measure_gpus)
        # Plain tasks, because a cancel scope would also cancel the connection's own clean-up.
        ends = [asyncio.create_task(each) for each in (self._converse(), self._leave(shutdown), self._hand_over())]
        try:
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            with anyio.CancelScope(shield=True):
                await cancel_and_wait(ends)

    async def close(self) -> None:
        if self._handover.is_set() and self._knows_all_begun and not self._leaving:
            try:
                self._folder.note_handover(self.attempts.begun())
            except OSError as error:
                _log.warning("cannot note the handover, so jobs that have yet to start will count as lost: %s", error)
        await self.attempts.close()

    async def _converse(self) -> None:
        """Returns once the controller has taken note that the worker leaves."""
        while not (self._health or self._leaving or self.attempts.reports()):  # adopted jobs need their lease at once
            self._news.clear()
            await self._news.wait()
        async with self._link.connected():
            retry_s = _FIRST_RETRY_S
            while True:
                await self.attempts.check()
                self._news.clear()
                if self._link.is_cut:
                    raise Unreachable(f"the bus has shut out the node {self._name}; an admin can enrol it again")
                if not await self._exchange():
                    await anyio.sleep(_FIRST_RETRY_S)  # whatever the news
                    await self._rest(retry_s)
                    retry_s = min(2 * retry_s, _LAST_RETRY_S, self._interval_s)
                elif self._left:
                    return
                else:
                    retry_s = _FIRST_RETRY_S
                    await self._rest(self._interval_s)
                    while self.attempts.expect_more_results:  # a heartbeat and its commit cost more than such a job
                        self._news.clear()
                        await self._rest(_GATHERING_S)

    async def _leave(self, shutdown: anyio.Event) -> None:
        """Returns when it is time to give up on the controller."""
        if self._pilot:
            await self._wait_for_end(self._pilot, shutdown)
            if shutdown.is_set():  # with no pause until it is leaving, or the jobs that it gives up would come back
                self._pilot.note_signal(self.attempts.reports())
        else:
            await shutdown.wait()
        self._leaving = True
        self._news.set()
        await self.attempts.evict()
        await anyio.sleep(FAREWELL_S)
        _log.warning("leaving without the controller's answer; any results are kept for the next start")

    async def _hand_over(self) -> None:
        """Returns when it is time to exit, and leave the jobs to the next worker."""
        await self._handover.wait()
        _log.info("handing over; jobs run on while their lease lasts, for the next worker to adopt")
        with anyio.move_on_after(HANDOVER_S):
            while not self.attempts.are_settled:
                await anyio.sleep(0.02)
        if self._leaving:  # an eviction goes to its end
            await anyio.sleep_forever()

    async def _wait_for_end(self, pilot: Pilot, shutdown: anyio.Event) -> None:
        async with anyio.create_task_group() as tasks:

            async def heed_signal() -> None:
                await shutdown.wait()
                tasks.cancel_scope.cancel()

            tasks.start_soon(heed_signal)
            self._why_leaving = await pilot.wait_for_end(lambda: bool(self.attempts.reports()))
            _log.info("leaving, as %s", self._why_leaving)
            tasks.cancel_scope.cancel()

    async def _check_health(self) -> None:
        """The first verdict goes with the join, so that a broken node gets no job."""
        was_healthy = None
        while True:
            self._health = Health(await self._hooks.run("health_check", {}))
            is_healthy = self._health.failure is None
            if not (is_healthy and was_healthy):
                self._news.set()
            if not self._settings.health_check:
                return
            was_healthy, interval_s = is_healthy, self._settings.health_interval_s
            await anyio.sleep(interval_s if is_healthy else min(interval_s, _RECHECK_S))

    async def _measure_gpus(self) -> None:
        while True:
            await anyio.sleep(_GPU_PERIOD_S)
            if self.attempts.use_gpus:
                await anyio.to_thread.run_sync(self._machine.gpus.measure, abandon_on_cancel=True)

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()

    def _request(self) -> Join | Heartbeat:
        pilot, machine, reports = self._pilot, self._machine, self.attempts.reports()
        if self._joined:
            reports = pilot.reviewed(reports) if pilot else reports
            return Heartbeat(
                self._incarnation,
                reports,
                self._leaving,
                self._term_s,
                self._health,
                self._why_leaving,
                self._accounts.missing,
            )
        attempts, time_left_s = tuple(report.attempt for report in reports), pilot.time_left_s if pilot else None
        return Join(
            self._incarnation,
            machine.node,
            attempts,
            machine.software,
            self._health,
            bool(pilot),
            time_left_s,
            follows_handover=self._folder.handed_over is not None,
        )

    async def _exchange(self) -> bool:
        """One request and its reply. False asks for a pause before the next."""
        request = self._request()
        sent_s = boot_time_s()
        match await self._link.ask(request, timeout_s=2 * self._interval_s):
            case Orders() as orders:
                self._obey(orders, request, sent_s)
                return True
            case Refusal() as refusal if refusal.is_passing:
                self._complain(refusal.message)
            case Refusal(code, message) if not self._joined:
                raise Refused(code, f"{self._name} cannot join the pool: {message}")
            case Refusal(_, message):
                self._complain(f"the controller refused a heartbeat: {message}")
                self._joined = False
            case Rejoin():
                self._joined = False
        return False

    def _obey(self, orders: Orders, request: Join | Heartbeat, sent_s: float) -> None:
        if self._trouble or not self._joined:
            _log.info("%s is in the pool", self._name)
        self._joined, self._knows_all_begun, self._trouble = True, True, ""
        if self._health is request.health:
            self._health = None
        self._interval_s = min(HEARTBEAT_S, max(orders.lease_s / 4, _FIRST_RETRY_S))
        self._term_s = orders.lease_s + orders.kill_grace_s
        self.attempts.renew(Lease(sent_s + orders.lease_s, orders.kill_grace_s))
        for signal in orders.signals:
            self.attempts.signal(signal)
        for order in orders.execs:
            self.attempts.serve(order.attempt, Serve(order.session, order.user, order.argv, order.reads, order.ordinal))
        for name in orders.stop:
            self.attempts.stop(name, "stopped", spares_outputs=name in orders.spare_outputs)
        heeds_starts = self._leaving or not self._handover.is_set()  # or the next worker will get them
        for assignment in orders.start if heeds_starts else ():
            if self._leaving:
                self.attempts.stop(assignment.attempt, "evicted")
            else:
                self.attempts.start(assignment)
        if (orders.more and heeds_starts) or isinstance(request, Join):
            self._news.set()
        if isinstance(request, Heartbeat):
            # Last, so that these orders cannot bring back an attempt that has ended.
            self.attempts.forget(report.attempt for report in request.reports if report.result)
            if request.leaving and not self.attempts.reports():
                self._left = not request.reports and not orders.more
                self._news.set()

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            _log.warning("%s; jobs run on while their lease lasts", trouble)
        self._trouble = trouble
