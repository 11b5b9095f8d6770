"""What a job that was written for another scheduler finds on its node."""

from pathlib import PurePosixPath

from jobtrail.events.spec import CPUS, GPUS, MEMORY
from jobtrail.events.workers import Assignment
from jobtrail.services.worker.accounts import Account

_HOSTS = "hosts"
_SLURM_IDS_PER_ARRAY = 10**10  # above any index; Slurm's commands divide by it to find the task


def files(assignment: Assignment) -> dict[str, bytes]:
    """The name and the content of each file that the job finds in its private folder."""
    if assignment.spec.dialect in ("pbs", "moab"):
        return {_HOSTS: f"{assignment.allocation.node}\n".encode() * min(_slots(assignment), 100_000)}
    return {}


def defaults(assignment: Assignment) -> dict[str, str]:
    """The variables that the submitter's own override."""
    return {}


def variables(assignment: Assignment, account: Account, folder: str, scratch: str) -> dict[str, str | None]:
    """The variables that override the submitter's. None is for one that the job must not inherit.

    `folder` is the job's private one, and `scratch` its TMPDIR.
    """
    spec = assignment.spec
    found: dict[str, object] = {}
    match spec.dialect:
        case "slurm":
            found = _slurm(assignment)
        case "pbs":
            found = _pbs(assignment, PurePosixPath(folder))
        case "moab":
            found = _pbs(assignment, PurePosixPath(folder)) | _moab(assignment)
        case "htcondor":
            found = {"_CONDOR_SCRATCH_DIR": spec.cwd, "_CONDOR_JOB_IWD": spec.cwd}
    if spec.transfer:
        found |= dict.fromkeys(("_CONDOR_SCRATCH_DIR", "_CONDOR_JOB_IWD"), scratch)
    return {name: None if value is None else str(value) for name, value in found.items()}


def _slots(assignment: Assignment) -> int:
    spec = assignment.spec
    return spec.tasks if spec.tasks > 1 else spec.resources.get(CPUS, 1)


def slurm_job_id(assignment: Assignment) -> int:
    attempt = assignment.attempt
    return (
        attempt.submission * _SLURM_IDS_PER_ARRAY + attempt.index if assignment.spec.templated else attempt.submission
    )


def _slurm(assignment: Assignment) -> dict[str, object]:
    attempt, spec, given = assignment.attempt, assignment.spec, assignment.allocation
    groups: dict[str, object] = {
        "JOB_ID JOBID": slurm_job_id(assignment),
        "JOB_NAME": spec.title,
        "ARRAY_JOB_ID": attempt.submission if spec.templated else None,
        "ARRAY_TASK_ID": attempt.index if spec.templated else None,
        "NTASKS NPROCS TASKS_PER_NODE": spec.tasks,
        "CPUS_ON_NODE JOB_CPUS_PER_NODE": given.resources[CPUS],
        "JOB_NUM_NODES NNODES": 1,
        "JOB_NODELIST NODELIST": given.node,
        "NODEID PROCID LOCALID": 0,
        "JOB_PARTITION": spec.partition,
        "JOB_ACCOUNT": spec.group,
        "JOB_USER": assignment.owner,
        "MEM_PER_NODE": spec.resources.get(MEMORY),
        "GPUS_ON_NODE": given.resources.get(GPUS),
        "RESTART_COUNT": attempt.number - 1 or None,
    }
    return _named("SLURM_", groups) | {"SLURMD_NODENAME": given.node, "JOBTRAIL_STEP": None}


def _pbs(assignment: Assignment, folder: PurePosixPath) -> dict[str, object]:
    attempt, spec = assignment.attempt, assignment.spec
    groups: dict[str, object] = {
        "JOBID": _pbs_id(assignment),
        "JOBNAME": spec.title,
        "ARRAYID ARRAY_INDEX": attempt.index if spec.templated else None,
        "NODEFILE": folder / _HOSTS,
        "NP NUM_PPN": _slots(assignment),
        "NUM_NODES": 1,
        "QUEUE": spec.partition,
        "ENVIRONMENT": "PBS_BATCH",
    }
    return _named("PBS_", groups) | {"NCPUS": assignment.allocation.resources[CPUS]}


def _moab(assignment: Assignment) -> dict[str, object]:
    spec = assignment.spec
    groups: dict[str, object] = {
        "JOBID": _pbs_id(assignment),
        "JOBNAME": spec.title,
        "JOBARRAYINDEX": assignment.attempt.index if spec.templated else None,
        "NODELIST": assignment.allocation.node,
        "NODECOUNT": 1,
        "PROCCOUNT": assignment.allocation.resources[CPUS],
        "USER": assignment.owner,
        "CLASS": spec.partition,
        "ACCOUNT": spec.group,
    }
    return _named("MOAB_", groups)


def _pbs_id(assignment: Assignment) -> str:
    attempt = assignment.attempt
    return f"{attempt.submission}[{attempt.index}]" if assignment.spec.templated else str(attempt.submission)


def _named(prefix: str, groups: dict[str, object]) -> dict[str, object]:
    return {prefix + name: value for names, value in groups.items() for name in names.split()}
