"""The attempts that a node has: each is started once, and remembered until its result is in the log."""

import asyncio
import logging
from collections.abc import Iterable

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.ids import AttemptId
from jobtrail.events.workers import Assignment, Ending, Report, Result, SignalOrder
from jobtrail.services.worker import scratch
from jobtrail.services.worker.attempt import Attempt
from jobtrail.services.worker.folder import StateFolder
from jobtrail.services.worker.live_steps import with_steps_within
from jobtrail.services.worker.machine import Machine
from jobtrail.services.worker.relay import Relay
from jobtrail.services.worker.runner import GRACE_TO_STAGE_OUT_S, Runner
from jobtrail.services.worker.shepherd.messages import (
    Access,
    Adopt,
    Deliver,
    Forget,
    Lease,
    Serve,
    Stop,
)
from jobtrail.services.worker.staging.stager import Stager
from jobtrail.services.worker.system import Shepherd, boot_time_s, clear_away, host

SHEPHERD_PATIENCE_S = 10.0
"""How long past its time a shepherd may stay silent, before the worker ends it and its job."""

_RENEWAL_STEP_S = 0.1  # a busy node's lease is renewed hundreds of times a second, and shepherds need not hear each
_INSTANT_S = 0.015
_log = logging.getLogger(__name__)


