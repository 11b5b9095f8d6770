"""The pool's jobs as HTCondor's commands see them. Alike jobs stay one run until they are printed."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from jobtrail.ads import JOB_ATTRIBUTES, JobAd
from jobtrail.classad.expression import Expression, Value
from jobtrail.compat.htcondor import wording
from jobtrail.compat.htcondor.plain_ads import PlainAd, value_of
from jobtrail.events import dags
from jobtrail.events.dialects import is_parallel_universe
from jobtrail.events.ids import SECOND_US, JobId, Span, now_us
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import FINAL_STATES, JobSpec, Rules
from jobtrail.ranges import RangeMap

IDLE, RUNNING, REMOVED, COMPLETED, HELD = range(1, 6)
LETTERS = " IRXCH"
ID = re.compile(r"[0-9]{1,15}(\.[0-9]{1,10})?")
DAG_BATCH_NAME = "DAGBatchName"
"""The attribute for `condor_submit_dag -batch-name`, as the name of a DAG's job is that of its node."""

_SUBMITTED_ON_HOLD = 15
_SPELLINGS = """
    MyType Owner User ClusterId ProcId JobUniverse JobStatus JobState JobPrio JobBatchName Cmd Args Iwd Out Err In
    RequestCpus RequestMemory RequestDisk RequestGPUs TimeLimit Partition AcctGroup AcctGroupUser AccountingGroup
    Requirements Rank QDate JobCurrentStartDate CompletionDate NumJobStarts RemoteHost LastRemoteHost ExitCode
    ExitSignal ExitBySignal HoldReason HoldReasonCode LastHoldReason ReleaseReason RemoveReason EnteredCurrentStatus
    JobMaxRetries NumRetries RemoteUserCpu RemoteWallClockTime ResidentSetSize MemoryUsage
"""
_NAMES = {name: name for name in JOB_ATTRIBUTES} | {name.lower(): name for name in _SPELLINGS.split()}
_OF_HOSTS = {name.lower(): name for name in ("MinHosts", "MaxHosts", "CurrentHosts", "RemoteHosts")}
_OF_A_DAG = {name.lower(): name for name in ("DAGManJobId", "DAGNodeName")}

Past = dict[tuple[str, int], RangeMap[str]]
"""For an attribute and a submission, the last reason of each job."""


class Run(NamedTuple):
    """Consecutive jobs that are alike, with all that their ads are made from."""

    jobs: JobRun
    spec: JobSpec
    past: Past
    filed: PlainAd | None = None
    """All its attributes, if the job is from a file."""

    @property
    def span(self) -> Span:
        return self.jobs.jobs

    @property
    def status(self) -> int:
        """To HTCondor, a job is held or removed at once, while its processes are still being stopped."""
        job = self.jobs
        if job.stop == "removal":
            return REMOVED
        if job.stop == "hold":
            return HELD if job.holds else IDLE
        return {"pending": IDLE, "held": HELD, "removed": REMOVED, "completed": COMPLETED, "failed": COMPLETED}.get(
            job.state, RUNNING
        )

    @property
    def run_s(self) -> int:
        """Of all its attempts."""
        job = self.jobs
        last_us = (job.ended_us or now_us()) - job.started_us if job.started_us else 0
        return max(0, job.age_us - job.waited_us + last_us) // SECOND_US

    @property
    def last_run_s(self) -> int:
        """Of the live attempt, or else the last."""
        job = self.jobs
        return max(0, (job.ended_us or now_us()) - job.started_us if job.started_us else job.run_us) // SECOND_US

    def ad(self, index: int | None = None) -> "CondorAd":
        return CondorAd(self, self.span.first if index is None else index)

    def ads(self) -> Iterator["CondorAd"]:
        return map(self.ad, range(self.span.first, self.span.last + 1))

    def part(self, first: int, last: int) -> "Run":
        return self._replace(jobs=self.jobs.part(Span(self.span.submission, first, last)))


