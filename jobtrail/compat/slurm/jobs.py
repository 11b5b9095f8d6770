"""The pool's jobs, under Slurm's ids, states and reasons."""

import asyncio
import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from jobtrail.client.link import Link
from jobtrail.events.dialects import SLURM_USUAL_PARTITION, slurm_task_id
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import SECOND_US, JobId, Span, merged, now_us
from jobtrail.events.queries import JobRun, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobSpec
from jobtrail.jobfiles.slurm.values import as_listed

MIN_JOB_AGE_S = 300  # for how long listings of the queue find a job that has ended, unless it is named

STATE_CODES = {
    "COMPLETING": "CG", "PENDING": "PD", "RUNNING": "R", "COMPLETED": "CD", "CANCELLED": "CA", "FAILED": "F",
    "TIMEOUT": "TO", "NODE_FAIL": "NF", "OUT_OF_MEMORY": "OOM",
}  # fmt: skip
_STATES = {
    "pending": "PENDING", "held": "PENDING", "running": "RUNNING", "stopping": "COMPLETING", "completed": "COMPLETED",
    "removed": "CANCELLED",
}  # fmt: skip
_FAILED_STATES = {
    "time_limit": "TIMEOUT", "out_of_memory": "OUT_OF_MEMORY", "node_lost": "NODE_FAIL", "evicted": "NODE_FAIL",
    "client_lost": "CANCELLED",
}  # fmt: skip
_FAILURES = {"TIMEOUT": "TimeLimit", "NODE_FAIL": "NodeDown", "CANCELLED": "None"}
_SYSTEM_HOLDS = {
    "dependency_failed": "DependencyNeverSatisfied",
    "launch_failed": "JobLaunchFailure",
    "too_many_losses": "JobHoldMaxRequeue",
    "out_of_memory": "OutOfMemory",
    "out_of_disk": "OutOfDisk",
}
_BLOCKERS = {
    None: "None",
    "unknown": "None",
    "begin_time": "BeginTime",
    "retry_delay": "BeginTime",
    "dependency": "Dependency",
    "dependency_failed": "DependencyNeverSatisfied",
    "throttle": "JobArrayTaskLimit",
    "reservation_not_begun": "Reservation",
    "reservation_denied": "Reservation",
    "reservation_ended": "Reservation",
    "reservation_full": "Reservation",
    "reserved": "ReqNodeNotAvail",
    "nodes_end_soon": "ReqNodeNotAvail",
    "required_nodes_unavailable": "ReqNodeNotAvail",
    "no_node_up": "ReqNodeNotAvail",
    "no_suitable_node": "BadConstraints",
    "too_wide": "PartitionNodeLimit",
    "group_quota": "AssocGrpCpuLimit",
    "max_running": "AssocMaxJobsLimit",
    "max_cpus": "MaxCpuPerUserLimit",
    "max_gpus": "MaxGRESPerUser",
    "max_memory": "MaxMemoryPerUser",
    "qos_limit": "QOSResourceLimit",
    "group_budget": "AssocGrpBillingMinutes",
    "pool_limit": "Licenses",
    "priority": "Priority",
}
_ID = re.compile(r"([0-9]{1,15})(?:_(?:\*|([0-9]{1,10})|\[([0-9,-]+)(?:%[0-9]+)?\]))?")


