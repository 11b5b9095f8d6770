"""The variables and files of a job of Torque, PBS Pro or Moab. Those that would lead MPI to pbs_mom are left out."""

from jobtrail.events.dialects import PBS_USUAL_QUEUE
from jobtrail.events.spec import CPUS
from jobtrail.events.workers import Assignment

_HOSTS, _GPUS = "hosts", "gpus"
_MOST_SLOTS = 100_000


def files(assignment: Assignment) -> dict[str, bytes]:
    given = assignment.allocation
    hosts = f"{given.node}\n" * min(_slots(assignment), _MOST_SLOTS)
    gpus = "".join(f"{given.node}-gpu{place}\n" for place in range(len(given.gpus)))  # as the job itself counts them
    return {name: text.encode() for name, text in {_HOSTS: hosts, _GPUS: gpus}.items() if text}


def variables(assignment: Assignment, folder: str) -> dict[str, object]:
    attempt, spec, given = assignment.attempt, assignment.spec, assignment.allocation
    threads = {"OMP_NUM_THREADS": spec.resources.get(CPUS, 1)} if "OMP_NUM_THREADS" in spec.variables else {}
    return {
        "ENVIRONMENT": "BATCH",
        "PBS_ENVIRONMENT": "PBS_BATCH",
        "PBS_JOBID": _job_id(assignment),
        "PBS_JOBNAME": spec.title,
        "PBS_JOBDIR": spec.cwd,
        "PBS_ARRAYID PBS_ARRAY_INDEX": attempt.index if spec.templated else None,
        "PBS_ARRAY_ID": f"{attempt.submission}[]" if spec.templated else None,
        "PBS_NODEFILE": f"{folder}/{_HOSTS}",
        "PBS_GPUFILE": f"{folder}/{_GPUS}" if given.gpus else None,
        "PBS_NP PBS_NUM_PPN": _slots(assignment),
        "PBS_NUM_NODES PBS_TASKNUM": 1,
        "PBS_NODENUM PBS_VNODENUM": 0,
        "PBS_QUEUE": spec.partition or PBS_USUAL_QUEUE,
        "PBS_WALLTIME": spec.time_limit_s,
        "NCPUS": given.resources[CPUS],
        **threads,
    }


def of_moab(assignment: Assignment) -> dict[str, object]:
    spec, given, array = assignment.spec, assignment.allocation, assignment.array
    return {
        "MOAB_BATCH": "",
        "MOAB_JOBID": _job_id(assignment),
        "MOAB_JOBNAME": spec.title,
        "MOAB_JOBARRAYINDEX": assignment.attempt.index if spec.templated else None,
        "MOAB_JOBARRAYRANGE": array.count if array else None,
        "MOAB_NODELIST": given.node,
        "MOAB_NODECOUNT": 1,
        "MOAB_PROCCOUNT": given.resources[CPUS],
        "MOAB_TASKMAP": f"{given.node}:{given.resources[CPUS]}",
        "MOAB_USER": assignment.owner,
        "MOAB_CLASS": spec.partition or PBS_USUAL_QUEUE,
        "MOAB_ACCOUNT": spec.group,
    }


def _job_id(assignment: Assignment) -> str:
    attempt = assignment.attempt
    return f"{attempt.submission}[{attempt.index}]" if assignment.spec.templated else str(attempt.submission)


def _slots(assignment: Assignment) -> int:
    spec = assignment.spec
    return spec.tasks if spec.tasks > 1 else spec.resources.get(CPUS, 1)
