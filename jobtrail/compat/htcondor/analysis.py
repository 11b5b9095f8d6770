"""`condor_q -analyze`: HTCondor's count of machines, and then the scheduler's own reasons."""

import time
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from jobtrail.ads import JobAd, asks_for_system, is_windows, node_ad
from jobtrail.classad.expression import Expression, Meter, is_true, parse
from jobtrail.client.link import Link
from jobtrail.compat.htcondor import slots
from jobtrail.compat.htcondor.jobs import IDLE, CondorAd, Run
from jobtrail.compat.htcondor.options import Options
from jobtrail.compat.htcondor.plain_ads import Constraint, PlainAd, source_of, text_in, value_of
from jobtrail.compat.htcondor.printing import say
from jobtrail.compat.htcondor.restrictions import Restriction
from jobtrail.events import sizes
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import JobId
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.paths import is_on_windows
from jobtrail.events.queries import Explanation, NodeRow, WhyQuery
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY
from jobtrail.events.versions import needed_abilities

OPTIONS = (
    "an|alyze", "bet|ter-analyze", "rev|erse-analyze", "mac|hine NAME", "mc|onstraint EXPR", "sl|otads FILE",
    "verb|ose", "userp|rios FILE", "nou|serprios",
)  # fmt: skip

_MODES = ("analyze", "better-analyze", "reverse-analyze")
_QUALIFIERS = ("priority", "summary", "reverse")
_SUMMARY_HEADING = (
    "               Autocluster    Matches     Machine     Running     Serving            ",
    " JobId        Members/Idle Requirements Rejects Job  Users Job  Other User Available Owner",
    "------------- ------------ ------------ ----------- ----------- ---------- --------- -----",
)
_REQUESTS = {CPUS: "Cpus", MEMORY: "Memory", DISK: "Disk", GPUS: "GPUs"}
_STATES = ("", "", "Job is running.", "Job is removed.", "Job is completed.", "Job is held.")


class _Verdict(StrEnum):
    """How a machine stands to a job, in HTCondor's order and words."""

    UNSUITABLE = "are rejected by your job's requirements"
    CLOSED = "reject your job because of their own requirements"
    RUNS_OWN = "match and are already running your jobs"
    RUNS_OTHERS = "match but are serving other users"
    FREE = "are able to run your job"


class _Machine(NamedTuple):
    name: str
    ad: PlainAd
    node: NodeRow | None
    """None if the ad is from a file."""


def is_asked_for(options: Options) -> bool:
    """Raises Invalid for a qualifier that there is not."""
    if unknown := [word for word in _qualifiers(options) if not any(name.startswith(word) for name in _QUALIFIERS)]:
        raise Invalid(f"-analyze has no {unknown[0][:80]!r}; it has {', '.join(_QUALIFIERS)}")
    return any(name in options for name in _MODES)


def _qualifiers(options: Options) -> list[str]:
    return [word for each in options.given if each.name in _MODES for word in each.letters.split(",") if word]


async def unmatchable(link: Link, runs: list[Run], options: Options) -> list[Run]:
    machines = await _machines(link, options)
    return [run for run in runs if not any(_suits(run.ad(), each) and _is_open(run.ad(), each) for each in machines)]


async def analyze(link: Link, runs: list[Run], options: Options) -> None:
    """The first job of each run, as the rest are like it."""
    is_summary, is_reverse = (any(map(name.startswith, _qualifiers(options))) for name in ("summary", "reverse"))
    machines = await _machines(link, options)
    if not runs:
        return
    if is_reverse or "reverse-analyze" in options:
        say((_summary_of_machines if is_summary else _of_machines)(runs, machines))
        return
    busy = {(name, run.jobs.owner) for run in await Restriction((), ()).queued(link) for name in run.jobs.nodes}
    if is_summary:
        say([f"Analyzing matches for {len(machines)} slots", *_SUMMARY_HEADING])
    for run in runs:
        verdicts = {each.name: _verdict(run.ad(), each, (each.name, run.jobs.owner) in busy) for each in machines}
        say([_summary_of_job(run, verdicts)] if is_summary else _of_job(run, machines, verdicts, options))
        if not (is_summary or run.filed):
            why = await link.ask(WhyQuery(f"{run.span.submission}.{run.span.first}"), Explanation)
            say([why.summary, *(f"    {line}" for line in why.details), ""])
            if run.span.size > 1:
                say([f"The jobs {run.span} are alike.", ""])


