"""Jobs and the cluster in Moab's XML."""

import shlex
from collections.abc import Iterator, Sequence

from jobtrail.compat.moab import markup, times
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.events.queries import NodeRow
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY
from jobtrail.jobfiles.pbs.values import SERVER

HOLDS = {"user": "User", "admin": "System", "system": "Batch"}
_NO_LIMIT_S = 8_639_999  # Moab's 99:23:59:59


def completion_code(job: Jobs) -> object:
    return f"CNCLD({job.exit_status})" if job.row.state == "removed" else job.exit_status


def brief(job: Jobs) -> Iterator[str]:
    """As showq has them."""
    attributes = _attributes(job)
    return (markup.element("job", _ids(name) | attributes) for name in job.ids())


def detailed(job: Jobs) -> Iterator[str]:
    """As checkjob has them."""
    attributes, cpus = _attributes(job), job.asked[CPUS]
    request = {
        "AllocNodeList": ",".join(f"{node}:{count}" for node, count in job.places.items()) or None,
        "AllocPartition": SERVER if job.places else None,
        "GPUs": job.asked.get(GPUS),
        "NCReqMin": job.node_count,
        "ReqDiskPerTask": -(-job.asked.get(DISK, 0) // cpus) or None,
        "ReqMemPerTask": -(-job.asked.get(MEMORY, 0) // cpus) or None,
        "ReqProcPerTask": 1,
        "TCReqMin": job.row.cpus,
    }
    children = [markup.element("req", request)]
    if job.row.reason:
        children.append(markup.element("Messages", {}, markup.element("message", {"DATA": job.row.reason, "index": 0})))
    for index in job.indices:
        row = job.one(index)
        details = {
            "AllocNodeList": ",".join(job.places) or None,
            "Args": shlex.join(row.argv[1:]) or None,
            "BlockReason": row.blocker,
            "CmdFile": row.argv[0],
            "Depend": job.depend,
            "EFile": row.stderr,
            "Flags": "RESTARTABLE" if row.requeue else None,
            "IWD": row.cwd,
            "OFile": row.stdout,
            "ReqReservation": row.reservation,
            "ReqSMinTime": row.begin,
            "StartCount": row.attempts,
            "UserPrio": row.own_priority,
        }
        yield markup.element("job", _ids(job.id(index)) | attributes | details, *children)


def cluster(nodes: Sequence[NodeRow]) -> str:
    up = [node for node in nodes if node.state == "up" or node.jobs]
    local = {
        "ActiveNodes": sum(node.jobs > 0 for node in up),
        "AllocProcs": sum(node.cpus_used for node in up),
        "ConfigNodes": len(nodes),
        "IdleNodes": sum(node.jobs == 0 for node in up),
        "IdleProcs": sum(node.cpus - node.cpus_used for node in up),
        "UpNodes": len(up),
        "UpProcs": sum(node.cpus for node in up),
    }
    counts = {f"Local{name}": count for name, count in local.items()} | {f"Remote{name}": 0 for name in local}
    return markup.element("cluster", {**counts, "time": times.now()})


def _ids(name: str) -> dict[str, object]:
    return {"JobID": name, "GJID": name, "DRMJID": name}


def _attributes(job: Jobs) -> dict[str, object]:
    row = job.row
    return {
        "AWDuration": job.elapsed_s if job.start else None,
        "Account": row.group,
        "Class": job.queue,
        "CompletionCode": completion_code(job),
        "CompletionTime": row.ended,
        "EEDuration": job.eligible_s,
        "Group": row.group or row.owner,
        "Hold": ",".join(HOLDS[kind] for kind in row.holds) or None,
        "JobName": row.name,
        "MasterHost": row.node,
        "PAL": SERVER,
        "QOS": row.qos,
        "ReqAWDuration": row.time_limit_s or _NO_LIMIT_S,
        "ReqNodes": job.node_count,
        "ReqProcs": row.cpus,
        "RsvStartTime": job.start or row.expected_start,
        "StartPriority": row.priority,
        "StartTime": job.start or 0,
        "StatPSDed": f"{job.elapsed_s * row.cpus:.6f}" if job.start else None,
        "StatPSUtl": f"{row.cpu_s:.6f}" if job.start else None,
        "State": job.moab_state,
        "SubmissionTime": row.submitted,
        "SuspendDuration": 0,
        "User": row.owner,
    }
