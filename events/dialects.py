"""What a worker, the readers of job files and the other schedulers' commands must agree on."""

from jobtrail.events.spec import JobSpec

SLURM_IDS_PER_ARRAY = 10**10
"""Above any index. A task with no id of its own goes by its submission's number times this, plus its index."""
SLURM_USUAL_PARTITION = "main"
PBS_USUAL_QUEUE = "batch"
"""Both for a job that is in no partition."""

HTCONDOR_PARALLEL = "WantParallelScheduling"
HTCONDOR_TASK = "#pArAlLeLnOdE#"
"""What HTCondor leaves in a job for `$(Node)`, until a task's number is known."""
HTCONDOR_TASK_STREAMS = {name: f"JOBTRAIL_{name.upper()}_OF_TASKS" for name in ("input", "output", "error")}
"""For these fields of a spec, the variable that has the file's name if each task has its own."""
HTCONDOR_THREAD_VARIABLES = (
    "CUBACORES", "GOMAXPROCS", "JULIA_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT", "ROOT_MAX_THREADS", "TF_LOOP_PARALLEL_ITERATIONS",
    "TF_NUM_THREADS",
)  # fmt: skip
"""Each is the job's number of CPUs, unless the job sets it."""


def slurm_task_id(spec: JobSpec, submission: int, index: int) -> int:
    """The id of an array's task where Slurm has a plain number."""
    offset = spec.task_id_offset
    return index + (submission * SLURM_IDS_PER_ARRAY if offset is None or is_from_first_release(spec) else offset)


def is_from_first_release(spec: JobSpec) -> bool:
    """Whether a client of 0.1 submitted the job. Every later one records the umask."""
    return spec.umask is None


def is_parallel_universe(spec: JobSpec) -> bool:
    """Whether it is a job of HTCondor whose program runs once for each of its tasks."""
    return spec.dialect == "htcondor" and spec.attributes.get(HTCONDOR_PARALLEL) == "true"


def needs_launchers(spec: JobSpec) -> bool:
    """Whether the job has `srun`, `pbsdsh` and a stand-in for ssh on its PATH, whichever nodes it gets."""
    return bool(spec.spread and spec.spread.least_nodes > 1) or (spec.tasks > 1 and spec.dialect != "slurm")