async def _machines(link: Link, options: Options) -> list[_Machine]:
    if path := options.last("slotads"):
        from jobtrail.compat.htcondor import ad_files  # late, as start-up time counts

        ads = map(PlainAd, ad_files.read(path, options.letters("slotads")))
        machines = [_Machine(text_in(ad, "name"), ad, None) for ad in ads]
    else:
        nodes = (node for node in await link.nodes() if node.state != "lost")
        machines = [_Machine(node.name, slots.machine(node), node) for node in nodes]
    names, constraint = options.values("machine"), Constraint(options.values("mconstraint"))
    hosts = {*names, *(name.rpartition("@")[2] for name in names if not path)}
    named = (each for each in machines if not names or {each.name, text_in(each.ad, "machine")} & hosts)
    return [each for each in named if constraint.admits(each.ad)]


def _of_job(run: Run, machines: list[_Machine], verdicts: dict[str, _Verdict], options: Options) -> Iterator[str]:
    ad, in_detail = run.ad(), "better-analyze" in options
    job = f"{ad.number:03}.{ad.index:03}"
    if in_detail:
        yield from _conditions(ad, [each.ad for each in machines])
    if run.status != IDLE:
        hold = ad.get("holdreason")
        yield from ("", f"{job}:  {_STATES[run.status]}", "", *([f"Hold reason: {hold}", ""] if hold else []))
    if run.status == IDLE or in_detail:
        yield from ("", f"{job}:  Run analysis summary ignoring user priority.  Of {len(machines)} machines,")
        for verdict in _Verdict:
            names = [name for name, given in verdicts.items() if given is verdict]
            yield f"{len(names):7} {verdict}"
            yield from (f"{'':11}{name}" for name in names if "verbose" in options)
        yield ""


def _summary_of_job(run: Run, verdicts: dict[str, _Verdict]) -> str:
    rejected, *others = (list(verdicts.values()).count(verdict) for verdict in _Verdict)
    job = f"{run.span.submission}.{run.span.first}"
    members = f"{run.span.size}/{run.span.size if run.status == IDLE else 0}"
    counts = "{:12} {:11} {:11} {:10} {:9}".format(len(verdicts) - rejected, *others)
    return f"{job:13} {members:12} {counts} {run.jobs.owner}"


def _matches(runs: list[Run], machine: _Machine) -> tuple[int, int, int]:
    """How many jobs it would take, how many would take it, and how many both."""
    judged = [(run.span.size, _is_open(run.ad(), machine), _suits(run.ad(), machine)) for run in runs]
    return (
        sum(size for size, is_open, _ in judged if is_open),
        sum(size for size, _, suits in judged if suits),
        sum(size for size, is_open, suits in judged if is_open and suits),
    )


def _of_machines(runs: list[Run], machines: list[_Machine]) -> Iterator[str]:
    jobs = sum(run.span.size for run in runs)
    for machine in machines:
        taken, taking, both = _matches(runs, machine)
        yield from ("", f"{machine.name}: Run analysis summary of {jobs} jobs.")
        yield f"{both:5} ({100 * both / jobs:.2f} %) match both slot and job requirements."
        yield f"{taken:5} match the requirements of this slot."
        yield f"{taking:5} have job requirements that match this slot."


