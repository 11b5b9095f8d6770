"""One attempt on a Windows node, from its start order until the last of its processes is gone.

    launch ──▶ run ──▶ (Ctrl-C, then a kill after the grace) ──▶ stage_out ──▶ epilog ──▶ result

As on Linux, the first of these decides its ending: its main process exits, a stop arrives, the lease runs out, or it
outgrows its memory. What may block runs in a thread, while this one goes on hearing orders and minding the lease.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

assert sys.platform == "win32"

from jobtrail.services.worker.shepherd.messages import NOTABLE_PHASE_S, Deliver, Lease, Staging, Start, Status, Stop
from jobtrail.services.worker.shepherd.staging import StagingError, stage_out
from jobtrail.services.worker.windows import kernel
from jobtrail.services.worker.windows.folders import remove_tree
from jobtrail.services.worker.windows.kernel import JobObject, boot_time_s
from jobtrail.services.worker.windows.launch import LaunchError, launch
from jobtrail.services.worker.windows.worker_pipe import WorkerPipe

_LOOK_S = 0.25
_LOOK_WHILE_ENDING_S = 0.02
_MEASURING_PERIOD_S = 1.0
_LEAST_GRACE_TO_FINISH_S = 5.0  # so that a stop which just misses the job's end does not cost it its outputs
_INT, _KILL, _TERM = 2, 9, 15
_LOST: dict[str, Any] = {"ending": "lost", "error": "the node's lease ran out"}

_T = TypeVar("_T")


class _Abandoned(Exception):
    """Work that blocks was given up, and its thread may yet go on."""


class Execution:
    def __init__(self, order: Start, worker: WorkerPipe) -> None:
        self._order = order
        self._worker = worker
        self._status = Status(order.attempt, None, None)
        self._facts: dict[str, Any] = {}
        self._phase = "prolog", boot_time_s()
        """The present phase, and when it began. They are one value, as other threads set them too."""
        self._stop: Stop | None = None
        self._stopped_s = self._began_s = self._measured_s = 0.0
        self._job = JobObject(order.memory_mib)

    def run(self) -> bool:
        """Returns once the worker has been sent the result. False if work is left, which only our own end stops."""
        try:
            with closing(self._job):
                if process := self._launch():
                    self._end_all(process, self._watch(process))
            self._finish()
        except _Abandoned:
            self._status = self._status._replace(reusable=False)
        self._tell(result=self._facts)
        return self._status.reusable

    def _launch(self) -> "subprocess.Popen[bytes] | None":
        try:
            process = self._await(partial(launch, self._order, self._job, self._enter), self._launch_failure)
        except (LaunchError, StagingError, OSError) as error:
            self._facts.update(ending="launch_failed", failed_in=self._phase[0], error=str(error))
            return None
        self._began_s = self._measured_s = boot_time_s()
        self._enter("run")
        kernel.resume(process.pid)
        self._tell(pid=process.pid)
        return process

    def _watch(self, process: "subprocess.Popen[bytes]") -> float:
        """Returns when the ending is decided, with the grace for the processes that are left."""
        exited = self._in_thread(process.wait)
        limit_kib = (self._order.memory_mib or float("inf")) * 1024
        while not exited.done():
            if self._job.memory().used_kib > limit_kib:
                self._facts.update(ending="over_memory")
                return 0
            if (facts := self._interruption()) and process.poll() is None:
                self._facts.update(facts)
                break
            self._hear(_LOOK_S)
        self._facts.setdefault("ending", "exited")
        return self._worker.lease.kill_grace_s

    def _end_all(self, process: "subprocess.Popen[bytes]", grace_s: float) -> None:
        ended_s = now_s = boot_time_s()
        is_warned = grace_s and not self._job.is_empty and kernel.interrupt_console()
        kill_s = now_s + grace_s if is_warned else now_s
        while not self._job.is_empty:
            if (now_s := boot_time_s()) >= kill_s:
                self._job.kill()
            if process.poll() is None:
                ended_s = now_s
            self._hear(_LOOK_WHILE_ENDING_S)
        memory, exit_code = self._job.memory(), process.wait()
        if self._facts["ending"] == "exited" and exit_code and memory.was_refused:
            self._facts.update(ending="over_memory")
        run_us = round((ended_s - self._began_s) * 1e6)
        self._facts.update(exit_code=exit_code, run_us=run_us, cpu_us=self._job.cpu_us, peak_memory_kib=memory.peak_kib)

    def _finish(self) -> None:
        """Brings the outputs back, if the job has exited and has any, and removes its private folder."""
        order, staging = self._order, self._order.staging and Staging(*self._order.staging)
        if staging and staging.inputs is not None and self._facts["ending"] == "exited":
            self._enter("stage_out")
            try:
                self._await(partial(stage_out, staging, order.cwd, self._facts["exit_code"]), self._finish_failure)
            except (StagingError, OSError) as error:
                self._facts.update(failed_in="stage_out", error=str(error))
        self._enter("epilog")
        os.chdir(os.environ["SYSTEMROOT"])  # a process's current folder cannot be removed
        if folder := staging.folder if staging else order.scratch:
            try:
                self._await(partial(remove_tree, Path(folder)), self._finish_failure)
            except OSError as error:
                raise _Abandoned from error  # the worker tries again

    def _interruption(self) -> dict[str, Any] | None:
        """The facts for the result, if the job must not go on."""
        if self._stop:
            return {"ending": self._stop.ending}
        return _LOST if boot_time_s() >= self._worker.lease.until_s else None

    def _launch_failure(self) -> dict[str, Any] | None:
        if self._is_overdue():
            return {"ending": "launch_failed", "failed_in": self._phase[0], "timed_out": True}
        return self._interruption()

    def _finish_failure(self) -> dict[str, Any] | None:
        """The facts to add to the result, if the stage-out or the epilog must be given up."""
        phase, lease, now_s = self._phase[0], self._worker.lease, boot_time_s()
        grace_s = max(lease.kill_grace_s, _LEAST_GRACE_TO_FINISH_S)
        fault: dict[str, Any]
        if phase == "stage_out" and now_s >= lease.until_s + lease.kill_grace_s:  # the job may already run elsewhere
            return _LOST | {"exit_code": None}
        if self._is_overdue():
            fault = {"timed_out": True}
        elif self._stop and not self._stop.spares_outputs and now_s >= max(self._stopped_s, self._phase[1]) + grace_s:
            fault = {"error": "it was stopped first"}
        else:
            return None
        is_first_fault = self._facts["ending"] == "exited" and "failed_in" not in self._facts
        return fault | {"failed_in": phase} if is_first_fault else {}

    def _await(self, work: Callable[[], _T], failure: Callable[[], dict[str, Any] | None]) -> _T:
        """Does work that may block. Raises _Abandoned as soon as `failure` gives facts, even if it is done by then."""
        outcome = self._in_thread(work)
        while True:
            is_done = outcome.done()
            if (facts := failure()) is not None:
                self._facts.update(facts)
                raise _Abandoned
            if is_done:
                return outcome.result()
            self._hear(_LOOK_S)

    def _in_thread(self, work: Callable[[], _T]) -> "Future[_T]":
        """An executor would not do, as Python waits for its threads at the end."""
        outcome: Future[_T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)
            self._worker.wake()

        Thread(target=run, daemon=True).start()
        return outcome

    def _hear(self, wait_s: float) -> None:
        match self._worker.next_order(wait_s):
            case Stop() as stop:
                self._stop, self._stopped_s = stop, boot_time_s()
            case Deliver(ordinal, number) if self._phase[0] == "run" and ordinal == self._status.signals + 1:
                if number == _KILL:
                    self._job.kill()
                elif number in (_INT, _TERM):
                    kernel.interrupt_console()
                self._tell(signals=ordinal)
            case Lease() if self._phase[0] == "run" and boot_time_s() >= self._measured_s + _MEASURING_PERIOD_S:
                self._tell(use=self._measure())  # only in answer, or they would fill the pipe of a frozen worker

    def _measure(self) -> dict[str, int]:
        memory, self._measured_s = self._job.memory(), boot_time_s()
        return {
            "cpu_us": self._job.cpu_us,
            "memory_kib": memory.used_kib,
            "peak_memory_kib": memory.peak_kib,
            "run_us": round((self._measured_s - self._began_s) * 1e6),
        }

    def _enter(self, phase: str) -> None:
        self._phase = phase, boot_time_s()

    def _is_overdue(self) -> bool:
        """Whether the phase has passed its deadline. It also reports a phase that has lasted a while."""
        phase, began_s = self._phase
        lasted_s = boot_time_s() - began_s
        if lasted_s >= NOTABLE_PHASE_S and phase != self._status.phase:
            self._tell(phase=phase)
        return lasted_s >= (self._order.timeouts_s or {}).get(phase, float("inf"))

    def _tell(self, **news: Any) -> None:
        self._status = self._status._replace(**news)
        self._worker.tell(self._status)