class Job(Struct, frozen=True):
    """A job, or several of one array that look alike."""

    run: JobRun
    spec: JobSpec
    spans: list[Span]

    @property
    def is_array(self) -> bool:
        return self.spec.templated or self.spec.dialect == "htcondor" or self.spans[-1].last > 0

    @property
    def first(self) -> JobId:
        return JobId(self.run.jobs.submission, self.spans[0].first)

    @property
    def indices(self) -> str:
        ranges = ",".join(str(span).partition(".")[2] for span in self.spans)
        if ranges.isdigit():
            return ranges
        return _within_bitstr_len(f"{ranges}%{self.run.throttle}" if self.run.throttle else ranges)

    @property
    def id(self) -> str:
        number, indices = self.run.jobs.submission, self.indices
        return str(number) if not self.is_array else f"{number}_{indices if indices.isdigit() else f'[{indices}]'}"

    @property
    def number(self) -> int:
        """What the job has as SLURM_JOB_ID. Several tasks go by their array's."""
        number, index = self.first.submission, self.first.index
        is_task = self.indices.isdigit() and (self.spec.templated or self.spec.task_id_offset is not None or index)
        return slurm_task_id(self.spec, number, index) if is_task else number

    @property
    def name(self) -> str:
        return self.run.titles(self.spec)

    @property
    def is_batch(self) -> bool:
        return self.spec.session is None

    @property
    def has_live_attempt(self) -> bool:
        return self.run.state in ("running", "stopping")

    @property
    def is_measured(self) -> bool:
        """Whether its CPU time and peak memory are measurements, and of its latest attempt."""
        return self.run.use is not None if self.has_live_attempt else bool(self.run.cpu_us or self.run.peak_memory_kib)

    @property
    def partition(self) -> str:
        return self.spec.partition or SLURM_USUAL_PARTITION

    @property
    def state(self) -> str:
        return _STATES.get(self.run.state) or failed_state(self.run.ending or "")

    @property
    def reason(self) -> str:
        """One word, and for a failure one that every workflow tool knows."""
        holds = {hold.kind: hold for hold in self.run.holds}
        if "admin" in holds:
            return "JobHeldAdmin"
        if "system" in holds:
            return _SYSTEM_HOLDS.get(holds["system"].why, "JobHeldSystem")
        if holds:
            return "JobHeldUser"
        if self.run.state == "failed":
            return _FAILURES.get(self.state, "NonZeroExitCode")
        if self.run.state != "pending":
            return "None"
        return _BLOCKERS.get(self.run.blocker, "Resources")

    @property
    def priority(self) -> int:
        return 0 if self.run.holds else self.run.priority

    @property
    def elapsed_s(self) -> int:
        started_us = self.run.started_us
        return max(0, (self.run.ended_us or now_us()) - started_us) // SECOND_US if started_us else 0

    @property
    def start_us(self) -> int | None:
        """Or when it is expected."""
        deferred_us = self.spec.begin_us if self.reason == "BeginTime" else None
        return self.run.started_us or self.run.ended_us or self.run.expected_us or deferred_us

    @property
    def end_us(self) -> int | None:
        start_us, limit_s = self.start_us, self.spec.time_limit_s
        return self.run.ended_us or (start_us + limit_s * SECOND_US if start_us and limit_s else None)

    @property
    def exit_code(self) -> str:
        return f"0:{self.run.signal}" if self.run.signal else f"{self.run.exit_code or 0}:0"

    @property
    def filled(self) -> JobSpec:
        return self.spec.filled(self.first, self.run.parameters(self.first.index), self.run.node)

    def path(self, stream: str) -> str:
        spec = self.filled
        name = {"in": spec.input or "/dev/null", "out": spec.output, "err": spec.error or spec.output}[stream]
        return posixpath.join(spec.cwd, name)

    def attribute(self, name: str) -> str:
        from jobtrail import classad  # late, as start-up time counts

        value = classad.evaluate(self.spec.attributes.get(name, '""'))
        return value if isinstance(value, str) else self.spec.attributes[name]

    def each(self) -> Iterator["Job"]:
        for span in self.spans:
            for index in range(span.first, span.last + 1):
                yield Job(self.run, self.spec, [Span(span.submission, index, index)])

    def lines(self, *, unfolded: bool) -> Iterable["Job"]:
        """Slurm lists the waiting tasks of an array on one line."""
        return self.each() if unfolded or self.state != "PENDING" else [self]


def failed_state(ending: str) -> str:
    return _FAILED_STATES.get(ending, "FAILED")


def _within_bitstr_len(indices: str) -> str:
    """Slurm also cuts them if the variable is not set, but then a client loses sight of tasks."""
    most = os.environ.get("SLURM_BITSTR_LEN", "")[:9]
    return f"{indices[: max(0, int(most) - 4)]}..." if most.isdecimal() and 0 < int(most) <= len(indices) else indices


def our_ids(typed: str) -> list[str]:
    """From `12`, `12_3`, `12_[1-3,7]` or a task's number."""
    if not (match := _ID.fullmatch(as_listed(typed))):
        raise Invalid(f"Invalid job id {typed[:80]}")
    ranges = match[2] or match[3]
    return [f"{match[1]}.{indices}" for indices in ranges.split(",")] if ranges else [match[1]]


async def find(link: Link, selector: Selector, *, live_only: bool = False, with_steps: bool = False) -> list[Job]:
    runs = await link.runs(JobsQuery(selector, live_only, with_steps=with_steps))
    return [Job(run, spec, [run.jobs]) for run, spec in runs]


async def find_known(
    link: Link, selector: Selector, *, live_only: bool = False, with_steps: bool = False
) -> list[Job] | None:
    """Ids that name no job are left out. None if there are no others."""
    try:
        return await find(link, selector, live_only=live_only, with_steps=with_steps)
    except Refused as refusal:
        if not is_unknown_job(refusal):
            raise
    if len(ids := selector.ids) == 1:
        return None
    halves = (replace(selector, ids=half) for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :]))
    left, right = await asyncio.gather(
        *(find_known(link, half, live_only=live_only, with_steps=with_steps) for half in halves)
    )
    return right if left is None else left + (right or [])


def is_unknown_job(refusal: Refused) -> bool:
    return "unknown_job" in refusal.causes


def folded(found: Iterable[Job]) -> list[Job]:
    """With the waiting tasks of an array joined, however scattered their indices are."""
    groups: dict[object, list[Job]] = {}
    for job in found:
        is_waiting = job.state == "PENDING"
        key = (job.first.submission, job.reason, job.priority, job.run.spec) if is_waiting else job.first
        groups.setdefault(key, []).append(job)
    return [replace(alike[0], spans=merged(job.run.jobs for job in alike)) for alike in groups.values()]
