"""Starts the parts of a local pool, restarts any that dies, and stops them in order."""

import asyncio
import logging
import signal
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec

from jobtrail import service_logs
from jobtrail.events.errors import Error, LogDamaged
from jobtrail.events.ids import node_actor
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.jetstream import persistently
from jobtrail.events.transport.log import create_streams
from jobtrail.services.admin.archiving import schedule
from jobtrail.services.admin.archiving.logins import ArchiverProfile
from jobtrail.services.admin.bus import guard_logins, guarded_bus, registry, rights
from jobtrail.services.admin.local import notifier_switch, parts, processes
from jobtrail.services.admin.local.plan import Plan, Report, command
from jobtrail.services.admin.store import damage
from jobtrail.services.runtime.home import Home, locked, write_json

_STEADY_S = 5  # a part that has lived this long is no longer taken to be failing
_FREE_RESTARTS = 2
_LONGEST_PAUSE_S = 10
_PAUSE_AFTER_KILL_S = 0.25

_log = logging.getLogger("jobtrail.pool")


class Supervisor:
    """The parent process of a local pool's parts."""

    def __init__(self, home: Home, plan: Plan) -> None:
        self._home = home
        self._plan = plan
        self._report = Report(plan)
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._has_streams = asyncio.Event()

    def run(self) -> None:
        """Runs the pool until TERM or INT."""
        processes.clear_leftovers(self._home)
        with ExitStack() as stack:
            store_lock = self._lock_store(stack)
            stack.callback(self._stop)
            parts.cancel_on_signal(lambda: self._start(store_lock))

    def _lock_store(self, stack: ExitStack) -> int:
        """Takes the store's lock, which the bus inherits. nats-server has none, and two would ruin a store."""
        try:
            return stack.enter_context(locked(self._home.bus / "store.lock", patience_s=2))
        except BlockingIOError:
            raise Error(
                f"{self._home.path} is in use by a pool on another machine or in another container; "
                "run `jobtrail down` there, or set JOBTRAIL_HOME elsewhere"
            ) from None

    async def _start(self, store_lock: int) -> None:
        plan, worker = self._plan, self._plan.worker
        logins = registry.prepare(self._home, syncs=plan.syncs, also=[node_actor(worker.name)] if worker else [])
        write_json(self._home.report, self._report)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_others_running, logins)
            await self._keep_running("bus", partial(self._run_bus, store_lock, logins.profile(rights.SETUP_LOGIN)))
            tasks.cancel_scope.cancel()
        # The bus has halted. This process stays, so that `up` and `status` can give the cause.
        self._stop()
        await anyio.sleep_forever()

    async def _keep_others_running(self, logins: registry.Registry) -> None:
        probe = logins.profile(rights.PROBE_LOGIN)
        await self._has_streams.wait()
        async with anyio.create_task_group() as tasks:
            for service in rights.SERVICES:
                tasks.start_soon(self._keep_running, service, partial(self._run_part, service))
            run_notifier = partial(self._keep_running, "notifier", partial(self._run_part, "notifier"))
            tasks.start_soon(notifier_switch.follow_policy, self._home, probe, run_notifier, self._stop_notifier)
            tasks.start_soon(_follow_archive_schedule, ArchiverProfile.of(logins))
            if logins.has_callout:
                guard = guard_logins.GuardProfile.of(logins, logins.addresses[0])
                tasks.start_soon(guard_logins.keep_standing_by, guard, self._home.store)
            if worker := self._plan.worker:
                await self._wait_for_worker_gate()
                run = partial(self._run_part, "worker", msgspec.json.encode(worker).decode())
                tasks.start_soon(self._keep_running, "worker", run)

    async def _stop_notifier(self) -> None:
        await anyio.to_thread.run_sync(processes.stop_notifier, self._home)
        if "notifier" in self._report.troubles:
            self._set_trouble("notifier", None)

    async def _wait_for_worker_gate(self) -> None:
        while True:
            with suppress(BlockingIOError), locked(self._home.worker_gate, patience_s=0):
                return
            await anyio.sleep(0.02)

    async def _keep_running(self, part: str, run: Callable[[], Awaitable[int]]) -> None:
        """Runs the part again and again, until it halts."""
        quick_deaths = 0
        while True:
            began = time.monotonic()
            try:
                code = await run()
                last_words = self._home.last_words(part) if code >= 0 else ""
                cause = last_words or parts.describe_exit(code)
            except (Error, OSError) as error:
                code = parts.HALTED if isinstance(error, LogDamaged) else 1
                cause = str(error)
            _log.warning("the %s ended: %s", part, cause, extra={"part": part, "exit_code": code})
            if code == parts.HALTED:
                self._set_trouble(part, f"has halted: {cause}")
                return
            quick_deaths = quick_deaths + 1 if time.monotonic() - began < _STEADY_S else 0
            if quick_deaths <= _FREE_RESTARTS:
                continue
            if code == -signal.SIGKILL:  # somebody's doing, which says nothing of the next start
                await anyio.sleep(_PAUSE_AFTER_KILL_S)
            else:
                self._set_trouble(part, f"keeps failing: {cause}")
                await anyio.sleep(min(0.05 * 2 ** min(quick_deaths, 10), _LONGEST_PAUSE_S))

    async def _run_bus(self, store_lock: int, setup: Profile) -> int:
        with suppress(Error, OSError, msgspec.DecodeError):  # the file that it has may still do
            registry.write_config(self._home)
        with self._home.rotated_log("bus").open("ab") as log:
            launch = guarded_bus.Launch.of_local_pool(self._home, Path(self._plan.nats_server), [store_lock], log)
            server, guard = await guarded_bus.start(launch)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(guarded_bus.watch, server, guard)
            tasks.start_soon(self._create_streams, setup)
            code = await self._wait("bus", server)
            tasks.cancel_scope.cancel()
        damage.check_not_halted(guard.store)
        return code

    async def _create_streams(self, setup: Profile) -> None:
        """Creates the streams after every start, as the bus passes over one whose configuration was damaged."""
        async with connected(setup) as client:
            if self._has_streams.is_set():  # a running pool must outlive a failure here
                await persistently("create the streams", partial(create_streams, client))
            else:
                await create_streams(client)
        self._has_streams.set()

    async def _run_part(self, part: str, *arguments: str) -> int:
        with self._home.rotated_log(part).open("ab") as log:
            child = subprocess.Popen(
                command("parts", part, *arguments),
                cwd=self._home.path,
                env=processes.environment(self._home, part),
                stdout=log,
                stderr=log,
            )
        return await self._wait(part, child)

    async def _wait(self, part: str, child: subprocess.Popen[bytes]) -> int:
        self._children[part] = child
        _log.info("the %s runs as pid %d", part, child.pid, extra={"part": part})
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._clear_trouble_once_steady, part)
            code = await anyio.to_thread.run_sync(child.wait, abandon_on_cancel=True)
            tasks.cancel_scope.cancel()
        return code

    async def _clear_trouble_once_steady(self, part: str) -> None:
        await anyio.sleep(_STEADY_S)
        if part in self._report.troubles:
            self._set_trouble(part, None)

    def _set_trouble(self, part: str, trouble: str | None) -> None:
        if trouble:
            self._report.troubles[part] = f"the {part} {trouble} (see {self._home.log(part)})"
        else:
            del self._report.troubles[part]
        try:
            write_json(self._home.report, self._report)
        except OSError as error:  # a full disk must not end the supervision as well
            _log.error("cannot write %s: %s", self._home.report, error)

    def _stop(self) -> None:
        try:
            processes.stop_parts(self._home)
        finally:  # or the threads that wait for the children would keep this process alive
            for child in self._children.values():
                child.kill()  # in case it was too young to show its mark
                child.wait()


async def _follow_archive_schedule(profile: ArchiverProfile) -> None:
    while True:
        try:
            await schedule.follow(profile)
        except* Exception as errors:  # which must not end the supervision
            _log.error("the archiver cannot follow its schedule: %r", errors.exceptions[0])
        await anyio.sleep(_LONGEST_PAUSE_S)


if __name__ == "__main__":
    service_logs.begin("supervisor")
    try:
        Supervisor(Home.current(), msgspec.json.decode(sys.argv[1], type=Plan)).run()
    except Error as error:
        _log.critical("%s", error)
        sys.exit(1)
