"""A job's nodes, with the tasks and CPUs of each, as its environment has them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from jobtrail import hosts
from jobtrail.events.errors import Invalid
from jobtrail.events.nodes import Allocation
from jobtrail.events.spec import CPUS

_COUNT = re.compile(r"([0-9]{1,9})(?:\(x([0-9]{1,5})\))?")


class Place(NamedTuple):
    """What a job has on one node."""

    node: str
    tasks: int
    cpus: int
    gpus: int = 0


def variables(shares: Sequence[Allocation]) -> dict[str, str | None]:
    gpus = [len(share.gpus) for share in shares]
    return {
        "JOBTRAIL_NODES": hosts.shown([share.node for share in shares]),
        "JOBTRAIL_TASKS_PER_NODE": folded_counts(share.tasks or 1 for share in shares),
        "JOBTRAIL_CPUS_PER_NODE": folded_counts(share.resources.get(CPUS, 1) for share in shares),
        "JOBTRAIL_GPUS_PER_NODE": folded_counts(gpus) if any(gpus) else None,
    }


def places(environment: Mapping[str, str]) -> list[Place]:
    """The head first. A worker of 0.1 gives a job one node, and says less about it. Raises Invalid."""
    node = environment.get("JOBTRAIL_NODE", "")
    listed = environment.get("JOBTRAIL_NODES", node)
    names = [node] if listed == node else sorted(hosts.expanded(listed), key=hosts.in_order)
    tasks = _counts(environment.get("JOBTRAIL_TASKS_PER_NODE") or environment.get("SLURM_NTASKS", "1"))
    cpus = _counts(environment.get("JOBTRAIL_CPUS_PER_NODE") or environment.get("JOBTRAIL_CPUS", "1"))
    gpus = _counts(environment.get("JOBTRAIL_GPUS_PER_NODE", "")) or [0] * len(names)
    if not len(names) == len(tasks) == len(cpus) == len(gpus):
        raise Invalid("JOBTRAIL_NODES and the JOBTRAIL_*_PER_NODE variables do not agree; a job must not change them")
    return list(map(Place, names, tasks, cpus, gpus))


def folded_counts(counts: Iterable[int]) -> str:
    """As Slurm has it: `4(x2),1` for 4, 4 and 1."""
    runs = ((count, len(list(alike))) for count, alike in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def _counts(text: str) -> list[int]:
    return [int(count) for count, times in _COUNT.findall(text) for _ in range(int(times or 1))]
