"""One attempt on its node, from its start order until the last of its processes is gone.

    prolog ──▶ stage_in ──▶ run ──▶ (TERM, then KILL after the grace) ──▶ stage_out ──▶ epilog ──▶ result
       └──────────┴── stopped, timed out, or cannot be launched ──────────────────────────▲

The job's end is decided by whichever comes first: its main process exits, a stop arrives, the lease runs out, or it
outgrows its memory or its disk. What goes wrong after that is reported beside the ending, and does not replace it.
"""

import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from jobtrail.death_signal import DeathSignal

from . import forks, launch, linux, steps, switch
from .confinement import Confinement
from .errands import Errands
from .messages import NOTABLE_PHASE_S, Deliver, Identity, Lease, Serve, Staging, Start
from .scratch_folders import FOLDERS, remove_if_as_made

_LONGEST_WAIT_S = 1.0  # timeouts pause while the machine sleeps, and a lease does not
_LEAST_GRACE_TO_FINISH_S = 5.0  # so that a stop which just misses the job's end does not cost it its outputs
_MEASURING_PERIOD_S = 1.0
_LEASE_RAN_OUT = "the node's lease ran out"
_errands = Errands()


class Execution:
    """The processes of one attempt. Its owner calls `advance` whenever anything may have happened."""

    def __init__(self, order: Start, wake: Callable[[], None], death_signal: DeathSignal) -> None:
        self.order = order
        self._death_signal = death_signal  # with its worker dead too, nothing else would hold the job to the lease
        self.pid: int | None = None
        """Set once the job's own program runs."""
        self.signals = 0
        self.notable_phase: str | None = None
        """The latest phase that has lasted a while, other than `run`."""
        self._phase = "prolog", linux.boot_time_s()
        """The present phase, and when it began. They are one value, as the preparing thread sets them too."""
        self._launching: switch.Child | None = None
        self._process: int | None = None
        self.result: dict[str, Any] | None = None
        self._facts: dict[str, Any] = {"cpu_us": 0, "peak_memory_kib": 0}
        self._prepared: launch.Prepared | Exception | None = None
        self.left_work_undone = False
        """Whether a thread may yet open files, or the private folder is left. Then the shepherd must not go on."""
        self.began_s = 0.0
        self._terminated_s: float | None = None
        self._confinement = Confinement(order)
        self.use: dict[str, Any] | None = None
        self._measured_s = 0.0
        self._finishing: switch.Child | None = None
        """The child that does the stage-out and the epilog."""
        self._finish_by_s = float("inf")
        self._identity = Identity(*order.identity) if order.identity else None
        self._steps = steps.Watch(order.scratch, self._identity.uid if self._identity else os.getuid())
        # A spawn costs far less than a fork, but only a fork can change itself before it becomes the job.
        self._forks = any((order.identity, order.cgroup, order.soft_limits, order.login, order.container))
        self._forks |= bool(order.session) or order.only_waits
        self._sessions: set[str] = set()
        self.execs = 0
        self._own_umask = os.umask(0o077)
        os.umask(self._own_umask)
        # Imports come now, as the job's owner may not be able to read our code.
        if order.staging:
            import_module(".staging", __package__)
        if order.login or order.container:
            import_module(".preludes", __package__)
        if order.session:
            import_module(".sessions", __package__)
        if self._forks or order.staging:
            FOLDERS.drop_spare()
        if self._forks:
            self._fork()
        else:
            _errands.run(self._prepare, wake)  # so that stops and the lease work even if it hangs

    @property
    def child_fds(self) -> list[int]:
        """What to wait on for news from a child that works for the job."""
        return [child.fd for child in (self._launching, self._finishing) if child and not child.is_done]

    def stop(self, ending: str, error: str = "", *, grace_s: float = 0) -> None:
        """Ends the job. If it has ended, its stage-out and epilog get the grace to finish."""
        if self._finishing:
            due_s = linux.boot_time_s() + max(grace_s, _LEAST_GRACE_TO_FINISH_S)
            self._finish_by_s = min(self._finish_by_s, due_s)
        elif self.result is None:
            self._end(ending=ending, error=error)

    def _end(self, **facts: Any) -> None:
        if self._process is not None:
            self._reap()  # a signal succeeds on a process that has exited, which would then pass for stopped
        if "ending" not in self._facts:
            self._facts.update(facts)
            if self._process is None:
                self._finish()
            else:
                self._terminate()

    def deliver(self, order: Deliver) -> None:
        if self.pid is None or self.result is not None or self._finishing or order.ordinal != self.signals + 1:
            return
        self.signals = order.ordinal
        if order.step is not None:
            _signal_each((process.pid for process in linux.of_step(order.step)), order.number)
        elif order.to_steps:
            _signal_each(linux.steps(), order.number)
        elif self.order.session and not order.to_all:
            _signal_each((process.pid for process in linux.descendants() if process.parent == self.pid), order.number)
        elif order.to_all:
            self._signal_all(order.number)
        elif "exit_code" not in self._facts:  # once it is reaped, its pid may be a stranger's
            with suppress(PermissionError):
                os.kill(self.pid, order.number)

    def serve(self, order: Serve) -> None:
        """Starts an agent, which counts as one more of the job's processes."""
        self.execs = max(self.execs, order.ordinal)
        if self.pid is None or "ending" in self._facts or order.session in self._sessions:
            return
        from .sessions import be_agent

        if not (order.argv or order.reads):  # a step
            import_module("jobtrail.streams.daemons")
            import_module("jobtrail.streams.pmix_node")
        with suppress(launch.LaunchError):  # its caller asks again, or gives up
            work = partial(be_agent, self.order, order)
            os.close(switch.Child(work, self._identity, "run", self._confinement.cgroup).fd)
            self._sessions.add(order.session)

    def measure(self) -> bool:
        """Renews `use` if the job runs and that is due, and says whether it did."""
        now_s = linux.boot_time_s()
        is_running = self.pid is not None and "ending" not in self._facts
        if not is_running or now_s < max(self.began_s, self._measured_s) + _MEASURING_PERIOD_S:
            return False
        self._measured_s = now_s
        self.use = self._confinement.use(self._facts["cpu_us"]) | {"run_us": round((now_s - self.began_s) * 1e6)}
        self.use["steps"] = self._steps.now(has_agents=self.order.only_waits and bool(self._sessions))
        return True

    def advance(self, lease: Lease) -> float | None:
        """Does what is due, and returns how long the next call can wait if no child exits."""
        if linux.boot_time_s() >= lease.until_s:
            self.stop("lost", _LEASE_RAN_OUT, grace_s=lease.kill_grace_s)
        if self._finishing:
            return self._await_finish(self._finishing, lease)
        if self._process is None and self.result is None and self._prepared is not None:
            self._spawn(self._prepared)
        if self.pid is None and "ending" not in self._facts:
            self._hear_launch()
            if self._is_overdue():
                self._end(ending="launch_failed", failed_in=self._phase[0], timed_out=True)
        if self.pid is not None and "ending" not in self._facts and (breach := self._confinement.breach()):
            self._end(**breach)
        if self._process is not None and self.result is None and not self._reap():
            self._finish()
        if self.result is not None or self._finishing:
            return _LONGEST_WAIT_S if self._finishing else None
        if "ending" not in self._facts:
            due_s = lease.until_s if self.pid is None else min(lease.until_s, self._confinement.due_s)
            return min(due_s - linux.boot_time_s(), _LONGEST_WAIT_S)

        terminated_s = self._terminated_s or self._terminate()
        could_fill_node = self._facts["ending"] == "over_memory" or "over_disk_mib" in self._facts
        grace_s = 0 if could_fill_node else lease.kill_grace_s
        overdue_s = linux.boot_time_s() - terminated_s - grace_s
        if overdue_s < 0:
            return min(-overdue_s, _LONGEST_WAIT_S)
        if self._confinement.cgroup:
            self._confinement.cgroup.kill()
        self._signal_all(signal.SIGKILL)
        return min(overdue_s + 0.005, _LONGEST_WAIT_S)  # ever more slowly, if something is stuck in the kernel

    def _enter(self, phase: str) -> None:
        if phase != self._phase[0]:
            self._phase = phase, linux.boot_time_s()

    def _is_overdue(self) -> bool:
        """Whether the phase has passed its deadline. It also notes a phase that has lasted a while."""
        phase, began_s = self._phase
        lasted_s = linux.boot_time_s() - began_s
        if lasted_s >= NOTABLE_PHASE_S and phase != "run":
            self.notable_phase = phase
        return lasted_s >= (self.order.timeouts_s or {}).get(phase, float("inf"))

    def _fail_launch(self, error: Exception) -> None:
        self._end(ending="launch_failed", failed_in=self._phase[0], error=str(error))

    def _prepare(self) -> None:
        try:
            self._prepared = launch.prepare(self.order, self._enter)
        except Exception as error:
            self._prepared = error

    def _spawn(self, prepared: launch.Prepared | Exception) -> None:
        if isinstance(prepared, Exception):
            self._fail_launch(prepared)
            return
        self.began_s = linux.boot_time_s()
        try:
            self.pid = self._process = launch.spawn(self.order, prepared)
        except launch.LaunchError as error:
            self._fail_launch(error)
        else:
            self._enter("run")
            self._death_signal.send_to(self._process)
            prepared.close()

    def _fork(self) -> None:
        try:
            if cgroup := self._confinement.cgroup:
                cgroup.create()
            self._launching = switch.Child(partial(forks.become_job, self.order), self._identity, "prolog", cgroup)
        except launch.LaunchError as error:
            self._fail_launch(error)
        else:
            self._process = self._launching.pid
            self._death_signal.send_to(self._process)

    def _hear_launch(self) -> None:
        if not (child := self._launching):
            return
        child.listen()
        self._enter(child.phase)
        if not child.is_done:
            return
        self._launching, self._confinement.launch_cpu_us = None, child.spent_cpu_us
        if "ending" in self._facts:
            return
        if child.failure:
            phase, error = child.failure
            self._facts.update(ending="launch_failed", failed_in=phase, error=error)
        else:
            self.pid, self.began_s = self._process, linux.boot_time_s()
            self._enter("run")

    def _reap(self) -> bool:
        """Collects the processes that have exited, and says whether any are left."""
        facts = self._facts
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            self._hear_launch()  # after the wait, so that a child that has exited has said all
            if not pid:
                return True
            facts["cpu_us"] += round((usage.ru_utime + usage.ru_stime) * 1e6)
            facts["peak_memory_kib"] = max(facts["peak_memory_kib"], usage.ru_maxrss)
            if pid == self.pid and "exit_code" not in facts:
                code = os.waitstatus_to_exitcode(status)
                facts.setdefault("ending", "exited")
                facts.update({"exit_code": code} if code >= 0 else {"exit_code": 128 - code, "signal": -code})
                facts["run_us"] = round((linux.boot_time_s() - self.began_s) * 1e6)

    def _terminate(self) -> float:
        self._terminated_s = linux.boot_time_s()
        self._signal_all(signal.SIGTERM, signal.SIGCONT)
        return self._terminated_s

    def _signal_all(self, *signals: int) -> None:
        """The job began a session, so any group that holds one of its processes holds nobody else's."""
        reached: set[int] = set()

        def reach(group: int) -> None:
            if group not in reached:
                reached.add(group)
                for number in signals:
                    linux.signal_group(group, number)

        if self.pid is not None and "exit_code" not in self._facts:
            reach(self.pid)  # before the slow search, in which it could exit by itself
        for process in linux.descendants():
            reach(process.group)

    def _finish(self) -> None:
        self._confinement.settle(self._facts)
        prepared = self._prepared
        if self.pid is None and isinstance(prepared, launch.Prepared):
            prepared.close()
        self.left_work_undone = prepared is None and not self._forks
        if not self.left_work_undone:
            os.chdir("/")  # an idle shepherd must not keep a mount busy
            os.umask(self._own_umask)
            if staging := self._left_to_tidy():
                if records := self._steps.at_the_end():  # which are in the scratch folder
                    self._facts["steps"] = records
                self._begin_finishing(staging)
        if not self._finishing:
            self.result = self._facts

    def _left_to_tidy(self) -> Staging | None:
        """Removes the private folder if the job has left nothing in it. Otherwise gives it, for a fork to see to."""
        if self.order.staging:
            staging = Staging(*self.order.staging)
            is_gone = not self._identity and staging.inputs is None and remove_if_as_made(staging)
            return None if is_gone else staging
        if not self.order.scratch or FOLDERS.remove_if_empty(self.order.scratch, may_keep=not self._forks):
            return None
        import_module(".staging", __package__)
        return Staging(self.order.scratch, {})

    def _begin_finishing(self, staging: Staging) -> None:
        has_outputs = self._facts["ending"] == "exited" and staging.inputs is not None
        self._enter(phase := "stage_out" if has_outputs else "epilog")
        home = self.order.cwd if has_outputs else None
        work = partial(forks.finish_up, staging, home, self.order.umask, self._facts.get("exit_code"))
        try:
            self._finishing = switch.Child(work, self._identity, phase)
        except launch.LaunchError as error:
            self.left_work_undone = True
            self._note_fault(phase, error=str(error))

    def _await_finish(self, child: switch.Child, lease: Lease) -> float | None:
        exited, status = os.waitpid(child.pid, os.WNOHANG)
        child.listen()  # after the wait, so that a child that has exited has said all
        self._enter(child.phase)
        if child.failure:
            self._note_fault(child.failure[0], error=child.failure[1])
        if exited:
            if os.WIFSIGNALED(status):
                self.left_work_undone = True
                self._note_fault(child.phase, error=f"it was killed by signal {os.WTERMSIG(status)}")
            self._finishing, self.result = None, self._facts
            return None

        now_s = linux.boot_time_s()
        if now_s >= lease.until_s + lease.kill_grace_s:
            if child.phase == "stage_out":  # the job may already run elsewhere
                self._facts.update(ending="lost", error=_LEASE_RAN_OUT, exit_code=None)
        elif self._is_overdue():
            self._note_fault(child.phase, timed_out=True)
        elif now_s >= self._finish_by_s:
            self._note_fault(child.phase, error="it was stopped first")
        else:
            return _LONGEST_WAIT_S
        os.kill(child.pid, signal.SIGKILL)
        return _LONGEST_WAIT_S

    def _note_fault(self, phase: str, **facts: Any) -> None:
        """Notes the first thing that goes wrong after a job has ended by itself."""
        if self._facts["ending"] == "exited" and "failed_in" not in self._facts:
            self._facts.update(facts, failed_in=phase)


def _signal_each(pids: Iterable[int], number: int) -> None:
    for pid in list(pids):  # all are found first, as the death of one could hide its children
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
