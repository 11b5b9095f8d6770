"""The pool's nodes, under the states and attributes of PBS."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.compat.moab import jobs
from jobtrail.events.dialects import PBS_USUAL_QUEUE
from jobtrail.events.errors import Refused
from jobtrail.events.policy import Policy
from jobtrail.events.queries import NodeRow
from jobtrail.events.selector import Selector
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY, Resources
from jobtrail.hosts import expanded
from jobtrail.jobfiles.pbs.values import SERVER

Slots = dict[str, range]
"""The CPUs of a node that each job has, numbered in the order of the jobs."""


class Survey(NamedTuple):
    nodes: list[NodeRow]
    policy: Policy

    @classmethod
    async def of(cls, link: Link) -> "Survey":
        return cls(await link.nodes(), await link.policy())

    @property
    def cpus(self) -> dict[str, int]:
        return {node.name: node.cpus for node in self.nodes}

    def of_queue(self, name: str) -> list[NodeRow]:
        """Also of Moab's partition, which has them all."""
        if partition := self.policy.partitions.get(name):
            return [node for node in self.nodes if node.name in expanded(partition.hosts)]
        if name not in ("ALL", SERVER, PBS_USUAL_QUEUE):
            raise Refused("not_found", f"there is no class or partition {name[:80]!r}; `qstat -Q` lists them")
        return self.nodes


async def slots(link: Link) -> dict[str, Slots]:
    """By node."""
    found: dict[str, Slots] = {}
    for each in await jobs.find(link, Selector(states=("running", "stopping"))):
        for node, cpus in each.places.items():
            taken = found.setdefault(node, {})
            for job in each.ids():
                first = next(reversed(taken.values())).stop if taken else 0
                taken[job] = range(first, first + cpus)
    return found


def state(node: NodeRow, *, is_pro: bool) -> str:
    """Such as `free`, or several with commas between them."""
    states = {
        "down": node.state == "lost",
        "offline": node.state not in ("up", "lost") or bool(node.drain_reason),
        "job-busy" if is_pro else "job-exclusive": node.state != "lost" and node.cpus_used >= node.cpus,
    }
    return ",".join(name for name, holds in states.items() if holds) or "free"


def note(node: NodeRow) -> str | None:
    """A drain's is as it was given, since NHC clears only a node whose note begins with its own mark."""
    return node.drain_reason or node.reason or None


def attribute(node: NodeRow, name: str) -> str:
    """Empty unless it is text."""
    from jobtrail import classad  # late, as start-up time counts

    value = classad.evaluate(name, node.attributes)
    return value if isinstance(value, str) else ""


def has_features(node: NodeRow, wanted: Iterable[str]) -> bool:
    return {*map(str.lower, wanted)} <= {*attribute(node, "Features").lower().replace(",", " ").split()}


def of_torque(node: NodeRow, taken: Slots) -> dict[str, object]:
    memory_kib = node.resources.get(MEMORY, 0) * 1024
    status = {
        "opsys": attribute(node, "OpSys").lower(),
        "ncpus": node.cpus,
        "physmem": f"{memory_kib}kb",
        "availmem": f"{memory_kib - node.used.get(MEMORY, 0) * 1024}kb",
        "totmem": f"{memory_kib}kb",
        "state": "free",
        "jobs": " ".join(taken),
    }
    spans = (f"{cpus[0]}-{cpus[-1]}/{job}" if len(cpus) > 1 else f"{cpus[0]}/{job}" for job, cpus in taken.items())
    return {
        "state": state(node, is_pro=False),
        "power_state": "Running",
        "np": node.cpus,
        "properties": attribute(node, "Features") or None,
        "ntype": "cluster",
        "jobs": ",".join(spans) or None,
        "status": None if node.state == "lost" else ",".join(f"{name}={value}" for name, value in status.items()),
        "note": note(node),
        "gpus": node.resources.get(GPUS),
        "total_threads": node.cpus,
        "dedicated_threads": node.cpus_used,
    }


def of_pro(node: NodeRow, taken: Slots, *, is_json: bool) -> dict[str, object]:
    slots = ", ".join(f"{job}/{cpu}" for job, cpus in taken.items() for cpu in cpus)
    names = {"arch": attribute(node, "OpSys").lower(), "host": node.name, "vnode": node.name}
    available = names | dict(_resources({**node.resources, CPUS: node.cpus}))
    assigned = _resources({**dict.fromkeys(node.resources, 0), **node.used, CPUS: node.cpus_used})
    return {
        "Mom": node.name,
        "ntype": "PBS",
        "state": state(node, is_pro=True),
        "pcpus": node.cpus,
        "jobs": (list(taken) if is_json else slots) or None,
        **{f"resources_available.{name}": value for name, value in sorted(available.items())},
        **{f"resources_assigned.{name}": value for name, value in sorted(assigned)},
        "comment": note(node),
        "resv_enable": True,
        "sharing": "default_shared",
    }


def _resources(amounts: Resources) -> Iterator[tuple[str, object]]:
    for name, amount in amounts.items():
        if name in (MEMORY, DISK):
            yield "mem" if name == MEMORY else "scratch", f"{amount * 1024}kb"
        else:
            yield {CPUS: "ncpus", GPUS: "ngpus"}.get(name, name), amount
