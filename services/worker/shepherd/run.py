"""One attempt, from its start order until the last of its processes is gone.

    preparing ──▶ running ──▶ ending (TERM, then KILL after the grace) ──▶ result
        └─────────────── stopped, or cannot be launched ──────────────────▶ result

The job's end is decided by whichever comes first: its main process exits, a stop arrives, the lease runs out, or it
outgrows its memory.
"""

import _thread
import os
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from importlib import import_module
from typing import Any

from . import launch, linux, memory, switch
from .messages import Deliver, Identity, Lease, Staging, Start

_LONGEST_WAIT_S = 1.0  # timeouts pause while the machine sleeps, and a lease does not


class Run:
    def __init__(self, order: Start, wake: Callable[[], None], death_signal: linux.DeathSignal) -> None:
        self.order = order
        self._death_signal = death_signal  # with its worker dead too, nothing else would hold the job to the lease
        self.pid: int | None = None
        """Set once the job's own program runs."""
        self.signals = 0
        self.launching: switch.Child | None = None
        self._process: int | None = None
        self.result: dict[str, Any] | None = None
        self._facts: dict[str, Any] = {"cpu_us": 0, "peak_memory_kib": 0}
        self._prepared: launch.Prepared | Exception | None = None
        self.left_preparing = False
        """The thread may yet change folder or open files, so the shepherd must not take another attempt."""
        self.began_s = 0.0
        self._terminated_s: float | None = None
        self._cgroup: memory.Cgroup | None = None
        self._watch: memory.Watch | None = None
        if order.memory_mib and order.cgroup:
            self._cgroup = memory.Cgroup(order.cgroup, order.memory_mib * 1024)
        elif order.memory_mib:
            self._watch = memory.Watch(order.memory_mib * 1024)
        self._tidying: switch.Child | None = None
        if order.staging:
            import_module(".staging", __package__)  # now, as the job's owner may not be able to read our code
        if order.identity:
            self._fork(Identity(*order.identity))
        else:
            _thread.start_new_thread(self._prepare, (wake,))  # so that stops and the lease work even if it hangs

    def stop(self, ending: str, error: str = "") -> None:
        if self.result is not None or self._tidying:
            return
        if self._process is not None:
            self._reap()  # a signal succeeds on a process that has exited, which would then pass for stopped
        if "ending" not in self._facts:
            self._facts.update(ending=ending, error=error)
            if self._process is None:
                self._finish()
            else:
                self._terminate()

    def deliver(self, order: Deliver) -> None:
        if self.pid is None or self.result is not None or self._tidying or order.ordinal != self.signals + 1:
            return
        self.signals = order.ordinal
        if order.to_steps:
            for pid in list(linux.steps()):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, order.number)
        elif order.to_all:
            self._signal_all(order.number)
        elif "exit_code" not in self._facts:  # once it is reaped, its pid may be a stranger's
            with suppress(PermissionError):
                os.kill(self.pid, order.number)

    def advance(self, lease: Lease) -> float | None:
        """Does what is due, and returns how long the next call can wait if no child exits."""
        if linux.boot_time_s() >= lease.until_s:
            self.stop("lost", "the node's lease ran out")
        if self._tidying:
            return self._await_tidying(self._tidying, lease)
        if self._process is None and self.result is None and self._prepared is not None:
            self._spawn(self._prepared)
        if self._watch and "ending" not in self._facts and self._watch.is_exceeded():
            self.stop("over_memory")
        if self._process is not None and self.result is None and not self._reap():
            self._finish()
        if self.result is not None or self._tidying:
            return _LONGEST_WAIT_S if self._tidying else None
        if "ending" not in self._facts:
            due_s = min(lease.until_s, self._watch.due_s) if self._watch else lease.until_s
            return min(due_s - linux.boot_time_s(), _LONGEST_WAIT_S)

        terminated_s = self._terminated_s or self._terminate()
        grace_s = 0 if self._facts["ending"] == "over_memory" else lease.kill_grace_s  # it could take the whole node
        overdue_s = linux.boot_time_s() - terminated_s - grace_s
        if overdue_s < 0:
            return min(-overdue_s, _LONGEST_WAIT_S)
        self._signal_all(signal.SIGKILL)
        return min(overdue_s + 0.005, _LONGEST_WAIT_S)  # ever more slowly, if something is stuck in the kernel

    def _prepare(self, wake: Callable[[], None]) -> None:
        try:
            self._prepared = launch.prepare(self.order)
        except Exception as error:
            self._prepared = error
        wake()

    def _spawn(self, prepared: launch.Prepared | Exception) -> None:
        if isinstance(prepared, Exception):
            self.stop("launch_failed", str(prepared))
            return
        self.began_s = linux.boot_time_s()
        try:
            with self._confined():
                self.pid = self._process = launch.spawn(self.order, prepared)
        except launch.LaunchError as error:
            self.stop("launch_failed", str(error))
        else:
            self._death_signal.send_to(self._process)
            prepared.close()

    def _fork(self, identity: Identity) -> None:
        try:
            with self._confined():
                self.launching = switch.Child(partial(_become_job, self.order), identity)
        except launch.LaunchError as error:
            self.stop("launch_failed", str(error))
        else:
            self._process = self.launching.pid
            self._death_signal.send_to(self._process)

    def _confined(self) -> AbstractContextManager[None]:
        return self._cgroup.entered() if self._cgroup else nullcontext()

    def _hear_launch(self) -> None:
        if not self.launching or (failure := self.launching.failure()) is None:
            return
        self.launching = None
        if "ending" in self._facts:
            return
        if failure:
            self._facts.update(ending="launch_failed", error=failure)
        else:
            self.pid, self.began_s = self._process, linux.boot_time_s()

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

    def _settle_memory(self) -> None:
        facts, peak_kib = self._facts, self._watch.peak_kib if self._watch else 0
        if self._cgroup:
            if facts.get("ending") == "exited" and facts["exit_code"] and self._cgroup.was_exceeded():
                facts["ending"], peak_kib = "over_memory", self._cgroup.limit_kib
            self._cgroup.remove()
        facts["peak_memory_kib"] = max(facts["peak_memory_kib"], peak_kib)

    def _finish(self) -> None:
        self._settle_memory()
        prepared = self._prepared
        if self.pid is None and isinstance(prepared, launch.Prepared):
            prepared.close()
        self.left_preparing = prepared is None and not self.order.identity
        if not self.left_preparing:
            os.chdir("/")  # an idle shepherd must not keep a mount busy
            if self.order.staging:
                with suppress(launch.LaunchError):
                    identity = self.order.identity and Identity(*self.order.identity)
                    self._tidying = switch.Child(partial(_take_down, self.order, self._facts), identity)
                    return
        self.result = self._facts

    def _await_tidying(self, child: switch.Child, lease: Lease) -> float | None:
        is_late = linux.boot_time_s() >= lease.until_s + lease.kill_grace_s
        if is_late:
            os.kill(child.pid, signal.SIGKILL)
        if not os.waitpid(child.pid, os.WNOHANG)[0]:
            return _LONGEST_WAIT_S
        if (failure := child.failure()) or is_late:
            ending = ("launch_failed", failure) if failure else ("lost", "the node's lease ran out")
            if self._facts["ending"] == "exited":
                self._facts["ending"], self._facts["error"] = ending
                self._facts["exit_code"] = None
        self._tidying, self.result = None, self._facts
        return None


def _become_job(order: Start) -> None:
    launch.become(order, launch.prepare(order))


def _take_down(order: Start, facts: dict[str, Any]) -> None:
    from .staging import take_down

    assert order.staging
    has_ended = facts["ending"] == "exited"
    take_down(Staging(*order.staging), order.cwd, has_ended=has_ended, has_succeeded=not facts.get("exit_code"))
