"""What a worker, the readers of job files and the other schedulers' commands must agree on."""

from jobtrail.events.spec import JobSpec

SLURM_IDS_PER_ARRAY = 10**10
"""Above any index. A task's SLURM_JOB_ID is its submission's number times this, plus its index."""
SLURM_USUAL_PARTITION = "main"
PBS_USUAL_QUEUE = "batch"
"""Both for a job that is in no partition."""

HTCONDOR_THREAD_VARIABLES = (
    "CUBACORES", "GOMAXPROCS", "JULIA_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT", "ROOT_MAX_THREADS", "TF_LOOP_PARALLEL_ITERATIONS",
    "TF_NUM_THREADS",
)  # fmt: skip
"""Each is the job's number of CPUs, unless the job sets it."""


def is_from_first_release(spec: JobSpec) -> bool:
    """Whether a client of 0.1 submitted the job. Every later one records the umask."""
    return spec.umask is None
