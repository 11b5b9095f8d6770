"""The pool's nodes, partitions and reservations, in Slurm's words."""

from typing import NamedTuple

from msgspec.structs import replace

from jobtrail import classad
from jobtrail.client.link import Link
from jobtrail.client.reserving import ReservationRow, reservation_row
from jobtrail.compat.slurm.facts import NULL, gres, tres_text
from jobtrail.events import queries
from jobtrail.events.dialects import SLURM_USUAL_PARTITION
from jobtrail.events.ids import SECOND_US
from jobtrail.events.policy import Partition, Policy
from jobtrail.events.queries import NodeRow
from jobtrail.events.selector import Selector
from jobtrail.events.spec import GPUS, MEMORY, Resources
from jobtrail.hosts import expanded, folded

_OUTAGES = {"node_lost": "DOWN", "node_drained": "DRAIN", "node_quarantined": "DRAIN"}
_ENDS_OF_OUTAGES = {"node_joined": "DOWN", "node_resumed": "DRAIN"}
_RESERVATION_FLAGS = {"ignore_jobs": "IGNORE_JOBS", "ignore_reservations": "OVERLAP"}


class Queue(NamedTuple):
    name: str
    policy: Partition
    nodes: list[NodeRow]


class Counts(NamedTuple):
    allocated: int
    idle: int
    other: int
    total: int

    def __str__(self) -> str:
        return "/".join(map(str, self))


class Outage(NamedTuple):
    """A time in which a node took no jobs."""

    node: str
    state: str
    reason: str
    actor: str
    start_us: int
    end_us: int | None = None


async def survey(link: Link) -> tuple[list[NodeRow], list[Queue]]:
    """A pool that defines no partitions shows one, of all its nodes."""
    nodes = await link.nodes()
    policy = await link.policy()
    queues = [
        Queue(name, _with_limits(partition, policy), [node for node in nodes if node.name in expanded(partition.hosts)])
        for name, partition in policy.partitions.items()
    ]
    usual = _with_limits(Partition("", True, policy.default_time_s), policy)
    return nodes, queues or [Queue(SLURM_USUAL_PARTITION, usual, nodes)]


def _with_limits(partition: Partition, policy: Policy) -> Partition:
    return replace(partition, max_time_s=partition.max_time_s or policy.max_time_s)


async def reservations(link: Link) -> list[ReservationRow]:
    answer = await link.ask(queries.ReservationsQuery(), queries.Reservations)
    return [reservation_row(each, answer.nodes) for each in answer.rows if not each.deleted]


async def outages(link: Link, names: tuple[str, ...] = ()) -> list[Outage]:
    """Of these nodes or of all, oldest first."""
    found: list[Outage] = []
    lasting: dict[tuple[str, str], int] = {}
    query = queries.HistoryQuery(Selector(nodes=names), (*_OUTAGES, *_ENDS_OF_OUTAGES))
    async for page in link.pages(query, queries.HistoryPage):
        for entry in (each for each in page.entries if not each.details.get("user")):  # else it is open to others
            node, state = entry.node or "", (_OUTAGES | _ENDS_OF_OUTAGES)[entry.type]
            if (at := lasting.pop((node, state), None)) is not None:
                found[at] = found[at]._replace(end_us=entry.time_us)
            if entry.type in _OUTAGES:
                lasting[node, state] = len(found)
                found.append(Outage(node, state, entry.reason, entry.actor, entry.time_us))
    return found


def flags(node: NodeRow, *, is_reserved: bool = False) -> list[str]:
    """Its base state, and what Slurm adds to that."""
    if node.state == "lost":
        return ["DOWN", "NOT_RESPONDING"]
    if_used = "MIXED" if node.cpus_used < node.cpus else "ALLOCATED"
    found = [if_used if node.cpus_used else "IDLE"]
    if node.state != "up":
        found.append("DRAIN")
    if is_reserved:
        found.append("RESERVED")
    return found


