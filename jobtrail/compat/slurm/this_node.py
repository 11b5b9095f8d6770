"""`scontrol`'s verbs about the node on which it runs: `listjobs`, `liststeps`, `listpids` and `pidinfo`."""

import os
import socket
import time
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.compat.output import complain
from jobtrail.compat.slurm import attempts, jobs
from jobtrail.compat.slurm.attempts import BATCH
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.selector import Selector
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say

_NO_JOBS = "No slurmstepd's found on this node"
_YEAR_US = 365 * 86_400 * SECOND_US  # from its start, Slurm's end for a job with no time limit


class _Process(NamedTuple):
    """A process of a job, as its variables describe it."""

    pid: int
    parent: int
    variables: dict[str, str]

    @property
    def job(self) -> str:
        return self.variables["JOBTRAIL_JOB_ID"]

    @property
    def step(self) -> str:
        return self.variables.get("SLURM_STEPID", BATCH) if "JOBTRAIL_STEP" in self.variables else BATCH

    def line(self, *, is_first_of_job: bool) -> str:
        """Only a task has ranks, and its children have none."""
        ranks = ["0", "0"] if is_first_of_job else ["-", "-"]
        if self.variables.get("JOBTRAIL_STEP") == str(self.parent):
            ranks = [self.variables.get(name, "0") for name in ("SLURM_LOCALID", "SLURM_PROCID")]
        number = self.variables.get("SLURM_JOB_ID") or self.job.removesuffix(".0").replace(".", "_")
        return f"{self.pid:<8} {number:8} {self.step:8} {ranks[0]:7} {ranks[1]:9}"


def list_jobs(words: list[str]) -> int:
    if not (found := with_pool(lambda link: _running(name(words), link))):
        complain(_NO_JOBS)
        return 1
    say("JOBID", *(str(job.number) for run in found for job in run.each()))
    return 0


def list_steps(words: list[str]) -> int:
    node = name(words)
    found = with_pool(lambda link: _running(node, link, with_steps=True))
    if steps := [step for step in attempts.live_steps(found) if node in step.nodes]:
        say("JOBID    STEPID  ", *(f"{step.job.number:<8} {step.step:8}" for step in steps))
    else:
        complain(_NO_JOBS)
    return 0


def list_pids(words: list[str]) -> int:
    """The words are a job, perhaps with a step, and a node of this machine."""
    job, _, step = words[0].partition(".") if words else ("*", "", "")
    ids = None if job == "*" else jobs.our_ids(job)
    everything = {process.pid: process for process in _processes()}
    chosen = [
        process
        for process in everything.values()
        if (ids is None or process.job in ids or process.job.partition(".")[0] in ids)
        and step in ("", process.step)
        and words[1:2] in ([], [process.variables.get("JOBTRAIL_NODE")])
    ]
    if not chosen:
        complain(
            f"There are no steps for job {words[0][:80]} on this node." if ids else "No job steps exist on this node."
        )
        return 1
    lines = (each.line(is_first_of_job=each.parent not in everything) for each in sorted(chosen, key=_by_step))
    say("PID      JOBID    STEPID   LOCALID GLOBALID", *lines)
    return 0


def pid_info(words: list[str]) -> int:
    if not words:
        raise Invalid("missing argument for keyword:pidinfo")
    ids = tuple(process.job for process in _processes() if str(process.pid) == words[0])
    found = with_pool(lambda link: jobs.find_known(link, Selector(ids), live_only=True)) if ids else None
    if not found:
        complain("Failed to locate job for requested pid")
        return 1
    end_us = found[0].end_us or (found[0].start_us or 0) + _YEAR_US
    say(f"Slurm JobId={found[0].number} ends at {time.ctime(end_us // SECOND_US)}")
    say(f"Job remaining time is {max(0, end_us - now_us()) // SECOND_US} seconds")
    return 0


def name(words: list[str]) -> str:
    """The first word, or else this node's name."""
    return words[0] if words else os.environ.get("JOBTRAIL_NODE") or socket.gethostname()


async def _running(node: str, link: Link, *, with_steps: bool = False) -> list[jobs.Job]:
    selector = Selector(states=("running", "stopping"), nodes=(node,))
    return await jobs.find(link, selector, live_only=True, with_steps=with_steps)


def _by_step(process: _Process) -> tuple[str, str, int]:
    return process.job, process.step, process.pid


def _processes() -> Iterator[_Process]:
    """Those whose variables the caller may read. One that has dropped them, as a shim does, goes by its parent's."""
    import psutil  # late, as start-up time counts

    known = {process.pid: process.info for process in psutil.process_iter(["ppid", "environ"])}

    @cache
    def variables(pid: int) -> dict[str, str]:
        if pid not in known:
            return {}
        own: dict[str, str] = known[pid]["environ"] or {}
        return own if "JOBTRAIL_JOB_ID" in own else variables(known[pid]["ppid"])

    return (_Process(pid, info["ppid"], variables(pid)) for pid, info in known.items() if variables(pid))
