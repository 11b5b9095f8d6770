"""`jobtrail simulate`."""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from jobtrail.cli import options
from jobtrail.client import NodeRow, Pool
from jobtrail.client.link import Link
from jobtrail.client.values import moment_us
from jobtrail.events import limits
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.nodes import Gpu, NodeSpec
from jobtrail.events.policy import Policy
from jobtrail.events.queries import JobRun, JobsQuery, UserRow
from jobtrail.events.spec import CPUS, GPU_MODEL_PREFIX, GPUS, JobSpec, is_gpu
from jobtrail.events.spread import Spread
from jobtrail.events.wording import format_duration
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.progress import progress_bar

if TYPE_CHECKING:
    from jobtrail.services.simulator.simulation import Arrival

_SHORTEST_RUN_S = 10  # in a slowdown, so that the shortest jobs do not decide the mean
_LAUNCH_US = 5 * SECOND_US


@click.command()
@click.argument("trace", required=False, type=click.Path(path_type=Path))
@click.option(
    "--policy",
    type=click.Choice(["fcfs", "easy", "learnt"]),
    help="Strict order; backfill; or backfill in the learnt order. Default: easy.",
)
@click.option(
    "--cpus", type=click.IntRange(1, 10**9), metavar="N", help="The machine's size, if not the trace's MaxProcs."
)
@click.option("--node-cpus", type=click.IntRange(1), metavar="N", help="Divide the machine into nodes of this size.")
@click.option("--from-history", is_flag=True, help="Replay this pool's own jobs on its nodes, instead of a trace.")
@click.option("--config", type=click.Path(), metavar="FILE", help="The policy to replay them under.")
@click.option("--since", metavar="WHEN", help="Only the jobs submitted since then, like 2025-03-01 or 7d.")
@options.as_json
def simulate(
    trace: Path | None,
    policy: str | None,
    cpus: int | None,
    node_cpus: int | None,
    from_history: bool,
    config: str | None,
    since: str | None,
    as_json: bool,
) -> None:
    """Run the scheduler on a workload, under a virtual clock.

    TRACE is in the Standard Workload Format, plain or gzip, and needs no pool. Its jobs go in the order of submission,
    with no fair share, unless the order is learnt. --from-history changes nothing in the pool.
    """
    gc.set_threshold(50_000, 20, 100)
    if from_history and not (trace or cpus or node_cpus):
        _replay(config, policy, moment_us(since) or 0, as_json)
    elif trace and not (from_history or config or since):
        _run_trace(trace, policy or "easy", cpus, node_cpus, as_json)
    else:
        raise Invalid("give either TRACE [--policy --cpus --node-cpus], or --from-history [--policy --config --since]")


def _in_order(policy: Policy, order: str) -> Policy:
    """The policy as --policy changes it."""
    if order == "learnt":
        return replace(policy, backfill=True, order="learnt")
    return replace(policy, backfill=order == "easy", order="priority", max_passed_over_s=Policy().max_passed_over_s)


def _run(
    policy: Policy, nodes: Mapping[str, NodeSpec], arrivals: Sequence["Arrival"], users: Sequence[UserRow] = ()
) -> None:
    from jobtrail.services.simulator.simulation import Simulation

    unix_groups: dict[str, tuple[str, ...]] = {arrival.owner: () for arrival in arrivals}
    unix_groups |= {user.name: user.unix_groups for user in users}
    simulation = Simulation(policy, nodes, unix_groups, arrivals[0].at_us)
    with progress_bar() as draw:
        simulation.run(arrivals, lambda done: draw(done, len(arrivals), "submissions"))


def _run_trace(path: Path, policy: str, cpus: int | None, node_cpus: int | None, as_json: bool) -> None:
    from jobtrail.jobfiles.swf import read_trace
    from jobtrail.services.simulator.simulation import Arrival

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
    _run(_in_order(Policy(), policy), nodes, arrivals)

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