class Attempts:
    """All of a node's attempts, as the worker's loop sees them: it passes orders in, and takes reports out."""

    def __init__(
        self, folder: StateFolder, machine: Machine, stager: Stager, relay: Relay, runner: Runner, tasks: TaskGroup
    ) -> None:
        self._folder = folder
        self._machine = machine
        self._stager = stager
        self._relay = relay
        self._runner = runner
        self._tasks = tasks
        self._all: dict[AttemptId, Attempt] = {}

    @property
    def use_gpus(self) -> bool:
        return any(attempt.gpus for attempt in self._all.values())

    @property
    def expect_more_results(self) -> bool:
        """Whether a job has just ended within an instant of its start, and others that began with it still run."""
        since_s = boot_time_s() - _INSTANT_S
        have_ended = [each.outcome is not None for each in self._all.values() if each.assigned_s > since_s]
        return any(have_ended) and not all(have_ended)

    @property
    def are_settled(self) -> bool:
        """Whether each is running or over, so that the worker's exit would cut short no hook and no transfer."""
        return all(each.report.result or (each.report.pid and not each.outcome) for each in self._all.values())

    def begun(self) -> list[AttemptId]:
        """Those that must not be started again under the same number."""
        return [name for name, each in self._all.items() if each.shepherd or each.outcome or each.is_in_prolog]

    def reports(self) -> tuple[Report, ...]:
        room_bytes = limits.LIVE_STEPS_BYTES // max(1, len(self._all))
        return tuple(with_steps_within(room_bytes, attempt.report) for attempt in self._all.values())

    async def adopt(self) -> None:
        """Takes over what earlier workers left. Afterwards, no attempt that is not in `reports` has a process."""
        marks, owed = self._folder.marks(), self._folder.owed_epilogs()
        adopted = await asyncio.gather(*(self._adopt(mark, owed) for mark in marks))
        await clear_away(self._folder, [mark for mark, alive in zip(marks, adopted, strict=True) if not alive])
        if self._machine.cgroups:
            await self._machine.cgroups.clear_all_but(self._all)
        self._tasks.start_soon(scratch.remove, self._machine.scratch.of_others([*self._all, *self._stager.sandboxes]))
        for report in self._folder.all_kept():  # last, as a shepherd may have left its result a moment ago
            if report.attempt not in self._all:
                self._all[report.attempt] = attempt = Attempt(report, epilog_variables=owed.get(report.attempt))
                self._runner.hear(attempt, report)
            self._all[report.attempt].on_disk = True
        for name in {*owed, *(self._folder.handed_over or ())} - self._all.keys():
            self._all[name] = attempt = Attempt(Report(name), epilog_variables=owed.get(name))
            self._runner.conclude(attempt, Result("lost", error="the restarted worker found no trace of it"))
        self._stager.discard_all_but(self._all)

    def renew(self, lease: Lease) -> None:
        self._runner.lease = lease
        for attempt in self._all.values():
            if attempt.shepherd and abs(lease.until_s - attempt.lease.until_s) >= _RENEWAL_STEP_S:
                attempt.lease = lease
                attempt.shepherd.send(lease)

    def start(self, assignment: Assignment) -> None:
        """An assignment that outlived its lease is ignored: it comes again if it still stands."""
        if assignment.attempt not in self._all and boot_time_s() < self._runner.lease.until_s:
            attempt = self._all[assignment.attempt] = Attempt(Report(assignment.attempt))
            attempt.assigned_s = boot_time_s()
            self._tasks.start_soon(self._runner.run, attempt, assignment)

    def stop(self, name: AttemptId, ending: Ending, *, spares_outputs: bool = False) -> None:
        attempt = self._all.get(name) or self._all.setdefault(name, Attempt(Report(name)))
        is_more_urgent = attempt.spares_outputs and not spares_outputs
        if attempt.staging_out and not spares_outputs:
            due_s = anyio.current_time() + GRACE_TO_STAGE_OUT_S
            attempt.staging_out.deadline = min(attempt.staging_out.deadline, due_s)
        if attempt.outcome or (attempt.stop and not is_more_urgent):
            return
        attempt.stop, attempt.stopped_s, attempt.spares_outputs = ending, boot_time_s(), spares_outputs
        if attempt.shepherd:
            attempt.shepherd.send(Stop(ending, spares_outputs))
        elif not attempt.is_in_prolog:
            attempt.waiting.cancel()
            self._runner.conclude(attempt, Result(ending))

    def signal(self, order: SignalOrder) -> None:
        attempt = self._all.get(order.attempt)
        if attempt and attempt.shepherd and not attempt.outcome:
            signal = order.signal
            attempt.shepherd.send(Deliver(order.ordinal, signal.number, signal.to_all, signal.to_steps, signal.step))

    def serve(self, name: AttemptId, order: Serve) -> None:
        if attempt := self._all.get(name):
            attempt.serve(order)

    async def evict(self) -> None:
        """Stops every attempt, and waits for all but those with a process that not even KILL ends."""
        for name in self._all:
            self.stop(name, "evicted")
        kill_grace_s = max((attempt.lease.kill_grace_s for attempt in self._all.values()), default=0)
        with anyio.move_on_after(kill_grace_s + 2 * SHEPHERD_PATIENCE_S):
            while not all(report.result for report in self.reports()):
                await anyio.sleep(0.02)

    def forget(self, committed: Iterable[AttemptId]) -> None:
        for name in reversed(list(committed)):  # so that the next jobs find each shepherd on the cores that they get
            attempt = self._all.pop(name)
            self._relay.close(name)
            self._stager.discard(name)
            if attempt.client and attempt.has_ended_by_itself:
                self._tasks.start_soon(self._relay.tell_recorded, name, *attempt.client)
            if attempt.on_disk:
                self._folder.discard(name)
            if attempt.shepherd:
                attempt.shepherd.dismiss()
                if attempt.shepherd.usable:
                    self._runner.spares.put(attempt.shepherd)
                else:
                    self._tasks.start_soon(self._retire, attempt.shepherd, name)

    async def check(self) -> None:
        """Gives up on shepherds that should have ended their jobs long ago, and keeps a spare one warm."""
        now_s = boot_time_s()
        for attempt in self._all.values():
            due_s = attempt.lease.until_s
            if not (attempt.spares_outputs and attempt.report.phase in ("stage_out", "epilog")):
                due_s = min(due_s, attempt.stopped_s)
            due_s += attempt.lease.kill_grace_s
            if attempt.report.pid is None:
                due_s = min(due_s, attempt.launch_due_s)
            if attempt.shepherd and not attempt.outcome and now_s > due_s + SHEPHERD_PATIENCE_S:
                # Not at once: if it is this worker that was frozen, the result is waiting to be read.
                asyncio.get_running_loop().call_later(0.1, _give_up, attempt)
        await self._runner.spares.check()
        host.reap_orphans()

    async def close(self) -> None:
        """Leaves results on disk and running jobs with their shepherds, for the next worker to adopt."""
        for attempt in self._all.values():
            result = attempt.report.result or attempt.outcome
            if result and self._keep(replace(attempt.report, result=result)) and attempt.shepherd:
                attempt.shepherd.send(Forget())
                self._runner.spares.put(attempt.shepherd)
            elif attempt.shepherd:
                attempt.shepherd.disconnect()
        self._machine.cores.close()
        await self._runner.spares.retire()

    async def _retire(self, shepherd: Shepherd, last: AttemptId) -> None:
        """Ends a shepherd that cannot go on, and removes what it may have left of its last attempt."""
        await shepherd.retire()
        await scratch.remove(self._machine.scratch.of(last))

    async def _adopt(self, mark: int, owed: dict[AttemptId, dict[str, str]]) -> bool:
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
        name = AttemptId(*status.attempt)
        attempt = self._all[name] = Attempt(Report(name), shepherd, Lease(*status.lease), gpus=tuple(status.gpus))
        attempt.cores, attempt.epilog_variables = self._machine.cores.hold(status.cores), owed.get(name)
        attempt.has_streams = bool(status.access)
        if status.access:
            self._relay.open(name, Access(*status.access), attempt.serve)
        self._runner.hear_shepherd(attempt, status)
        self._tasks.start_soon(self._runner.follow, attempt, shepherd)
        return True

    def _keep(self, report: Report) -> bool:
        try:
            self._folder.keep(report)
        except OSError as error:
            _log.warning("cannot keep the result of %s on disk: %s", report.attempt, error)
            return False
        return True


def _give_up(attempt: Attempt) -> None:
    if attempt.shepherd and not attempt.outcome:
        attempt.shepherd.disconnect()
