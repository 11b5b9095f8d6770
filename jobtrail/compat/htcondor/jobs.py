"""The pool's jobs as HTCondor's commands see them. Alike jobs stay one run until they are printed."""

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from msgspec.structs import replace

from jobtrail.ads import JOB_ATTRIBUTES, JobAd
from jobtrail.classad.expression import Expression, Value, is_true
from jobtrail.client.link import Link
from jobtrail.compat.htcondor import wording
from jobtrail.compat.htcondor.plain_ads import Constraint, PlainAd, value_of
from jobtrail.compat.htcondor.printing import Printer
from jobtrail.compat.htcondor.store import JobSet, Store
from jobtrail.events import dags, limits
from jobtrail.events.dialects import is_parallel_universe
from jobtrail.events.errors import Refused
from jobtrail.events.ids import SECOND_US, JobId, Span, now_us
from jobtrail.events.queries import HistoryQuery, JobRun, JobsQuery
from jobtrail.events.selector import Selector, span_of
from jobtrail.events.spec import FINAL_STATES, JobSpec, Rules
from jobtrail.ranges import RangeMap

IDLE, RUNNING, REMOVED, COMPLETED, HELD = range(1, 6)
LETTERS = " IRXCH"
ID = re.compile(r"[0-9]{1,15}(\.[0-9]{1,10})?")
DAG_BATCH_NAME = "DAGBatchName"
"""The attribute for `condor_submit_dag -batch-name`, as the name of a DAG's job is that of its node."""

_SUBMITTED_ON_HOLD = 15
_FROM_HISTORY = {"held": "lastholdreason", "released": "releasereason", "removed": "removereason"}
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


class Restriction:
    """Jobs that have one of the ids or owners, if there are any, and meet every constraint."""

    def __init__(self, words: Sequence[str], constraints: Sequence[str], printer: Printer | None = None) -> None:
        ids = [word for word in words if ID.fullmatch(word)]
        owners = [word for word in words if not ID.fullmatch(word)]
        self._spans, self._users = list(map(span_of, ids)), owners
        self._sifts_names = bool(ids and owners)  # a selector would take the jobs that are among both
        self.ids, self.owners = ([], []) if self._sifts_names else (ids, owners)
        self._constraint = Constraint(constraints)
        read = [*self._constraint.expressions, *(printer.expressions if printer else ())]
        self._needs_past = bool(printer and printer.form) or any(
            each.opaque or each.references & set(_FROM_HISTORY.values()) for each in read
        )

    def loosened(self, *, keeps_names: bool) -> "Restriction":
        """Without its constraints, for a caller that applies `admits` itself."""
        looser = copy.copy(self) if keeps_names else Restriction((), ())
        looser._constraint, looser._needs_past = Constraint(()), self._needs_past
        return looser

    def admits(self, ad: CondorAd) -> bool:
        return self._is_named(ad) and self._constraint.admits(ad)

    def sifted(self, runs: list[Run]) -> list[Run]:
        """Of jobs that are not from the pool."""
        return [part for run in runs for part in _admitted(run, self.admits)]

    def _is_named(self, ad: CondorAd) -> bool:
        if not (self._spans or self._users) or ad.owner in self._users:
            return True
        return any(span.submission == ad.number and span.first <= ad.index <= span.last for span in self._spans)

    async def queued(self, link: Link) -> list[Run]:
        """The jobs that have not ended, and those that have and that `leave_in_queue` keeps."""
        runs = await self._fetch(link, JobsQuery(live_only=True), self.ids)
        store = Store(link.profile)
        if kept := store.kept().among(map(span_of, self.ids) if self.ids else None):
            # A job that has ended between the two queries is in both answers, and the later one counts.
            ended = await self._fetch(link, JobsQuery(Selector(states=tuple(FINAL_STATES))), list(map(str, kept)))
            left = list(filter(_is_left_in_queue, ended))
            runs = [*_without(runs, ended), *left]
            if len(left) < len(ended):
                with store.changing_kept() as jobs:
                    jobs.discard(run.span for run in _without(ended, left))
        return await self._sifted(link, sorted(runs, key=lambda run: run.span))

    async def ended(self, link: Link) -> list[Run]:
        query = JobsQuery(Selector(states=tuple(FINAL_STATES)))
        return await self._sifted(link, await self._fetch(link, query, self.ids))

    async def _fetch(self, link: Link, query: JobsQuery, ids: Sequence[str]) -> list[Run]:
        """The pool refuses an id or a user that it does not know, where HTCondor lists nothing for it."""
        if len(ids) < limits.IDS_PER_SELECTOR // 2:
            users = tuple(self.owners) if len(self.owners) == 1 else ()
            query = replace(query, selector=replace(query.selector, ids=tuple(ids), users=users))
            try:
                runs = [Run(run, spec, {}) for run, spec in await link.runs(query)]
                return [run for run in runs if not self.owners or run.jobs.owner in self.owners]
            except Refused as refusal:
                if refusal.code != "not_found":
                    raise
        if len(ids) < 2:
            return []
        first, second = [await self._fetch(link, query, half) for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :])]
        return [*_without(first, second), *second]

    async def _sifted(self, link: Link, runs: list[Run]) -> list[Run]:
        if self._needs_past:
            past = await _past(link, {run.span.submission for run in runs})
            runs = [run._replace(past=past) for run in runs]
        admits = self.admits if self._sifts_names else self._constraint.admits
        return [part for run in runs for part in _admitted(run, admits)]


def _admitted(run: Run, admits: Callable[[CondorAd], bool]) -> Iterator[Run]:
    first = run.ad()
    verdict = admits(first)
    if not first.read_index:
        yield from [run] * verdict
        return
    for is_admitted, stretch in groupby(range(run.span.first, run.span.last + 1), lambda index: admits(run.ad(index))):
        if is_admitted:
            admitted = list(stretch)
            yield run.part(admitted[0], admitted[-1])


def at_most(runs: list[Run], count: int | None) -> list[Run]:
    if count is None:
        return runs
    first_ones = []
    for run in runs:
        if count > 0:
            first_ones.append(run.part(run.span.first, min(run.span.last, run.span.first + count - 1)))
        count -= run.span.size
    return first_ones


def in_chunks(ids: Iterable[int | str | Span]) -> Iterator[Selector]:
    texts = map(str, ids)
    while chunk := tuple(islice(texts, limits.IDS_PER_SELECTOR)):
        yield Selector(chunk)


def as_expression(text: str) -> str:
    cluster, _, proc = text.partition(".")
    return f"ClusterId == {int(cluster)}" + (f" && ProcId == {int(proc)}" if proc else "")


def _is_left_in_queue(run: Run) -> bool:
    ad = run.ad()
    return is_true(value_of(ad.get("leavejobinqueue"), ad))


def _without(runs: list[Run], others: list[Run]) -> Iterator[Run]:
    left = JobSet()
    left.add(run.span for run in runs)
    left.discard(run.span for run in others)
    return (run.part(span.first, span.last) for run in runs for span in left.among([run.span]))


async def _past(link: Link, submissions: set[int]) -> Past:
    past: Past = defaultdict(RangeMap)
    for selector in in_chunks(submissions):
        async for page in link.history(HistoryQuery(selector, tuple(_FROM_HISTORY)), follow=False):
            for entry in page.entries:
                assert entry.jobs
                reason = wording.reason(entry.actor, entry.reason, entry.type)
                past[_FROM_HISTORY[entry.type], entry.jobs.submission].put(entry.jobs.first, entry.jobs.last, reason)
    return past
