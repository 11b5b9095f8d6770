"""The variables and files of a job of Torque, PBS Pro or Moab. Those that would lead MPI to pbs_mom are left out."""

from collections.abc import Iterable

from jobtrail.events import sizes
from jobtrail.events.dialects import PBS_USUAL_QUEUE
from jobtrail.events.nodes import Allocation
from jobtrail.events.spec import CPUS, JobSpec
from jobtrail.events.workers import Assignment
from jobtrail.services.worker.dialects import shares

_HOSTS, _GPUS = "hosts", "gpus"
_MOST_SLOTS = 100_000
_LONGEST_LIST = 100_000  # Linux starts no program with a variable of over 128 KiB


def files(assignment: Assignment) -> dict[str, bytes]:
    """Only the head has the lists of all the nodes."""
    known = shares.known(assignment)
    hosts = "".join(f"{share.node}\n" * min(slots(share, assignment.spec), _MOST_SLOTS) for share in known)
    # GPUs are numbered as the job itself counts them.
    gpus = "".join(f"{share.node}-gpu{place}\n" for share in known for place in range(len(share.gpus)))
    return {name: text.encode() for name, text in {_HOSTS: hosts, _GPUS: gpus}.items() if text}


def variables(assignment: Assignment, folder: str) -> dict[str, object]:
    attempt, spec, given = assignment.attempt, assignment.spec, assignment.allocation
    cpus = sizes.on_a_node(spec, given.tasks).resources.get(CPUS, 1)
    threads = {"OMP_NUM_THREADS": cpus} if "OMP_NUM_THREADS" in spec.variables else {}
    return {
        "ENVIRONMENT": None if spec.session else "BATCH",
        "PBS_ENVIRONMENT": "PBS_INTERACTIVE" if spec.session else "PBS_BATCH",
        "PBS_JOBID": _job_id(assignment),
        "PBS_JOBNAME": spec.title,
        "PBS_JOBDIR": spec.cwd,
        "PBS_ARRAYID PBS_ARRAY_INDEX": attempt.index if spec.templated else None,
        "PBS_ARRAY_ID": f"{attempt.submission}[]" if spec.templated else None,
        "PBS_NODEFILE": f"{folder}/{_HOSTS}" if assignment.is_head else None,
        "PBS_GPUFILE": f"{folder}/{_GPUS}" if given.gpus and assignment.is_head else None,
        "PBS_NP": shares.tasks(assignment) if assignment.nodes else slots(given, spec),
        "PBS_NUM_PPN": slots(given, spec),
        "PBS_NUM_NODES": len(shares.nodes(assignment)),
        "PBS_TASKNUM": 1,
        "PBS_NODENUM": shares.place(assignment),
        "PBS_VNODENUM": 0,
        "PBS_QUEUE PBS_O_QUEUE": spec.partition or PBS_USUAL_QUEUE,
        "PBS_WALLTIME": spec.time_limit_s,
        "NCPUS": given.resources[CPUS],
        **threads,
    }


def of_moab(assignment: Assignment) -> dict[str, object]:
    spec, array, nodes = assignment.spec, assignment.array, shares.nodes(assignment)
    cpus = {share.node: share.resources[CPUS] for share in shares.known(assignment)}
    return {
        "MOAB_BATCH": None if spec.session else "",
        "MOAB_JOBID": _job_id(assignment),
        "MOAB_JOBNAME": spec.title,
        "MOAB_JOBARRAYINDEX": assignment.attempt.index if spec.templated else None,
        "MOAB_JOBARRAYRANGE": array.count if array else None,
        "MOAB_NODELIST": _listed(nodes),
        "MOAB_NODECOUNT": len(nodes),
        "MOAB_PROCCOUNT": sum(cpus.values()) or None,
        "MOAB_TASKMAP": _listed(f"{node}:{count}" for node, count in cpus.items()),
        "MOAB_USER": assignment.owner,
        "MOAB_CLASS": spec.partition or PBS_USUAL_QUEUE,
        "MOAB_ACCOUNT MOAB_GROUP": spec.group,
        "MOAB_QOS": spec.qos,
    }


def _job_id(assignment: Assignment) -> str:
    attempt = assignment.attempt
    return f"{attempt.submission}[{attempt.index}]" if assignment.spec.templated else str(attempt.submission)


def _listed(items: Iterable[str]) -> str | None:
    text = "&".join(items)
    return text if 0 < len(text) <= _LONGEST_LIST else None


def slots(share: Allocation, spec: JobSpec) -> int:
    return share.tasks or (spec.tasks if spec.tasks > 1 else spec.resources.get(CPUS, 1))
