"""Runs the archiver by the policy's `archive_after`, and soon after anybody has redacted a job.

A local pool's supervisor follows this schedule, and so does `jobtrail serve archiver`. Each run is a process of its
own, as it folds the whole state.
"""

import asyncio
import logging
import os
import sys
import time

import anyio
import msgspec
from nats.aio.client import Client

from jobtrail.events.errors import Error, Refused
from jobtrail.events.ids import system_actor
from jobtrail.events.queries import ArchiveQuery, ArchiveStatus
from jobtrail.events.transport.archive import Archive
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.ticks import next_tick
from jobtrail.services.admin.archiving.logins import ArchiverProfile
from jobtrail.services.runtime import internal_queries, presence

_ACTOR = system_actor("archive")
_POLL_S = 6.0
_LONGEST_PERIOD_S = 3600
_PAUSES_AFTER_FAILURE_S = (10, 60, 600)
_LONGEST_CAUSE = 500

_log = logging.getLogger("jobtrail.pool")


async def follow(profile: ArchiverProfile) -> None:
    """Raises Unreachable if the bus rejects the profile."""
    while True:
        async with connected(profile.log) as client, anyio.create_task_group() as tasks:
            announcer = presence.Announcer(client, "archiver", Archive().folder)
            tasks.start_soon(announcer.run)
            await _run_when_due(client, profile, announcer)
            tasks.cancel_scope.cancel()


async def _run_when_due(client: Client, profile: ArchiverProfile, announcer: presence.Announcer) -> None:
    next_try_s = succeeded_s = float("-inf")
    failures = 0
    while not client.is_closed:
        await next_tick(_POLL_S)
        if not (status := await _status(client)):
            continue
        if not _is_due(status, time.monotonic() - succeeded_s):
            failures, announcer.failure = 0, ""
        elif not failures or time.monotonic() >= next_try_s:
            announcer.failure = await _run_in_a_process(profile)
            if announcer.failure:
                _log.error("the archiver has failed: %s", announcer.failure)
                next_try_s = time.monotonic() + _PAUSES_AFTER_FAILURE_S[min(failures, len(_PAUSES_AFTER_FAILURE_S) - 1)]
                failures += 1
            else:
                failures, succeeded_s = 0, time.monotonic()


async def _status(client: Client) -> ArchiveStatus | None:
    try:
        return await internal_queries.ask_controller(client, _ACTOR, ArchiveQuery(), ArchiveStatus, _POLL_S)
    except Refused:
        return None


def _is_due(status: ArchiveStatus, since_success_s: float) -> bool:
    if status.unerased or status.archive_after_s is None:
        return bool(status.unerased)
    return since_success_s > min(status.archive_after_s, _LONGEST_PERIOD_S)


async def _run_in_a_process(profile: ArchiverProfile) -> str:
    """Gives the cause of its failure, or nothing."""
    argv = [sys.executable, "-P", "-m", __name__]
    try:
        ran = await anyio.run_process(argv, input=msgspec.json.encode(profile), check=False)
    except (OSError, anyio.BrokenResourceError) as error:
        return f"its run could not start ({str(error) or 'it ended at once'})"
    if not ran.returncode:
        return ""
    last_line = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line[:_LONGEST_CAUSE] if last_line and ran.returncode > 0 else "its run was killed"


def _run_once() -> None:
    from jobtrail.services.admin.archiving import archiver

    os.nice(10)
    profile = msgspec.json.decode(sys.stdin.buffer.read(), type=ArchiverProfile)
    try:
        report = asyncio.run(archiver.run(profile, _ACTOR, None, lambda *_: None))
    except Error as error:
        sys.exit(str(error))
    sys.exit(report.obstacle or 0)


if __name__ == "__main__":
    _run_once()