def state(node: NodeRow, *, is_reserved: bool = False) -> str:
    """In one word."""
    base, *others = flags(node, is_reserved=is_reserved)
    if "DRAIN" in others:
        return "drained" if base == "IDLE" else "draining"
    return {"DOWN": "down*", "IDLE": "reserved" if is_reserved else "idle"}.get(base, base.lower())


def reason(node: NodeRow) -> str:
    """A drain's is as it was given, since NHC resumes only a node whose reason begins with its own mark."""
    return node.drain_reason or node.reason


def features(node: NodeRow) -> str:
    return _text(node, "Features") or NULL


def architecture(node: NodeRow) -> str:
    return _text(node, "Arch").lower()


def system(node: NodeRow) -> str:
    return _text(node, "OpSys").capitalize()


def _text(node: NodeRow, attribute: str) -> str:
    value = classad.evaluate(attribute, node.attributes)
    return value if isinstance(value, str) else ""


def gpus(node: NodeRow) -> str:
    return _gpus(node.resources) or NULL


def gpus_used(node: NodeRow) -> str:
    return _gpus(node.used) or ("gpu:0" if node.resources.get(GPUS) else NULL)


def _gpus(resources: Resources) -> str:
    """A GPU of a model counts among the node's GPUs too."""
    found = gres(resources)
    return ",".join([each for each in found if each.count(":") > 1] or found)


def free_memory_mib(node: NodeRow) -> int:
    """What no job has been promised."""
    return node.resources.get(MEMORY, 0) - node.used.get(MEMORY, 0)


def tres(nodes: list[NodeRow], *, counted: bool = False) -> str:
    cpus = sum(node.cpus for node in nodes)
    memory, cards = (sum(node.resources.get(name, 0) for node in nodes) for name in (MEMORY, GPUS))
    count = len(nodes) if counted else None
    return tres_text({"cpu": cpus, "mem": memory, "node": count, "billing": cpus, "gres/gpu": cards})


def tres_used(node: NodeRow) -> str:
    return tres_text({"cpu": node.cpus_used, "mem": node.used.get(MEMORY), "gres/gpu": node.used.get(GPUS)})


def node_counts(nodes: list[NodeRow]) -> Counts:
    busy, idle = sum(bool(node.cpus_used) for node in nodes), sum(state(node) == "idle" for node in nodes)
    return Counts(busy, idle, len(nodes) - busy - idle, len(nodes))


def cpu_counts(nodes: list[NodeRow]) -> Counts:
    used, total = sum(node.cpus_used for node in nodes), sum(node.cpus for node in nodes)
    free = sum(node.cpus - node.cpus_used for node in nodes if node.state == "up")
    return Counts(used, free, total - used - free, total)


def host_list(nodes: list[NodeRow]) -> str:
    return folded(node.name for node in nodes)


def unix_groups(queue: Queue) -> list[str]:
    """Those whose members may use it."""
    return [member[1:] for member in queue.policy.members or () if member.startswith("@")]


def period_us(row: ReservationRow) -> tuple[int, int | None]:
    return round(row.start.timestamp() * SECOND_US), round(row.end.timestamp() * SECOND_US) if row.end else None


def duration_s(row: ReservationRow) -> int | None:
    return round((row.end - row.start).total_seconds()) if row.end else None


def reservation_state(row: ReservationRow) -> str:
    return "ACTIVE" if row.state == "active" else "INACTIVE"


def reservation_flags(row: ReservationRow) -> list[str]:
    return [_RESERVATION_FLAGS[flag] for flag in row.flags if flag in _RESERVATION_FLAGS]


def reserved_cpus(row: ReservationRow, nodes: list[NodeRow]) -> int:
    if row.cpus_per_task:
        return row.cpus_per_task * sum(row.places.values())
    return sum(node.cpus for node in nodes if node.name in row.places)
