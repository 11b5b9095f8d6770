"""The way of one attempt through its node: the site's prolog, stage-in, its shepherd, stage-out and the epilog."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from jobtrail.events.errors import Error
from jobtrail.events.phases import Phase
from jobtrail.events.workers import Assignment, HookFailure, Report, Result
from jobtrail.services.worker import hooks, scratch
from jobtrail.services.worker.account import Account
from jobtrail.services.worker.accounts import Accounts
from jobtrail.services.worker.attempt import Attempt
from jobtrail.services.worker.environment import Blobs
from jobtrail.services.worker.folder import StateFolder, as_report
from jobtrail.services.worker.hooks import Hooks
from jobtrail.services.worker.machine import Machine
from jobtrail.services.worker.relay import Relay
from jobtrail.services.worker.shepherd.messages import (
    NO_LEASE,
    NOTABLE_PHASE_S,
    Status,
)
from jobtrail.services.worker.spares import Spares
from jobtrail.services.worker.staging.stager import Stager
from jobtrail.services.worker.system import Shepherd, boot_time_s

GRACE_TO_STAGE_OUT_S = 60.0
"""How long a stage-out may go on after a stop."""

_log = logging.getLogger(__name__)


class Runner:
    """Takes attempts through their phases, and keeps each one's report up to date."""

    def __init__(
        self,
        folder: StateFolder,
        machine: Machine,
        accounts: Accounts,
        blobs: Blobs,
        stager: Stager,
        site_hooks: Hooks,
        relay: Relay,
        tasks: TaskGroup,
        wake: Callable[[], None],
    ) -> None:
        """`wake` is called when there is something to report."""
        self.lease = NO_LEASE
        """The node's latest."""
        self.spares = Spares(folder, tasks)
        self._folder = folder
        self._machine = machine
        self._accounts = accounts
        self._blobs = blobs
        self._stager = stager
        self._hooks = site_hooks
        self._relay = relay
        self._tasks = tasks
        self._wake = wake

    async def run(self, attempt: Attempt, assignment: Assignment) -> None:
        """Starts the attempt, and follows it until its processes are gone."""
        spec, timeouts_s = assignment.spec, assignment.timeouts_s
        try:
            if lack := self._machine.lacks(spec):
                raise Error(lack)
            with attempt.waiting:
                account = await self._accounts.of(assignment)
                script = await self._blobs.script(assignment) if assignment.is_head else None
                submitted = await self._blobs.environment(assignment)
            if self._hooks.around_attempts and not attempt.outcome:
                await self._prolog(attempt, assignment, account)
            if self._machine.stages(spec) and not attempt.outcome:
                assignment = await self._stage_in(attempt, assignment, account)
            if attempt.outcome:
                return
            shepherd = await self.spares.take()
        except Error as error:
            self.conclude(attempt, _not_launched(str(error)))
            return
        except TimeoutError:
            self.conclude(attempt, _not_launched(f"the node's lookup of the account {assignment.unix_user} hangs"))
            return
        except OSError as error:
            self.conclude(attempt, _not_launched(f"the node cannot start a process: {error}"))
            return
        if attempt.outcome:
            self.spares.put(shepherd)
            return
        order = self._machine.start_order(assignment, account, submitted, script)
        if sandbox := self._stager.sandboxes.get(assignment.attempt):
            order = sandbox.applied_to(order)
        soft_limits, lowered = self._machine.soft_limits.grant(spec.soft_limits)
        if lowered:
            attempt.report = replace(attempt.report, lowered_limits=lowered)
        attempt.shepherd, attempt.lease, attempt.cores, attempt.gpus = shepherd, self.lease, order.cores, order.gpus
        phases: tuple[Phase, ...] = ("prolog", "stage_in") if spec.transfer or spec.container else ("prolog",)
        attempt.launch_due_s = boot_time_s() + sum(timeouts_s.get(phase, float("inf")) for phase in phases)
        if spec.session and not assignment.nodes:
            attempt.client = spec.session, assignment.owner
        assert order.access
        self._relay.open(assignment.attempt, order.access, attempt.serve)
        shepherd.send(attempt.lease, order._replace(soft_limits=soft_limits) if soft_limits else order)
        await self.follow(attempt, shepherd)

    async def _prolog(self, attempt: Attempt, assignment: Assignment, account: Account) -> None:
        """Runs the site's prolog, and concludes the attempt if it is not to start."""
        gpus = self._machine.gpus.variables(assignment.allocation.gpus)
        variables = hooks.attempt_variables(assignment, account, gpus)
        if self._hooks.has_epilog:
            self._folder.owe_epilog(assignment.attempt, variables)
            attempt.epilog_variables = variables
        attempt.is_in_prolog = True
        failure = await self._hooks.run("prolog", variables)
        attempt.is_in_prolog = False
        if attempt.stop:
            self.conclude(attempt, Result(attempt.stop, hook_failure=failure))
        elif failure:
            self.conclude(attempt, _not_launched("", failure))

    async def _stage_in(self, attempt: Attempt, assignment: Assignment, account: Account) -> Assignment:
        """Gives the assignment with its files on this node, or concludes the attempt."""
        attempt.waiting = anyio.CancelScope()
        try:
            with attempt.waiting, self._in_phase(attempt, "stage_in"):
                assignment = await self._stager.stage_in(assignment, account)
        except Error as error:
            self.conclude(attempt, Result("launch_failed", error=str(error), failed_in="stage_in"))
        except TimeoutError:
            self.conclude(attempt, Result("launch_failed", failed_in="stage_in", timed_out=True))
        return assignment

    async def _finish(self, attempt: Attempt, result: Result) -> None:
        """Does what is owed once the attempt's processes are gone, and then reports it."""
        name = attempt.report.attempt
        if attempt.staging_out:
            with self._in_phase(attempt, "stage_out"):
                result = await self._stager.stage_out(name, result, attempt.staging_out)
        if attempt.epilog_variables is not None:
            with self._in_phase(attempt, "epilog"):
                failure = await self._hooks.run("epilog", attempt.epilog_variables | hooks.ending_variables(result))
            self._folder.settle_epilog(name)
            attempt.epilog_variables, result = None, replace(result, hook_failure=result.hook_failure or failure)
        self._report(attempt, result)

    @contextmanager
    def _in_phase(self, attempt: Attempt, phase: Phase) -> Iterator[None]:
        """Reports the phase if it lasts."""

        def linger() -> None:
            attempt.report = replace(attempt.report, phase=phase)
            self._wake()

        lingering = asyncio.get_running_loop().call_later(NOTABLE_PHASE_S, linger)
        try:
            yield
        finally:
            lingering.cancel()

    async def follow(self, attempt: Attempt, shepherd: Shepherd) -> None:
        """Takes in what its shepherd says, until the attempt's processes are gone."""
        while not attempt.outcome:
            if status := await shepherd.status():
                self.hear_shepherd(attempt, status)
            else:
                await self._salvage(attempt, shepherd)

    def hear_shepherd(self, attempt: Attempt, status: Status) -> None:
        report = as_report(status)
        if report.use and attempt.gpus:
            percent, memory_mib = self._machine.gpus.use(attempt.gpus)
            report = replace(report, use=replace(report.use, gpu_percent=percent, gpu_memory_mib=memory_mib))
        self.hear(attempt, report)

    def hear(self, attempt: Attempt, report: Report) -> None:
        before = attempt.report
        attempt.report = replace(report, result=None, lowered_limits=before.lowered_limits)
        if report.result:
            self.conclude(attempt, report.result)
        elif not before.use or replace(attempt.report, use=before.use) != before:  # newer figures can wait
            self._wake()

    async def _salvage(self, attempt: Attempt, shepherd: Shepherd) -> None:
        name = attempt.report.attempt
        _log.warning("the shepherd of %s is dead or stuck; killing what is left of the job", name)
        await shepherd.destroy()
        if self._machine.cgroups:
            await self._machine.cgroups.clear(name)
        self._tasks.start_soon(scratch.remove, self._machine.scratch.of(name))
        attempt.shepherd = None
        if kept := self._folder.kept(name):
            attempt.on_disk = True
            self.hear(attempt, kept)
        elif attempt.report.pid is None and not attempt.stop and boot_time_s() > attempt.launch_due_s:
            self.conclude(attempt, Result("launch_failed", failed_in="prolog", timed_out=True))
        else:
            self.conclude(attempt, Result(attempt.stop or "lost", error="the job's shepherd died"))

    def conclude(self, attempt: Attempt, result: Result) -> None:
        """Notes how the attempt has ended, and goes on to what is owed. It has no processes any more, or never had."""
        if attempt.outcome:
            return
        attempt.outcome = result
        self._machine.cores.release(attempt.cores)
        has_run = result.exit_code is not None and result.ending != "lost"
        if has_run and attempt.report.attempt in self._stager.sandboxes:
            is_hurried = attempt.stop and not (attempt.spares_outputs and result.ending == "exited")
            grace_s = GRACE_TO_STAGE_OUT_S if is_hurried else float("inf")
            attempt.staging_out = anyio.CancelScope(deadline=anyio.current_time() + grace_s)
        if attempt.epilog_variables is None and not attempt.staging_out:
            self._report(attempt, result)
        else:
            self._tasks.start_soon(self._finish, attempt, result)

    def _report(self, attempt: Attempt, result: Result) -> None:
        attempt.report = replace(attempt.report, result=result, use=None)
        self._wake()


def _not_launched(error: str, hook_failure: HookFailure | None = None) -> Result:
    return Result("launch_failed", error=error, failed_in="prolog", hook_failure=hook_failure)