class CondorAd(JobAd):
    """A job's ad, with the attributes and values that only HTCondor's listings have."""

    __slots__ = ("run",)

    def __init__(self, run: Run, index: int) -> None:
        job, self.run, parameters = run.jobs, run, run.jobs.parameters
        super().__init__(JobId(run.span.submission, index), job.owner, job.submitted_us, run.spec, job, parameters)

    @property
    def log(self) -> str | None:
        path = value_of(super().get("userlog"), self)
        if not isinstance(path, str):
            return None
        return log_path(path, self.number, self.index, self.run.jobs.parameters(self.index) if self.spec.step else None)

    def names(self) -> Iterable[str]:
        if self.run.filed:
            return self.run.filed.names()
        requests = {f"request{name}": f"Request{name}" for name in self.spec.resources if name.isalnum()}
        of_hosts = _OF_HOSTS if self.spec.spread else {}
        of_a_dag = _OF_A_DAG if self.spec.step else {}
        own = {name.lower(): name for name in self.spec.attributes}
        return (requests | _NAMES | _NAMES_OF_STAND_INS | of_hosts | of_a_dag | own).values()

    def get(self, name: str) -> Value | Expression | None:
        run, job = self.run, self.run.jobs
        if run.filed:
            return run.filed.get(name)
        match name:
            case "jobstatus":
                return run.status
            case "userlog":
                return self.log
            case "dagmanjobid" if self.spec.step:
                return self.number
            case "dagnodename" if self.spec.step:
                return job.parameters(self.index)[dags.STEP_NAME]
            case "jobbatchname" if DAG_BATCH_NAME in self.spec.attributes:
                return super().get(DAG_BATCH_NAME.lower())
            case "in":
                return self.filled.input or "/dev/null"
            case "remotewallclocktime":
                return float(run.run_s)
            case "remotehost" if job.state in FINAL_STATES:
                return None
            case "remotehosts" if self.spec.spread:
                return ",".join(self._hosts) or None
            case "currenthosts" if self.spec.spread:
                return len(self._hosts)
            case "lastremotehost" if job.state in FINAL_STATES:
                return job.node
            case "holdreason" | "holdreasoncode" if self._was_submitted_on_hold:
                return "submitted on hold at user's request" if name == "holdreason" else _SUBMITTED_ON_HOLD
            case "holdreason" if job.holds:
                return wording.reason(job.holds[-1].actor, job.holds[-1].reason, "held")
        if reasons := run.past.get((name, self.number)):
            return reasons.get(self.index)
        if (value := super().get(name)) is None and name in _NAMES_OF_STAND_INS:
            return _STAND_INS[_NAMES_OF_STAND_INS[name]](self)
        return value

    @property
    def _hosts(self) -> list[str]:
        """In the parallel universe, a node counts once for each of its tasks."""
        job = self.run.jobs
        if job.state in FINAL_STATES or not job.node:
            return []
        if not is_parallel_universe(self.spec):
            return job.nodes
        return [share.node for share in job.shares for _ in range(share.tasks or 1)] or [job.node] * self.spec.tasks

    @property
    def _was_submitted_on_hold(self) -> bool:
        job = self.run.jobs
        return len(job.holds) == 1 and not job.holds[0].reason and job.entered_us == job.submitted_us


def _rule(name: str) -> Callable[[CondorAd], Expression | None]:
    return lambda ad: ad.parse(source) if (source := getattr(ad.spec.rules, name, None)) else None


RULES = {name.title().replace("_", ""): name for name in Rules.__struct_fields__}
_STAND_INS: dict[str, Callable[[CondorAd], Value | Expression | None]] = {
    **{attribute: _rule(name) for attribute, name in RULES.items()},
    **dict.fromkeys(("JobRunCount", "NumShadowStarts"), lambda ad: ad.job.attempts),
    "TargetType": lambda ad: "Machine",
    "GlobalJobId": lambda ad: f"jobtrail#{ad.number}.{ad.index}#{ad.submitted_us // SECOND_US}",
    "ServerTime": lambda ad: now_us() // SECOND_US,
    "RunInstanceID": lambda ad: ad.job.attempts - 1 if ad.job.attempts else None,
    "JobCurrentStartExecutingDate": lambda ad: ad.get("jobcurrentstartdate"),
    "LastRemoteWallClockTime": lambda ad: float(ad.run.last_run_s) if ad.job.attempts else None,
    "NumJobCompletions": lambda ad: ad.job.failures + (ad.run.status == COMPLETED),
    "ExitStatus": lambda ad: ad.job.exit_code or 0,
    "HoldReasonSubCode": lambda ad: 0 if ad.run.status == HELD else None,
    "ImageSize": lambda ad: ad.peak_memory_kib,
    "RemoteSysCpu": lambda ad: 0.0,  # it is counted in RemoteUserCpu
    "CumulativeSuspensionTime": lambda ad: 0,
    "DeferralTime": lambda ad: ad.spec.begin_us and ad.spec.begin_us // SECOND_US,
    "NotifyUser": lambda ad: ",".join(ad.spec.notify_to) or None,
}
"""What only the listings know. A job's own attribute of the same name goes first."""
_NAMES_OF_STAND_INS = {name.lower(): name for name in _STAND_INS}


def log_path(template: str, submission: int, index: int, of_step: Mapping[str, str] | None = None) -> str:
    """`of_step` is the parameters of a DAG's job. All the tries of a step have one log."""
    if of_step:
        parameters = {**of_step, **dict.fromkeys(dags.LATE_PLACEHOLDERS, "0")}
        return JobSpec((), "", output=template).filled(JobId(submission, index), parameters).output
    return template.replace("{submission}", str(submission)).replace("{index}", str(index))