def _summary_of_machines(runs: list[Run], machines: list[_Machine]) -> Iterator[str]:
    jobs, width = sum(run.span.size for run in runs), max([17, *(len(each.name) for each in machines)])
    yield f"Analyzing matches for {jobs} jobs"
    yield f"{'':{width}} Slot  Slot's Req    Job's Req     Both   "
    yield f"{'Name':{width}} Type  Matches Job Matches Slot    Match %"
    yield f"{'-' * width} ---- ------------ ------------ ----------"
    for machine in machines:
        taken, taking, both = _matches(runs, machine)
        kind = text_in(machine.ad, "slottype", "Partitionable")[:4]
        yield f"{machine.name:{width}} {kind:4} {taken:12} {taking:12} {100 * both / jobs:10.2f}"


def _clauses(ad: CondorAd) -> list[Expression]:
    """The job's own, and one for each resource that it needs of a node."""
    own = parse(ad.spec.requirements).clauses() if ad.spec.requirements else ()
    least = JobAd(JobId(ad.number, 0), ad.owner, ad.submitted_us, sizes.smallest_share(ad.spec), ad.job)
    clauses = list(own)
    for name in (_REQUESTS.get(name, name) for name in ad.spec.demand if name.isidentifier()):
        amount = least.get(f"request{name.lower()}")
        is_whole = amount == ad.get(f"request{name.lower()}")
        clauses.append(parse(f"TARGET.{name} >= {f'Request{name}' if is_whole else amount}"))
    return clauses


def _conditions(ad: CondorAd, machines: list[PlainAd]) -> Iterator[str]:
    job, clauses = f"{ad.number}.{ad.index:03}", _clauses(ad)
    yield from (f"The Requirements expression for job {job} is", "")
    yield "    " + " && ".join(f"({clause.source})" for clause in clauses)
    yield from ("", f"Job {job} defines the following attributes:", "")
    read = {name for clause in clauses for name in clause.references}
    for name in sorted(ad.names()):
        if name.lower() in read and (value := ad.get(name.lower())) is not None:
            yield f"    {name} = {source_of(value)}"
    yield from ("", f"The Requirements expression for job {job} reduces to these conditions:", "")
    yield from ("         Slots", "Step    Matched  Condition", "-----  --------  ---------")
    for step, clause in enumerate(clauses):
        matched = sum(is_true(value_of(clause, ad, machine)) for machine in machines)
        yield f"{f'[{step}]':5}  {matched:8}  {clause.source}"


def _verdict(ad: CondorAd, machine: _Machine, runs_own: bool) -> _Verdict:
    if not _suits(ad, machine):
        return _Verdict.UNSUITABLE
    if not _is_open(ad, machine):
        return _Verdict.CLOSED
    has_room = _fits(ad, machine.node, machine.node.used) if machine.node else machine.ad.get("state") != "Claimed"
    if has_room:
        return _Verdict.FREE
    return _Verdict.RUNS_OWN if runs_own else _Verdict.RUNS_OTHERS


def _suits(ad: CondorAd, machine: _Machine) -> bool:
    """Whether it meets the job's requirements."""
    if not (node := machine.node):
        return all(is_true(value_of(clause, ad, machine.ad)) for clause in _clauses(ad))
    if is_on_windows(ad.spec.cwd) != is_windows(node.attributes):
        offer = node_ad(node.name, NodeSpec(node.resources, attributes=node.attributes))
        if not asks_for_system(ad, offer, Meter(int(time.time()))):
            return False
    is_able = needed_abilities(ad.spec).issubset(node.abilities) and _fits(ad, node, {})
    return is_able and is_true(value_of(parse(ad.spec.requirements or "true"), ad, machine.ad))


def _is_open(ad: CondorAd, machine: _Machine) -> bool:
    """Whether the job meets its requirements."""
    if machine.node and (machine.node.state != "up" or ad.owner in machine.node.closed_to):
        return False
    conditions = (condition for name in ("requirements", "start") if (condition := machine.ad.get(name)) is not None)
    return all(is_true(value_of(condition, machine.ad, ad)) for condition in conditions)


def _fits(ad: CondorAd, node: NodeRow, taken: dict[str, int]) -> bool:
    demand = sizes.smallest_share(ad.spec).demand
    return all(amount + taken.get(name, 0) <= node.resources.get(name, 0) for name, amount in demand.items())
