"""The courier: a detached process that takes a user's outputs from the file store to their folders, as jobs end.

A submit starts it, so it has the submitter's rights and sees their disks. The file server keeps it the only one of its
name, and sends it away once it has no more jobs.
"""

import asyncio
import hashlib
import os
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from jobtrail import interpreter
from jobtrail.client.delivering import deliver_once
from jobtrail.client.link import Link
from jobtrail.events.errors import Error, Refused
from jobtrail.events.ids import JobId
from jobtrail.events.profile import Profile, home
from jobtrail.events.queries import JobRun, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobSpec
from jobtrail.events.staged_files import JOBS_PER_REQUEST, AwaitReturns, Done, Release, Return, Returns
from jobtrail.staging.concurrency import for_each
from jobtrail.staging.store import FileStore

_LOCAL_PATIENCE_S = 30  # a local pool that is silent for longer was shut down
_REMOTE_PATIENCE_S = 86_400
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def name() -> str:
    """The name of this process's courier. All that see the same disks with the same rights have the same."""
    place = [socket.gethostname()]
    if sys.platform == "linux":
        place += [str(os.getuid()), str(Path("/proc/self/ns/mnt").readlink())]
    return hashlib.sha256("\0".join(place).encode()).hexdigest()[:16]


def start(profile: Profile) -> None:
    if sys.platform == "win32":
        flags = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        flags = 0
    process = subprocess.Popen(
        [*interpreter.command(), "-m", __name__, name()],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=os.sep,
        env=interpreter.made_safe({**os.environ, "JOBTRAIL_HOME": str(home())}),  # which may have been relative
        start_new_session=True,
        creationflags=flags,
    )
    assert process.stdin
    with process.stdin:
        process.stdin.write(msgspec.json.encode(profile))
    threading.Thread(target=process.wait, daemon=True).start()  # or a long program would collect dead children


class _Courier:
    def __init__(self, link: Link, store: FileStore, own_name: str) -> None:
        self._link, self._store, self._name = link, store, own_name
        self._process = secrets.token_hex(8)

    async def run(self) -> None:
        while not (due := await self._ask(most=JOBS_PER_REQUEST)).is_over:
            by_job: dict[JobId, list[Return]] = {}
            for returned in due.returns:
                by_job.setdefault(returned.attempt.job, []).append(returned)
            if by_job:
                delivering = asyncio.create_task(self._deliver_all(by_job))
                staying = asyncio.create_task(self._stay_in_touch())
                try:
                    await delivering
                finally:
                    staying.cancel()

    async def _ask(self, most: int) -> Returns:
        return await self._store.ask(AwaitReturns(self._name, self._process, most), Returns)

    async def _stay_in_touch(self) -> None:
        while not (await self._ask(most=0)).is_over:
            pass

    async def _deliver_all(self, by_job: dict[JobId, list[Return]]) -> None:
        jobs = [
            (run, spec, by_job[JobId(run.jobs.submission, index)])
            for run, spec in await self._link.runs(JobsQuery(Selector(tuple(map(str, by_job)))))
            for index in range(run.jobs.first, run.jobs.last + 1)
        ]
        await for_each(jobs, lambda job: self._deliver(*job))

    async def _deliver(self, run: JobRun, spec: JobSpec, returns: list[Return]) -> None:
        for returned in returns:
            try:
                await deliver_once(self._store, run, spec, returned)
            except Refused as error:
                await self._store.ask(Release(returned.manifest, str(error).encode(errors="replace").decode()), Done)


async def _serve(profile: Profile, own_name: str) -> None:
    is_local = all(urlsplit(server).hostname in _LOOPBACK for server in profile.servers)
    patience_s = _LOCAL_PATIENCE_S if is_local else _REMOTE_PATIENCE_S
    async with FileStore(profile, patience_s).opened() as store, Link(profile, patience_s).opened() as link:
        await _Courier(link, store, own_name).run()


if __name__ == "__main__":
    with suppress(Error):  # the outputs stay in the store, for `fetch` or the next courier
        asyncio.run(_serve(msgspec.json.decode(sys.stdin.buffer.read(), type=Profile), sys.argv[1]))
