"""The pool's nodes and partitions, in Slurm's words."""

from typing import NamedTuple

from msgspec.structs import replace

from jobtrail import classad
from jobtrail.client.link import Link
from jobtrail.compat.slurm.facts import NULL, gres
from jobtrail.events.dialects import SLURM_USUAL_PARTITION
from jobtrail.events.policy import Partition, Policy
from jobtrail.events.queries import NodeRow, NodesPage, NodesQuery, PolicyAnswer, PolicyQuery
from jobtrail.hosts import expanded, folded

_STATES = {"draining": "draining", "drained": "drained", "lost": "down"}


class Queue(NamedTuple):
    name: str
    policy: Partition
    nodes: list[NodeRow]


async def survey(link: Link) -> tuple[list[NodeRow], list[Queue]]:
    """A pool that defines no partitions shows one, of all its nodes."""
    nodes = [node async for page in link.pages(NodesQuery(), NodesPage) for node in page.rows]
    policy = (await link.ask(PolicyQuery(), PolicyAnswer)).policy
    queues = [
        Queue(name, _with_limits(partition, policy), [node for node in nodes if node.name in expanded(partition.hosts)])
        for name, partition in policy.partitions.items()
    ]
    usual = _with_limits(Partition("", True, policy.default_time_s), policy)
    return nodes, queues or [Queue(SLURM_USUAL_PARTITION, usual, nodes)]


def _with_limits(partition: Partition, policy: Policy) -> Partition:
    return replace(partition, max_time_s=partition.max_time_s or policy.max_time_s)


def state(node: NodeRow) -> str:
    if node.state == "up":
        return "idle" if not node.cpus_used else "mixed" if node.cpus_used < node.cpus else "allocated"
    return _STATES.get(node.state, "draining" if node.cpus_used else "drained")


def reason(node: NodeRow) -> str:
    """A drain's is as it was given, since NHC resumes only a node whose reason begins with its own mark."""
    return node.drain_reason or node.reason


def features(node: NodeRow) -> str:
    value = classad.evaluate("Features", node.attributes)
    return value if isinstance(value, str) and value else NULL


def gpus(node: NodeRow) -> str:
    """A GPU of a model counts among the node's GPUs too."""
    found = gres(node.resources)
    return ",".join([each for each in found if each.count(":") > 1] or found) or NULL


def host_list(nodes: list[NodeRow]) -> str:
    return folded(node.name for node in nodes)
