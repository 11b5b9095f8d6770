"""Nodes as HTCondor's slots: a partitionable one with what is free, and a dynamic one for each running job."""

from collections.abc import Iterator

from jobtrail.ads import node_ad
from jobtrail.classad.expression import Expression, Value
from jobtrail.compat.htcondor.jobs import CondorAd
from jobtrail.compat.htcondor.plain_ads import PlainAd
from jobtrail.events.ids import SECOND_US
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.queries import NodeRow
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY, Resources

_SPELLINGS = ("MyType", "Name", "Machine", "GPUModels", "Cpus", "Memory", "Disk", "GPUs", "HasFileTransfer")
_STATES = {
    "up": ("Unclaimed", "Idle"),
    "draining": ("Drained", "Retiring"),
    "drained": ("Drained", "Idle"),
    "quarantined": ("Drained", "Idle"),
    "lost": ("Absent", "Idle"),
}


def machine(node: NodeRow) -> PlainAd:
    """As the scheduler matches it."""
    return PlainAd(_whole(node))


def of(node: NodeRow, jobs: list[CondorAd]) -> Iterator[PlainAd]:
    whole = _whole(node)
    state, activity = _STATES[node.state]
    free = {name: amount - node.used.get(name, 0) for name, amount in node.resources.items()}
    own: dict[str, Value | Expression] = {
        "Name": f"slot1@{node.name}",
        "SlotType": "Partitionable",
        "PartitionableSlot": True,
        "NumDynamicSlots": len(jobs),
        "State": state,
        "Activity": activity,
        "NodeState": node.state,
        "SlotID": 1,
    }
    yield PlainAd(whole, _amounts(free), own, {"DrainReason": node.reason} if node.reason else {})
    for number, job in enumerate(jobs, 1):
        own = {
            "Name": f"slot1_{number}@{node.name}",
            "SlotType": "Dynamic",
            "DynamicSlot": True,
            "State": "Claimed" if job.job.state == "running" else "Preempting",
            "Activity": "Busy" if job.job.state == "running" else "Vacating",
            "NodeState": node.state,
            "EnteredCurrentActivity": job.job.entered_us // SECOND_US,
            "JobId": f"{job.number}.{job.index}",
            "RemoteUser": job.owner,
            "RemoteOwner": job.owner,
            "RemoteGroup": job.spec.group or "<none>",
        }
        charged = job.get("accountinggroup")
        shares = (share.resources for share in job.run.jobs.shares if share.node == node.name)
        yield PlainAd(
            whole, _amounts(next(shares, job.spec.demand)), own, {"AccountingGroup": charged} if charged else {}
        )


def _whole(node: NodeRow) -> dict[str, Value | Expression]:
    spelt = {name.lower(): name for name in (*_SPELLINGS, *(f"Total{name}" for name in _SPELLINGS), *node.attributes)}
    ad = node_ad(node.name, NodeSpec(node.resources, attributes=node.attributes))
    return {spelt.get(name, name): value for name, value in ad.items()}


def _amounts(resources: Resources) -> dict[str, Value | Expression]:
    cpus, memory, disk, gpus = (resources.get(name, 0) for name in (CPUS, MEMORY, DISK, GPUS))
    return {"Cpus": cpus, "Memory": memory, "Disk": disk * 1024, "GPUs": gpus}
