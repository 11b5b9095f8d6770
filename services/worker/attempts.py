"""The attempts that a node has: each is started once, and remembered until its result is in the log."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from jobtrail.events.errors import Refused
from jobtrail.events.ids import AttemptId
from jobtrail.events.phases import Phase
from jobtrail.events.spec import MEMORY
from jobtrail.events.workers import Assignment, Ending, Report, Result, SignalOrder
from jobtrail.services.worker import dialects, scratch
from jobtrail.services.worker.accounts import Accounts
from jobtrail.services.worker.environment import Environments
from jobtrail.services.worker.folder import StateFolder, as_report, as_tuple
from jobtrail.services.worker.shepherd import linux
from jobtrail.services.worker.shepherd.messages import NO_LEASE, Adopt, Deliver, Forget, Lease, Start, Stop
from jobtrail.services.worker.shepherds import Shepherd, Spares, clear_away

SHEPHERD_PATIENCE_S = 10.0
"""How long past its time a shepherd may stay silent, before the worker ends it and its job."""

_RENEWAL_STEP_S = 0.1  # a busy node's lease is renewed hundreds of times a second, and shepherds need not hear each
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Attempt:
    """What the worker knows of one attempt."""

    report: Report
    shepherd: Shepherd | None = None
    lease: Lease = NO_LEASE
    """The lease as its shepherd knows it."""
    stop: Ending | None = None
    stopped_s: float = float("inf")
    waiting: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    """Cancels the wait for its account and its environment."""
    launch_due_s: float = float("inf")
    """When its shepherd should have started the job, or given up."""
    on_disk: bool = False


class Attempts:
    def __init__(
        self,
        folder: StateFolder,
        accounts: Accounts,
        environments: Environments,
        tasks: TaskGroup,
        wake: Callable[[], None],
        cgroup: Path | None,
    ) -> None:
        """`wake` is called when there is something to report."""
        self._folder = folder
        self._accounts = accounts
        self._environments = environments
        self._tasks = tasks
        self._wake = wake
        self._cgroup = None if cgroup is None else str(cgroup)
        self._spares = Spares(folder, tasks)
        self._scratch = scratch.Scratch(folder.incarnation.store)
        self._lease = NO_LEASE
        self._all: dict[AttemptId, _Attempt] = {}

    def reports(self) -> tuple[Report, ...]:
        return tuple(attempt.report for attempt in self._all.values())

    async def adopt(self) -> None:
        """Takes over what earlier workers left. Afterwards, no attempt that is not in `reports` has a process."""
        marks = self._folder.marks()
        adopted = await asyncio.gather(*map(self._adopt, marks))
        await clear_away(self._folder, [mark for mark, alive in zip(marks, adopted, strict=True) if not alive])
        self._tasks.start_soon(scratch.remove, self._scratch.of_others(self._all))
        for report in self._folder.all_kept():  # last, as a shepherd may have left its result a moment ago
            self._all.setdefault(report.attempt, _Attempt(report)).on_disk = True

    def renew(self, lease: Lease) -> None:
        self._lease = lease
        for attempt in self._all.values():
            if attempt.shepherd and abs(lease.until_s - attempt.lease.until_s) >= _RENEWAL_STEP_S:
                attempt.lease = lease
                attempt.shepherd.send(lease)

    def start(self, assignment: Assignment) -> None:
        """An assignment that outlived its lease is ignored: it comes again if it still stands."""
        if assignment.attempt not in self._all and linux.boot_time_s() < self._lease.until_s:
            attempt = self._all[assignment.attempt] = _Attempt(Report(assignment.attempt))
            self._tasks.start_soon(self._run, attempt, assignment)

    def stop(self, name: AttemptId, ending: Ending) -> None:
        attempt = self._all.get(name) or self._all.setdefault(name, _Attempt(Report(name)))
        if attempt.stop or attempt.report.result:
            return
        attempt.stop, attempt.stopped_s = ending, linux.boot_time_s()
        if attempt.shepherd:
            attempt.shepherd.send(Stop(ending))
        else:
            attempt.waiting.cancel()
            self._conclude(attempt, Result(ending))

    def signal(self, order: SignalOrder) -> None:
        attempt = self._all.get(order.attempt)
        if attempt and attempt.shepherd and not attempt.report.result:
            attempt.shepherd.send(
                Deliver(order.ordinal, order.signal.number, order.signal.to_all, order.signal.to_steps)
            )

    async def evict(self) -> None:
        """Stops every attempt, and waits for all but those with a process that not even KILL ends."""
        for name in self._all:
            self.stop(name, "evicted")
        kill_grace_s = max((attempt.lease.kill_grace_s for attempt in self._all.values()), default=0)
        with anyio.move_on_after(kill_grace_s + 2 * SHEPHERD_PATIENCE_S):
            while not all(report.result for report in self.reports()):
                await anyio.sleep(0.02)

    def forget(self, committed: Iterable[AttemptId]) -> None:
        for name in committed:
            attempt = self._all.pop(name)
            if attempt.on_disk:
                self._folder.discard(name)
            if attempt.shepherd:
                attempt.shepherd.dismiss()
                if attempt.shepherd.usable:
                    self._spares.put(attempt.shepherd)
                else:
                    self._tasks.start_soon(self._retire, attempt.shepherd, name)

    async def check(self) -> None:
        """Gives up on shepherds that should have ended their jobs long ago, and keeps a spare one warm."""
        now_s = linux.boot_time_s()
        for attempt in self._all.values():
            due_s = min(attempt.stopped_s, attempt.lease.until_s) + attempt.lease.kill_grace_s
            if attempt.report.pid is None:
                due_s = min(due_s, attempt.launch_due_s)
            if attempt.shepherd and not attempt.report.result and now_s > due_s + SHEPHERD_PATIENCE_S:
                # Not at once: if it is this worker that was frozen, the result is waiting to be read.
                asyncio.get_running_loop().call_later(0.1, _give_up, attempt)
        await self._spares.check()

    async def close(self) -> None:
        """Leaves results on disk and running jobs with their shepherds, for the next worker to adopt."""
        for attempt in self._all.values():
            if attempt.report.result and self._keep(attempt.report) and attempt.shepherd:
                attempt.shepherd.send(Forget())
                self._spares.put(attempt.shepherd)
            elif attempt.shepherd:
                attempt.shepherd.disconnect()
        await self._spares.retire()

    async def _retire(self, shepherd: Shepherd, last: AttemptId) -> None:
        """Ends a shepherd that cannot go on, and removes what it may have left of its last attempt."""
        await shepherd.retire()
        await scratch.remove(self._scratch.of(last))

    async def _adopt(self, mark: int) -> bool:
        try:
            shepherd = await Shepherd.connect(self._folder, mark)
        except ConnectionError:
            return False
        shepherd.send(Adopt())
        status = None
        with anyio.move_on_after(SHEPHERD_PATIENCE_S):
            status = await shepherd.status()
        if status is None:
            shepherd.disconnect()
            return False
        attempt = _Attempt(as_report(status), shepherd, Lease(*status.lease))
        self._all[attempt.report.attempt] = attempt
        self._tasks.start_soon(self._follow, attempt, shepherd)
        return True

    async def _run(self, attempt: _Attempt, assignment: Assignment) -> None:
        timeouts_s = assignment.timeouts_s
        try:
            with attempt.waiting:
                with anyio.fail_after(timeouts_s.get("prolog")):
                    account = await self._accounts.of(assignment)
                script = await self._environments.script(assignment)
                staging = dialects.staging_for(assignment, script, partial(self._scratch.new, assignment.attempt))
                environment = await self._environments.of(assignment, account, staging)
            if attempt.stop:
                return
            shepherd = await self._spares.take()
        except Refused as error:
            self._conclude(attempt, _not_launched(str(error)))
            return
        except TimeoutError:
            self._conclude(attempt, _not_launched(f"the node's lookup of the account {assignment.unix_user} hangs"))
            return
        except OSError as error:
            self._conclude(attempt, _not_launched(f"the node cannot start a process: {error}"))
            return
        if attempt.stop:
            self._spares.put(shepherd)
            return
        name, spec = assignment.attempt, assignment.spec
        attempt.shepherd, attempt.lease = shepherd, self._lease
        phases: tuple[Phase, ...] = ("prolog", "stage_in") if spec.transfer else ("prolog",)
        attempt.launch_due_s = linux.boot_time_s() + sum(timeouts_s.get(phase, float("inf")) for phase in phases)
        order = Start(
            as_tuple(name),
            (f"{staging.folder}/{dialects.SCRIPT}", *spec.argv[1:]) if staging and spec.script else spec.argv,
            spec.cwd,
            environment,
            spec.output,
            spec.error,
            assignment.appends_to,
            identity=account.identity,
            memory_mib=spec.resources.get(MEMORY),
            cgroup=self._cgroup,
            input=spec.input,
            staging=staging,
            timeouts_s=dict(timeouts_s.items()),
        )
        shepherd.send(attempt.lease, order)
        await self._follow(attempt, shepherd)

    async def _follow(self, attempt: _Attempt, shepherd: Shepherd) -> None:
        while not attempt.report.result:
            if status := await shepherd.status():
                attempt.report = as_report(status)
            else:
                await self._salvage(attempt, shepherd)
            self._wake()

    async def _salvage(self, attempt: _Attempt, shepherd: Shepherd) -> None:
        name = attempt.report.attempt
        _log.warning("the shepherd of %s is dead or stuck; killing what is left of the job", name)
        await shepherd.destroy()
        self._tasks.start_soon(scratch.remove, self._scratch.of(name))
        attempt.shepherd = None
        if kept := self._folder.kept(name):
            attempt.report, attempt.on_disk = kept, True
        elif attempt.report.pid is None and not attempt.stop and linux.boot_time_s() > attempt.launch_due_s:
            self._conclude(attempt, Result("launch_failed", failed_in="prolog", timed_out=True))
        else:
            self._conclude(attempt, Result(attempt.stop or "lost", error="the job's shepherd died"))

    def _conclude(self, attempt: _Attempt, result: Result) -> None:
        if not attempt.report.result:
            attempt.report = replace(attempt.report, result=result)
            self._wake()

    def _keep(self, report: Report) -> bool:
        try:
            self._folder.keep(report)
        except OSError as error:
            _log.warning("cannot keep the result of %s on disk: %s", report.attempt, error)
            return False
        return True


def _not_launched(error: str) -> Result:
    return Result("launch_failed", error=error, failed_in="prolog")


def _give_up(attempt: _Attempt) -> None:
    if attempt.shepherd and not attempt.report.result:
        attempt.shepherd.disconnect()
