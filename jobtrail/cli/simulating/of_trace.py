"""A trace on a machine of CPUs alone, and the figures by which schedulers are compared."""

from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from jobtrail.cli.simulating.running import run_to_end, with_order
from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.policy import Policy
from jobtrail.events.spec import CPUS, JobSpec
from jobtrail.events.spread import Spread
from jobtrail.jobfiles.swf import read_trace
from jobtrail.rendering.text import plural
from jobtrail.services.simulator.simulation import Arrival
from jobtrail.terminal import output

_SHORTEST_RUN_S = 10  # in a slowdown, so that the shortest jobs do not decide the mean


def simulate(path: Path, policy: str, cpus: int | None, node_cpus: int | None, as_json: bool) -> None:
    trace = read_trace(path, cpus)
    if trace.dropped:
        output.note(f"left out {plural(trace.dropped)} with no run time or requested time, or no size that fits")
    nodes = _divided(trace.cpus, node_cpus or trace.cpus)
    specs = (JobSpec(("job",), "/", resources={CPUS: job.cpus}, time_limit_s=job.estimate_s) for job in trace.jobs)
    if len(nodes) > 1:
        specs = (_as_tasks(spec) for spec in specs)
    arrivals = [
        Arrival(
            job.submit_s * SECOND_US, f"user{job.user}" if policy == "learnt" else "user", spec, [job.run_s * SECOND_US]
        )
        for job, spec in zip(trace.jobs, specs, strict=True)
    ]
    run_to_end(with_order(Policy(), policy), nodes, arrivals)

    waits = [
        (job, (each.starts_us[0] - each.at_us) / SECOND_US) for job, each in zip(trace.jobs, arrivals, strict=True)
    ]
    span_s = max(job.submit_s + wait_s + job.run_s for job, wait_s in waits) - trace.jobs[0].submit_s
    slowdowns = (max(1, (wait_s + job.run_s) / max(job.run_s, _SHORTEST_RUN_S)) for job, wait_s in waits)
    row = {
        "policy": policy,
        "jobs": len(waits),
        "mean_wait_s": round(fmean(wait_s for _, wait_s in waits), 2),
        "mean_bounded_slowdown": round(fmean(slowdowns), 3),
        "utilisation": round(sum(job.run_s * job.cpus for job in trace.jobs) / (trace.cpus * span_s), 4),
        "max_wait_s": round(max(wait_s for _, wait_s in waits), 2),
    }
    if as_json:
        output.json_lines([row])
    else:
        output.Table("", "").add((name, str(value)) for name, value in row.items())


def _divided(cpus: int, node_cpus: int) -> dict[str, NodeSpec]:
    """The machine as nodes. The last has what is left over."""
    if cpus > node_cpus and cpus > min(node_cpus * limits.NODES_PER_JOB, limits.TASKS_PER_JOB):
        raise Invalid(
            f"--node-cpus can divide at most {limits.TASKS_PER_JOB:,} CPUs into at most {limits.NODES_PER_JOB:,} "
            f"nodes, and the machine has {cpus:,} CPUs"
        )
    firsts = range(0, cpus, node_cpus)
    return {f"n{number:05}": NodeSpec({CPUS: min(node_cpus, cpus - first)}) for number, first in enumerate(firsts)}


def _as_tasks(spec: JobSpec) -> JobSpec:
    """With a task for each CPU, on as many nodes as they need."""
    return replace(spec, tasks=tasks, spread=Spread()) if (tasks := spec.resources[CPUS]) > 1 else spec
