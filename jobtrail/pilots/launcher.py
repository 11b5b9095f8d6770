"""The loop that looks at the pool and the site, and does what the planner says."""

import logging
import os
import signal
import time
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, suppress

import anyio

from jobtrail.client.link import TIMEOUT_S, Link
from jobtrail.events.errors import Error
from jobtrail.events.profile import find_profile
from jobtrail.events.queries import NodeRow
from jobtrail.events.wording import format_duration
from jobtrail.pilots import survey, tokens, wording
from jobtrail.pilots.demand import Demand
from jobtrail.pilots.folder import Failed, Folder, Record
from jobtrail.pilots.planner import Changes, Observation, Planner, Progress, SiteJob
from jobtrail.pilots.script import script
from jobtrail.pilots.sites import site_of
from jobtrail.pilots.sites.site import SiteError
from jobtrail.rendering.text import plural, safe

CANCEL_PATIENCE_S = 60
_SAMPLES = 8
_STOP_POLL_S = 0.25

_log = logging.getLogger("jobtrail.pilots")


class Launcher:
    """Keeps one folder's pilots at their site. Its caller holds the folder's lock."""

    def __init__(self, folder: Folder, record: Record) -> None:
        self._folder, self._record, self._terms = folder, record, record.terms
        self._site = site_of(record.terms, folder.path)
        self._planner = Planner(record.terms, record.pilots)
        self._progress: dict[str, Progress] = {}
        self._samples: dict[str, NodeRow] = {}
        self._last_inherited = record.last_number
        self._must_look = True
        """Whether the site may have a pilot that the planner has not heard of."""
        self._refusal = ""

    async def prepare(self) -> None:
        """Raises Error if the pool or the site would not have these pilots."""
        name = f"{self._record.prefix}0"
        self._write_script(name)
        await self._site.rehearse(name)
        await self._site_jobs()
        async with self._connected() as link:
            await tokens.renew(self._folder.token, link, self._record.prefix)

    async def serve(self) -> None:
        """Runs until it is asked to stop, and then cancels its pilots."""
        signals = [each for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP) if not _is_ignored(each)]
        with anyio.open_signal_receiver(*signals) as received:
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._keep_pilots)
                    while not self._folder.stop_request.exists():
                        with anyio.move_on_after(_STOP_POLL_S):
                            await anext(received)
                            break
                    tasks.cancel_scope.cancel()
            finally:
                await self.close()

    async def close(self) -> None:
        """Cancels every pilot, and waits a while for their workers to hand their jobs back."""
        try:
            await self._cancel_all()
        except SiteError as error:
            raise Error(
                f"the pilots {self._record.prefix}* may be left at the site, as {error}; "
                f"`jobtrail pilots stop {self._folder.name}` tries again"
            ) from None
        finally:  # which also ends the workers of any that are left
            self._folder.token.unlink(missing_ok=True)
            with suppress(Error):
                async with self._connected() as link:
                    await tokens.revoke_all(link, self._record.prefix)
        record = self._record
        record.is_open, record.pilots, record.demand = False, [], Demand()
        record.trouble, record.paused_until_s = "", None
        self._folder.write(record)
        self._folder.tidy(record, alive=())

    async def _cancel_all(self) -> None:
        if not (jobs := await self._site_jobs()):
            return
        _log.info("cancelling %s", plural(len(jobs), "pilot"))
        try:
            await self._site.cancel([job.id for job in jobs])
        except SiteError:  # which is also what some commands make of a job that has just ended
            if jobs := await self._site_jobs():
                await self._site.cancel([job.id for job in jobs])
        with anyio.move_on_after(CANCEL_PATIENCE_S):
            while await self._site_jobs():
                await anyio.sleep(min(2, self._terms.interval_s))

    async def _keep_pilots(self) -> None:
        while True:
            try:
                await self._round()
                self._report(trouble=self._refusal)
            except (Error, OSError) as error:
                self._planner.restart_clocks(time.monotonic())
                with suppress(OSError):
                    self._report(trouble=str(error))
            await anyio.sleep(self._terms.interval_s)

    async def _round(self) -> None:
        """Looks at the pool and the site. Only if both have answered, it submits and cancels pilots."""
        # Anew each time, as a pool that comes back may have another port.
        async with self._connected(min(TIMEOUT_S, 5 * self._terms.interval_s)) as link:
            if tokens.is_due(self._folder.token, link):
                await tokens.renew(self._folder.token, link, self._record.prefix)
            demand = await survey.demand(link, self._terms, list(self._samples.values()))
            self._note_demand(demand)
            if not (demand.jobs or self._planner.pilots or self._must_look):
                return
            site_jobs = await self._site_jobs()
            nodes = await survey.nodes(link)
            await self._follow(link, site_jobs, nodes)
        self._must_look = False
        changes = self._planner.plan(Observation(site_jobs, self._progress, nodes, demand), time.monotonic())
        self._note_ends(changes)
        for _ in range(changes.submit):
            if not await self._submit():
                break
        if changes.cancel:
            await self._site.cancel([pilot.id for pilot in changes.cancel])

    async def _follow(self, link: Link, site_jobs: Collection[SiteJob], nodes: dict[str, NodeRow]) -> None:
        """Learns how far the pilots have come, and what they offer."""
        names = {each.name for each in site_jobs} | {each.name for each in self._planner.pilots.values()}
        self._progress = {name: step for name, step in self._progress.items() if name in names}
        for name in sorted(names - {job.name for job in site_jobs if job.state == "queued"}):
            if self._progress.get(name) != "working" and (step := await survey.progress(link, name)):
                self._progress[name] = step
            # The pilots of an earlier start may be of another size.
            if name in nodes and (self._record.number_of(name) or 0) > self._last_inherited:
                self._samples = dict(list(({name: nodes[name]} | self._samples).items())[:_SAMPLES])

    async def _submit(self) -> bool:
        """Gives whether the site has taken the pilot."""
        record = self._record
        record.last_number += 1
        self._folder.write(record)  # first, so that no crash lets a name be used twice
        name = f"{record.prefix}{record.last_number}"
        self._write_script(name)
        try:
            with anyio.CancelScope(shield=True):  # or the pilot might turn up after `close` has looked
                id = await self._site.submit(name)
        except SiteError as error:
            self._planner.back_off(time.monotonic())
            self._refusal, self._must_look = str(error), True
            return False
        self._planner.submitted(name, id, time.monotonic())
        self._refusal = ""
        _log.info("submitted %s as job %s: %s", name, id, wording.demand(record.demand, self._terms))
        return True

    def _write_script(self, name: str) -> None:
        path = self._folder.script(name)
        path.write_bytes(os.fsencode(script(self._terms, self._folder, name)))
        path.chmod(0o700)

    async def _site_jobs(self) -> list[SiteJob]:
        return [job for job in await self._site.jobs() if self._record.number_of(job.name) is not None]

    def _connected(self, timeout_s: float = TIMEOUT_S) -> AbstractAsyncContextManager[Link]:
        return Link(find_profile(self._record.profile or self._folder.home.admin_profile), timeout_s).opened()

    def _note_demand(self, demand: Demand) -> None:
        known = {each.misfit for each in self._record.demand.unfit}
        for unfit in demand.unfit:
            if unfit.misfit not in known:
                _log.warning("%s", wording.unfit(unfit, self._terms))
        self._record.demand = demand
        if not demand.jobs:
            self._refusal = ""

    def _note_ends(self, changes: Changes) -> None:
        for pilot, how in changes.failed:
            failed = self._record.last_failure = Failed(pilot, how)
            output = "".join(f"\n    {line}" for line in self._folder.last_lines(pilot.name))
            _log.warning("%s%s", safe(wording.failure(failed)), output)
        for pilot in changes.gone:
            _log.info("%s has %s", pilot.name, "been cancelled" if pilot.stage == "cancelled" else "ended")
        if changes.gone or self._refusal:
            self._folder.tidy(self._record, alive={pilot.name for pilot in self._planner.pilots.values()})

    def _report(self, trouble: str) -> None:
        record, pause_s = self._record, self._planner.paused_until_s - time.monotonic()
        if trouble and trouble != record.trouble:
            _log.warning("%s", safe(trouble))
        if pause_s > 0 and record.paused_until_s is None:
            _log.warning("no pilot is submitted for %s", format_duration(round(pause_s)))
        record.trouble, record.pilots = trouble, list(self._planner.pilots.values())
        record.paused_until_s = round(time.time() + pause_s) if pause_s > 0 else None
        self._folder.write(record)


def _is_ignored(number: signal.Signals) -> bool:
    """As under nohup."""
    return signal.getsignal(number) == signal.SIG_IGN
