"""`condor_q -analyze`: HTCondor's count of machines, and then the scheduler's own reasons."""

from collections import Counter
from collections.abc import Iterator

from jobtrail.ads import JobAd
from jobtrail.classad.expression import Expression, is_true, parse
from jobtrail.client.link import Link
from jobtrail.compat.htcondor import slots
from jobtrail.compat.htcondor.jobs import IDLE, CondorAd, Restriction, Run
from jobtrail.compat.htcondor.printing import PlainAd, say, source_of, value_of
from jobtrail.events import sizes
from jobtrail.events.ids import JobId
from jobtrail.events.queries import Explanation, NodeRow, WhyQuery
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY
from jobtrail.events.versions import needed_abilities

_REQUESTS = {CPUS: "Cpus", MEMORY: "Memory", DISK: "Disk", GPUS: "GPUs"}
_VERDICTS = (
    "are rejected by your job's requirements",
    "reject your job because of their own requirements",
    "match and are already running your jobs",
    "match but are serving other users",
    "are able to run your job",
)
_STATES = ("", "", "Job is running.", "Job is removed.", "Job is completed.", "Job is held.")


async def analyze(link: Link, runs: list[Run], *, in_detail: bool) -> None:
    """The first job of each run, as the rest are like it."""
    nodes = [(node, slots.machine(node)) for node in await slots.nodes(link) if node.state != "lost"]
    busy = {(name, run.jobs.owner) for run in await Restriction((), ()).queued(link) for name in run.jobs.nodes}
    for run in runs:
        ad = run.ad()
        job = f"{ad.number:03}.{ad.index:03}"
        if run.status != IDLE:
            hold = ad.get("holdreason")
            say(["", f"{job}:  {_STATES[run.status]}", "", *([f"Hold reason: {hold}", ""] if hold else [])])
        else:
            if in_detail:
                say(_conditions(ad, [machine for _, machine in nodes]))
            counts = Counter(_verdict(ad, node, machine, (node.name, ad.owner) in busy) for node, machine in nodes)
            say(["", f"{job}:  Run analysis summary ignoring user priority.  Of {len(nodes)} machines,"])
            say([*(f"{counts[at]:7} {words}" for at, words in enumerate(_VERDICTS)), ""])
        why = await link.ask(WhyQuery(f"{ad.number}.{ad.index}"), Explanation)
        say([why.summary, *(f"    {line}" for line in why.details), ""])
        if run.span.size > 1:
            say([f"The jobs {run.span} are alike.", ""])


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


def _verdict(ad: CondorAd, node: NodeRow, machine: PlainAd, runs_own: bool) -> int:
    """An index into the verdicts."""

    demand = sizes.smallest_share(ad.spec).demand

    def fits(taken: dict[str, int]) -> bool:
        return all(amount + taken.get(name, 0) <= node.resources.get(name, 0) for name, amount in demand.items())

    is_able = needed_abilities(ad.spec).issubset(node.abilities)
    if not (is_able and fits({})) or not is_true(value_of(parse(ad.spec.requirements or "true"), ad, machine)):
        return 0
    conditions = (condition for name in ("requirements", "start") if (condition := machine.get(name)) is not None)
    is_open = node.state == "up" and ad.owner not in node.closed_to
    if not is_open or not all(is_true(value_of(condition, machine, ad)) for condition in conditions):
        return 1
    return 4 if fits(node.used) else 2 if runs_own else 3
