"""Runs one service until TERM or INT. The supervisor runs this module; `serve` and `worker` call it."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import anyio
import msgspec
from msgspec.structs import replace

from jobtrail import service_logs
from jobtrail.events.errors import Error, Invalid, LogDamaged, Unreachable
from jobtrail.events.ids import node_actor
from jobtrail.events.profile import Profile, ServiceProfile, find_profile
from jobtrail.events.tokens import Token
from jobtrail.events.transport import joining
from jobtrail.events.transport.archive import Archive
from jobtrail.services.admin.bus import logins, registry, rights
from jobtrail.services.admin.local.plan import Worker
from jobtrail.services.runtime.home import Home
from jobtrail.services.worker import system
from jobtrail.services.worker.system import host

HALTED = 65  # EX_DATAERR
"""The exit code of a part that must not be restarted."""

_log = logging.getLogger("jobtrail.pool")
_T = TypeVar("_T")


def run_service(home: Home, service: str) -> None:
    service_logs.begin(service)
    profile = _service_profile(home, rights.BORROWED_LOGINS.get(service, service))
    serve = _load(service).serve
    home.create()
    cancel_on_signal(lambda: serve(profile, home.folder(service)))


def run_archiver(home: Home) -> None:
    from jobtrail.services.admin.archiving import schedule
    from jobtrail.services.admin.archiving.logins import ArchiverProfile

    service_logs.begin("archiver")
    profile = _chosen_profile("archiver", ArchiverProfile) or ArchiverProfile.of(registry.load(home))
    _log.info("the archive is in %s", Archive().folder)
    cancel_on_signal(lambda: schedule.follow(profile))


def run_worker(home: Home, worker: Worker, token: Token | None = None) -> None:
    serve = _load("worker").serve
    service_logs.begin(f"worker {worker.name}")

    async def main(shutdown: anyio.Event) -> None:
        began_s, settings = anyio.current_time(), worker.settings
        async with AsyncExitStack() as stack:
            if not token:
                profile = await _node_profile(home, worker.name)
            elif admitted := await _unless(shutdown, stack.enter_async_context(joining.admitted(token, worker.name))):
                profile = admitted
            else:
                return
            if settings.lifetime_s:  # the wait for the pool counts
                waited_s = int(anyio.current_time() - began_s)
                settings = replace(settings, lifetime_s=max(1, settings.lifetime_s - waited_s))
            home.create()
            node = worker.node
            if not (worker.any_user or system.can_switch()):
                node = replace(node, only_for=token.unix_user if token else _own_name(home))
                _log.info("not root, so only the jobs of %s run here; --any-user takes everybody's", node.only_for)
            await serve(profile, worker.name, node, home.folder("nodes", worker.name), shutdown, settings)

    _run(main)


def cancel_on_signal(work: Callable[[], Awaitable[None]]) -> None:
    """Runs `work` until it ends, or until TERM or INT."""
    _run(lambda shutdown: _unless(shutdown, work()))


def describe_exit(code: int) -> str:
    return f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"


def _load(service: str) -> ModuleType:
    """Imports one service's code. Modules last for ever, so Python's collector of cycles is told to pass them over."""
    gc.disable()
    module = import_module(f"jobtrail.services.{service}.service")
    gc.freeze()
    gc.enable()
    return module


async def _unless(shutdown: anyio.Event, work: Awaitable[_T]) -> _T | None:
    """The result of `work`. None if `shutdown` is set first, which cancels it."""
    result = None
    async with anyio.create_task_group() as tasks:

        async def cancel_on_shutdown() -> None:
            await shutdown.wait()
            tasks.cancel_scope.cancel()

        tasks.start_soon(cancel_on_shutdown)
        result = await work
        tasks.cancel_scope.cancel()
    return result


def _run(main: Callable[[anyio.Event], Awaitable[object]]) -> None:
    """Runs `main` with an event that TERM and INT set."""

    async def run() -> None:
        shutdown = anyio.Event()
        host.on_shutdown(shutdown.set)
        await main(shutdown)

    try:
        anyio.run(run, backend_options={"use_uvloop": host.HAS_UVLOOP})
    except ExceptionGroup as group:
        cause: BaseException | None = group.subgroup(LogDamaged) or group.subgroup(Error)
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        raise cause or group from None


def _chosen_profile(service: str, kind: type[_T]) -> _T | None:
    """The one that JOBTRAIL_PROFILE names, if that is set."""
    if not (chosen := os.environ.get("JOBTRAIL_PROFILE")):
        return None
    try:
        return msgspec.json.decode(Path(chosen).expanduser().read_text("utf-8-sig"), type=kind)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise Unreachable(
            f"JOBTRAIL_PROFILE does not name a service's profile ({chosen}: {error}); "
            f"unset it, or name a copy of the pool's bus/{service}.json"
        ) from None


def _service_profile(home: Home, service: str) -> ServiceProfile:
    if not (profile := _chosen_profile(service, ServiceProfile)):
        return registry.load(home).service_profile(service)
    if profile.front.user != rights.front_login(service):  # the bus would deny it its subjects, and it would sit idle
        raise Invalid(
            f"JOBTRAIL_PROFILE is the profile of {profile.front.user}, not of the {service}; "
            f"name a copy of the pool's bus/{service}.json"
        )
    return profile


async def _node_profile(home: Home, name: str) -> Profile:
    if not os.environ.get("JOBTRAIL_PROFILE"):
        if sys.platform == "win32":
            raise Invalid("a worker on Windows joins a pool on Linux: give it a token, or its JOBTRAIL_PROFILE")
        return await logins.enrol(home, node_actor(name))
    profile = find_profile()
    if profile.user != node_actor(name):
        raise Invalid(
            f"JOBTRAIL_PROFILE is the profile of {profile.user}, not of the node {name}; "
            "unset it to enrol the node in the pool of JOBTRAIL_HOME"
        )
    return profile


def _own_name(home: Home) -> str:
    """The name under which the pool knows this account.

    Whoever owns a home is its founder, though the uid may since have gained, lost or changed its name.
    """
    return (
        registry.as_name(system.own_account().name)
        if os.environ.get("JOBTRAIL_PROFILE")
        else registry.load(home).founder
    )


def main(part: str, *arguments: str) -> int:
    """Runs the part that a supervisor names, and gives its exit code."""
    home = Home.current()
    try:
        if part == "worker":
            run_worker(home, msgspec.json.decode(arguments[0], type=Worker))
        else:
            run_service(home, part)
    except Error as error:
        _log.critical("%s", error)  # the supervisor reports the last line
        return HALTED if isinstance(error, LogDamaged) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
