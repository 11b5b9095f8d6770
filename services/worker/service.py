"""The worker's loop: say what the node has, and do what the reply says. `events.workers` has the protocol."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from jobtrail.events.commands import Refusal
from jobtrail.events.errors import Error, Refused, Unreachable
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.profile import Profile
from jobtrail.events.versions import ABILITIES, VERSION, Software
from jobtrail.events.workers import HEARTBEAT_S, Heartbeat, Join, Orders, Rejoin
from jobtrail.services.worker import cgroups
from jobtrail.services.worker.accounts import Accounts
from jobtrail.services.worker.attempts import Attempts
from jobtrail.services.worker.environment import Environments
from jobtrail.services.worker.folder import StateFolder, claimed
from jobtrail.services.worker.link import Link
from jobtrail.services.worker.shepherd import linux
from jobtrail.services.worker.shepherd.messages import Lease

FAREWELL_S = 3.0
"""How long a worker that is shutting down tries to deliver its results, once its jobs have ended."""

_SOFTWARE = Software(VERSION, ABILITIES)
_FIRST_RETRY_S = 0.02
_LAST_RETRY_S = 0.5
_log = logging.getLogger(__name__)


async def serve(profile: Profile, name: str, node: NodeSpec, folder: Path, shutdown: anyio.Event) -> None:
    """Runs the node until `shutdown` is set, which evicts its jobs. However else it ends, the jobs run on.

    Raises Refused if the folder is in use or the controller declines the node, and Unreachable if the bus does.
    """
    with claimed(folder) as state:
        linux.become_subreaper()
        worker = None
        try:
            async with anyio.create_task_group() as tasks:
                worker = _Worker(profile, name, node, state, tasks)
                await worker.run(shutdown)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as errors:
            if isinstance(errors.exceptions[0], Error):
                raise errors.exceptions[0] from None
            raise
        finally:
            if worker:
                with anyio.move_on_after(FAREWELL_S, shield=True):
                    await worker.attempts.close()


class _Worker:
    def __init__(self, profile: Profile, name: str, node: NodeSpec, folder: StateFolder, tasks: TaskGroup) -> None:
        self._name = name
        cgroup = (own := cgroups.own_cgroup()) and cgroups.claim(own)
        self._node = replace(node, memory_control="cgroup" if cgroup else "watch")
        self._incarnation = folder.incarnation
        self._news = asyncio.Event()
        self._link = Link(profile, name, self._news.set)
        environments = Environments(self._link, name, node)
        self.attempts = Attempts(folder, Accounts(node.only_for), environments, tasks, self._news.set, cgroup)
        self._interval_s = HEARTBEAT_S
        self._term_s: float | None = None
        self._joined = False
        self._leaving = False
        self._left = False
        self._trouble = ""

    async def run(self, shutdown: anyio.Event) -> None:
        await self.attempts.adopt()
        # Plain tasks, because a cancel scope would also cancel the connection's own clean-up.
        both = [asyncio.create_task(self._converse()), asyncio.create_task(self._leave(shutdown))]
        try:
            done, _ = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in both:
                task.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait(both)

    async def _converse(self) -> None:
        """Returns once the controller has taken note that the worker leaves."""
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

    async def _leave(self, shutdown: anyio.Event) -> None:
        """Returns when it is time to give up on the controller."""
        await shutdown.wait()
        self._leaving = True
        self._news.set()
        await self.attempts.evict()
        await anyio.sleep(FAREWELL_S)
        _log.warning("leaving without the controller's answer; any results are kept for the next start")

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()

    async def _exchange(self) -> bool:
        """One request and its reply. False asks for a pause before the next."""
        reports = self.attempts.reports()
        request: Join | Heartbeat
        if self._joined:
            request = Heartbeat(self._incarnation, reports, self._leaving, self._term_s)
        else:
            request = Join(self._incarnation, self._node, tuple(report.attempt for report in reports), _SOFTWARE)
        sent_s = linux.boot_time_s()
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
        self._joined, self._trouble = True, ""
        self._interval_s = min(HEARTBEAT_S, max(orders.lease_s / 4, _FIRST_RETRY_S))
        self._term_s = orders.lease_s + orders.kill_grace_s
        self.attempts.renew(Lease(sent_s + orders.lease_s, orders.kill_grace_s))
        for signal in orders.signals:
            self.attempts.signal(signal)
        for name in orders.stop:
            self.attempts.stop(name, "stopped")
        for assignment in orders.start:
            if self._leaving:
                self.attempts.stop(assignment.attempt, "evicted")
            else:
                self.attempts.start(assignment)
        if orders.more or isinstance(request, Join):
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