def _replay(config: str | None, order: str | None, since_us: int, as_json: bool) -> None:
    from jobtrail.jobfiles.policy import read_policy

    tried = read_policy(config) if config else None

    async def read(link: Link) -> tuple[Policy, list[NodeRow], list[UserRow], list[tuple[JobRun, JobSpec]]]:
        runs = await link.runs(JobsQuery())
        policy = tried or await link.policy()
        return _in_order(policy, order) if order else policy, await Pool(link).nodes(), await Pool(link).users(), runs

    policy, nodes, users, runs = with_pool(read)
    runs = [(run, spec) for run, spec in runs if run.submitted_us >= since_us]
    if unstarted := sum(run.jobs.size for run, _ in runs if run.started_us is None):
        output.note(f"left out {plural(unstarted)} that never started, whose run time nobody knows")
    if not (replayed := _arrivals(runs, policy)):
        raise Error("the pool has no jobs that have run, so there is nothing to replay")
    try:
        _run(policy, {node.name: _node_spec(node) for node in nodes}, [arrival for arrival, _ in replayed], users)
    except Invalid as error:
        raise Error(f"{config}: {error}") from None

    refusals = Counter(arrival.refusal for arrival, waits in replayed for _ in waits if arrival.refusal)
    for refusal, count in refusals.most_common(5):
        output.note(f"{plural(count)} would have been refused: {refusal}")
    rows = list(_comparison(replayed))
    if as_json:
        output.json_lines(rows)
    else:
        waits = "REAL MEAN WAIT", "SIMULATED", "REAL LONGEST", "SIMULATED"
        output.Table("OF", "NAME", "JOBS", *waits, "NOT RUN", "PREEMPTED").add(
            [_cell(name, value) for name, value in row.items()] for row in rows
        )


def _arrivals(runs: list[tuple[JobRun, JobSpec]], policy: Policy) -> list[tuple["Arrival", list[int]]]:
    """Each with how long its jobs really waited. A job that was held or deferred arrives when it was let go."""
    from jobtrail.services.simulator.simulation import Arrival

    alike: dict[tuple[int, int, str], tuple[Arrival, list[int]]] = {}
    for run, spec in runs:
        if run.started_us is None:
            continue
        at_us = run.started_us - run.waited_us
        key = at_us if at_us > run.submitted_us + _LAUNCH_US else run.submitted_us, run.jobs.submission, repr(spec)
        if key not in alike:
            rule = spec.reservation and spec.reservation.partition(".")[0]
            reservation = rule if rule in policy.reservations else None
            spec = replace(spec, begin_us=None, after=(), rules=None, session=None, reservation=reservation)
            alike[key] = Arrival(key[0], run.owner, spec, [], run.throttle), []
        arrival, waits_us = alike[key]
        arrival.durations_us += [(run.ended_us or now_us()) - run.started_us] * run.jobs.size
        waits_us += [run.waited_us] * run.jobs.size
    return [alike[key] for key in sorted(alike)]


def _node_spec(node: NodeRow) -> NodeSpec:
    by_model = {name: count for name, count in node.resources.items() if name.startswith(GPU_MODEL_PREFIX)}
    models: list[str | None] = [name.removeprefix(GPU_MODEL_PREFIX) for name in Counter(by_model).elements()]
    models += [None] * (node.resources.get(GPUS, 0) - len(models))
    resources = {name: amount for name, amount in node.resources.items() if not is_gpu(name)}
    return NodeSpec(resources, tuple(Gpu(str(number), model) for number, model in enumerate(models)), node.attributes)


def _comparison(replayed: list[tuple["Arrival", list[int]]]) -> Iterator[dict[str, Any]]:
    real: dict[tuple[str, str], list[float]] = defaultdict(list)
    simulated: dict[tuple[str, str], list[float]] = defaultdict(list)
    preempted: Counter[tuple[str, str]] = Counter()
    for arrival, waits_us in replayed:
        names = {"user": arrival.owner, "group": arrival.spec.group, "qos": arrival.spec.qos}
        for key in ((kind, name) for kind, name in names.items() if name):
            preempted[key] += arrival.preempted
            real[key] += (wait_us / SECOND_US for wait_us in waits_us)
            simulated[key] += ((start_us - arrival.at_us) / SECOND_US for start_us in arrival.starts_us.values())
    for key in sorted(real, key=lambda key: (key[0] != "user", key)):
        waits = simulated[key]
        yield {
            "of": key[0],
            "name": key[1],
            "jobs": len(real[key]),
            "real_mean_wait_s": round(fmean(real[key]), 2),
            "mean_wait_s": round(fmean(waits), 2) if waits else None,
            "real_max_wait_s": round(max(real[key]), 2),
            "max_wait_s": round(max(waits), 2) if waits else None,
            "not_run": len(real[key]) - len(waits),
            "preempted": preempted[key],
        }


def _cell(name: str, value: Any) -> str:
    return "" if value is None else format_duration(round(value)) if name.endswith("_s") else str(value)
