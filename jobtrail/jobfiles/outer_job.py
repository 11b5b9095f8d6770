"""The variables that describe the job in which a submit runs. The job that it submits must not inherit them."""

import re
from collections.abc import Mapping

from jobtrail.events.dialects import HTCONDOR_THREAD_VARIABLES
from jobtrail.mpi import variables as mpi

# Not all that begin with SLURM_, PBS_ or _CONDOR_: some are the user's settings, like SLURM_TIME_FORMAT.
_OF_SLURM = r"""(?x)
    SLURMD_NODENAME | SLURM_(
        (ARRAY|CPUS|GPUS|JOB|MEM|NTASKS|STEP|SUBMIT|TOPOLOGY|TRES).* | CLUSTER_NAME | CONTAINER | DISTRIBUTION
        | EXPORT_ENV | GET_USER_ENV | GTIDS | LAUNCH_NODE_IPADDR | LOCALID | NNODES | NODEID | NODELIST | NPROCS
        | OPEN_MODE | PRIO_PROCESS | PROCID | RESTART_COUNT | SRUN_COMM_HOST | TASKS_PER_NODE | THREADS_PER_CORE
        | CONTAINER_ID | CPU_FREQ_REQ | DIST_PLANESIZE | GPU_BIND | GPU_FREQ | OOM_KILL_STEP | OVERCOMMIT | PROFILE
        | TASK_PID
    )"""
_OF_OTHERS = r"""(?x)
    NCPUS | PBS_((ARRAY|JOB|NODE|NUM_|O_).* | ENVIRONMENT | GPUFILE | NP | QUEUE | SERVER | TASKNUM | VNODENUM
        | WALLTIME)
    | MOAB_((JOB|NODE).* | ACCOUNT | BATCH | CLASS | DEPEND | GROUP | MACHINE | PARTITION | PROCCOUNT | QOS | SUBMITDIR
        | TASKMAP | USER)
    | BATCH_SYSTEM | _CONDOR_(AssignedGPUs | JOB_AD | JOB_IWD | MACHINE_AD | NPROCS | PROCNO | SCRATCH_DIR | SLOT)
    | (CUDA|ROCR)_VISIBLE_DEVICES
    | JOBTRAIL_(.*_DEVICES | .*_OF_TASKS | .*_PER_NODE | AGENT | MEMORY_MIB | NODES | PYTHON | RELAY | SCRATCH
        | STEP)"""


def is_of_slurm(name: str) -> bool:
    return re.fullmatch(_OF_SLURM, name) is not None


def variables(environment: Mapping[str, str]) -> set[str]:
    """Their names. Outside a job there are none."""
    if "JOBTRAIL_JOB_ID" not in environment:
        return set()
    # These are the user's own if the job has changed them.
    as_given: dict[str, str | None] = {"ENVIRONMENT": "BATCH"}
    if "_CONDOR_SLOT" in environment:
        as_given |= dict.fromkeys(HTCONDOR_THREAD_VARIABLES, environment.get("JOBTRAIL_CPUS"))
        as_given |= dict.fromkeys(("TMP", "TEMP"), environment.get("TMPDIR"))
    if "PBS_JOBID" in environment:
        as_given["OMP_NUM_THREADS"] = environment.get("NCPUS")
    return (
        mpi.of_servers(environment)
        | mpi.as_given(environment)
        | {
            name
            for name, value in environment.items()
            if is_of_slurm(name) or re.fullmatch(_OF_OTHERS, name) or as_given.get(name) == value
        }
    )
