"""Brings jobs' outputs from the file store to this machine."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from jobtrail.client import courier
from jobtrail.client.delivering import deliver, deliver_once
from jobtrail.client.link import Link
from jobtrail.client.rows import Fetched
from jobtrail.events.errors import Refused
from jobtrail.events.ids import JobId
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES, JobSpec
from jobtrail.events.staged_files import JOBS_PER_REQUEST, Done, ListReturns, Release, Return, Returns
from jobtrail.staging.filesystem import own_filesystem
from jobtrail.staging.store import FileStore


async def fetch_the_rest(link: Link, selector: Selector) -> dict[str, str]:
    """Fetches the user's own outputs that no courier has delivered. Gives the cause for each job that has some left."""
    rows = await Fetcher(link, is_asked_for=False).fetch(replace(selector, users=(link.profile.user,)))
    return {row.job: row.error for row in rows if row.error}


class Fetcher:
    def __init__(self, link: Link, to: Path | None = None, *, is_asked_for: bool = True) -> None:
        """Unasked, it writes only what was never delivered, and only on the disk that it was meant for."""
        self._link, self._to, self._is_asked_for = link, to, is_asked_for

    async def fetch(self, selector: Selector) -> list[Fetched]:
        """A row for each job that has stored inputs and has run, and one for each run of others."""
        rows: list[Fetched] = []
        async with AsyncExitStack() as stack:
            store: FileStore | None = None
            async for page in self._link.pages(JobsQuery(selector), JobsPage):
                for run in page.runs:
                    if not ((spec := page.specs[run.spec]).runs_anywhere and run.attempts):
                        rows.append(_without_returns(str(run.jobs), run, spec))
                        continue
                    opening = FileStore(self._link.profile, self._link.timeout_s).opened
                    store = store or await stack.enter_async_context(opening())
                    rows += [await self._of_job(store, run, spec, *found) async for found in _returns(store, run)]
        return rows

    async def _of_job(self, store: FileStore, run: JobRun, spec: JobSpec, job: JobId, returns: list[Return]) -> Fetched:
        if not returns:
            return _without_returns(str(job), run, spec)
        is_own, written = run.owner == self._link.profile.user, set[Path]()
        if not (is_own or self._to):
            raise Refused("forbidden", f"job {job} is {run.owner}'s; give --to, and a folder of your own")
        undelivered = [each for each in returns if not each.is_delivered]
        if undelivered and not (self._is_asked_for or _has_its_folder(spec)):
            return Fetched(str(job), "failed", error="its folder is on another file system; see `jobtrail fetch --to`")
        try:
            for returned in undelivered or (returns[-1:] if self._is_asked_for else []):
                written.update(await self._deliver(store, run, spec, returned))
        except Refused as error:
            return Fetched(str(job), "failed", error=str(error))
        return Fetched(str(job), "fetched", sorted(map(str, written)))

    async def _deliver(self, store: FileStore, run: JobRun, spec: JobSpec, returned: Return) -> list[Path]:
        is_first_delivery = run.owner == self._link.profile.user and not returned.is_delivered
        if is_first_delivery and not self._to:
            return await deliver_once(store, run, spec, returned)
        written = await deliver(store, run, spec, returned, self._to)
        if is_first_delivery:
            await store.ask(Release(returned.manifest), Done)
        return written


async def _returns(store: FileStore, run: JobRun) -> AsyncIterator[tuple[JobId, list[Return]]]:
    for first in range(run.jobs.first, run.jobs.last + 1, JOBS_PER_REQUEST):
        indices = range(first, min(first + JOBS_PER_REQUEST, run.jobs.last + 1))
        stored: dict[JobId, list[Return]] = {JobId(run.jobs.submission, index): [] for index in indices}
        for returned in (await store.ask(ListReturns(tuple(stored), run.owner), Returns)).returns:
            stored[returned.attempt.job].append(returned)
        for item in stored.items():
            yield item


def _has_its_folder(spec: JobSpec) -> bool:
    return spec.filesystem == own_filesystem() or bool(spec.transfer and spec.transfer.courier == courier.name())


def _without_returns(jobs: str, run: JobRun, spec: JobSpec) -> Fetched:
    if spec.runs_anywhere and run.state not in FINAL_STATES:
        return Fetched(jobs, "none_yet")
    return Fetched(jobs, "none" if spec.needs_store else "in_place")
