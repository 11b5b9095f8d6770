"""The pool's own jobs on its own nodes, with the simulated waits beside the real ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from jobtrail.cli.simulating.running import run_to_end, with_order
from jobtrail.client import NodeRow, Pool
from jobtrail.client.link import Link
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.nodes import Gpu, NodeSpec
from jobtrail.events.policy import Policy
from jobtrail.events.queries import JobRun, JobsQuery, UserRow
from jobtrail.events.spec import GPU_MODEL_PREFIX, GPUS, JobSpec, is_gpu
from jobtrail.events.wording import format_duration
from jobtrail.jobfiles.policy import read_policy
from jobtrail.rendering.text import plural
from jobtrail.services.simulator.simulation import Arrival
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool

_LAUNCH_US = 5 * SECOND_US  # a job that was let go later than this had been held or deferred


def simulate(config: str | None, order: str | None, since_us: int, as_json: bool) -> None:
    tried = read_policy(config) if config else None

    async def read(link: Link) -> tuple[Policy, list[NodeRow], list[UserRow], list[tuple[JobRun, JobSpec]]]:
        runs = await link.runs(JobsQuery())
        policy = tried or await link.policy()
        return with_order(policy, order) if order else policy, await Pool(link).nodes(), await Pool(link).users(), runs

    policy, nodes, users, runs = with_pool(read)
    runs = [(run, spec) for run, spec in runs if run.submitted_us >= since_us]
    if unstarted := sum(run.jobs.size for run, _ in runs if run.started_us is None):
        output.note(f"left out {plural(unstarted)} that never started, whose run time nobody knows")
    if not (replayed := _arrivals(runs, policy)):
        raise Error("the pool has no jobs that have run, so there is nothing to replay")
    try:
        run_to_end(policy, {node.name: _node_spec(node) for node in nodes}, [arrival for arrival, _ in replayed], users)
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


def _arrivals(runs: list[tuple[JobRun, JobSpec]], policy: Policy) -> list[tuple[Arrival, list[int]]]:
    """Each with how long its jobs really waited. A job that was held or deferred arrives when it was let go."""
    alike: dict[tuple[int, int, str], tuple[Arrival, list[int]]] = {}
    for run, spec in runs:
        if run.started_us is None:
            continue
        let_go_us = run.started_us - run.waited_us
        at_us = let_go_us if let_go_us > run.submitted_us + _LAUNCH_US else run.submitted_us
        key = at_us, run.jobs.submission, repr(spec)
        if key not in alike:
            rule = spec.reservation and spec.reservation.partition(".")[0]
            reservation = rule if rule in policy.reservations else None
            spec = replace(spec, begin_us=None, after=(), rules=None, session=None, reservation=reservation)
            alike[key] = Arrival(at_us, run.owner, spec, [], run.throttle), []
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


def _comparison(replayed: list[tuple[Arrival, list[int]]]) -> Iterator[dict[str, Any]]:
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
    if value is None:
        return ""
    return format_duration(round(value)) if name.endswith("_s") else str(value)
