"""What several listings say of a job in the same words."""

from collections import Counter
from collections.abc import Mapping

from jobtrail import hosts
from jobtrail.client.dependencies import slurm_pair
from jobtrail.compat.slurm.jobs import Job
from jobtrail.events import sizes
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.nodes import Allocation
from jobtrail.events.spec import CPUS, DISK, GPU_MODEL_PREFIX, GPUS, MEMORY, Resources, is_gpu
from jobtrail.units import format_size

NULL = "(null)"

_HIGHEST_PRIORITY = 2**32 - 1


def cpus(job: Job) -> int:
    """Those that it has, or else asks for."""
    return job.run.cpus(job.spec)


def cpus_per_task(job: Job) -> int:
    return job.spec.demand[CPUS] // job.spec.tasks


def least_cpus(job: Job) -> int:
    """On a node."""
    return sizes.smallest_share(job.spec).demand[CPUS]


def nodes(job: Job) -> int:
    """As many as it has, or else needs."""
    return len(job.run.nodes) or sizes.least_nodes(job.spec)


def most_nodes(job: Job) -> int:
    return len(job.run.nodes) or (job.spec.spread and job.spec.spread.most_nodes) or nodes(job)


def tasks_per_node(job: Job) -> int:
    """0 unless it has said."""
    return (job.spec.spread and job.spec.spread.tasks_per_node) or 0


def node_range(job: Job) -> str:
    """Like `2-4`, until it has its nodes."""
    most = job.spec.spread.most_nodes if job.spec.spread else None
    return f"{nodes(job)}-{most}" if most and not job.run.node else str(nodes(job))


def shares(job: Job) -> tuple[Allocation, ...]:
    """One for each node that it has."""
    whole = job.spec.resources | {CPUS: cpus(job)}
    return job.run.shares or tuple(Allocation(node, whole) for node in job.run.nodes)


def node_list(job: Job) -> str:
    return hosts.shown(job.run.nodes)


def has_memory_per_cpu(job: Job) -> bool:
    return job.spec.spread is not None and MEMORY in job.spec.spread.per_task


def least_memory_mib(job: Job) -> int:
    """Of a node, or of a CPU if it goes with the tasks."""
    amount = job.spec.resources.get(MEMORY, 0)
    return -(-amount // job.spec.demand[CPUS]) if has_memory_per_cpu(job) else amount


def least_memory(job: Job) -> str:
    return _size(least_memory_mib(job))


def least_disk_mib(job: Job) -> int:
    return sizes.smallest_share(job.spec).resources.get(DISK, 0)


def requested_memory(job: Job) -> str:
    return _size(sizes.in_all(job.spec).resources.get(MEMORY, 0))


def requested_amounts(job: Job) -> dict[str, int]:
    """Under the names of Slurm's trackable resources."""
    return _as_tres(sizes.in_all(job.spec).demand, sizes.least_nodes(job.spec))


def amounts(job: Job) -> dict[str, int]:
    """What it has, or else asks for."""
    if not job.run.shares:
        return requested_amounts(job)
    sums: Counter[str] = Counter()
    for share in job.run.shares:
        sums.update(share.resources)
    return _as_tres(sums, nodes(job))


def _as_tres(resources: Resources, nodes: int) -> dict[str, int]:
    cpus = resources[CPUS]
    found = {"cpu": cpus, "mem": resources.get(MEMORY), "node": nodes, "billing": cpus, "gres/gpu": resources.get(GPUS)}
    return {name: amount for name, amount in found.items() if amount}


def requested_tres(job: Job) -> str:
    return tres_text(requested_amounts(job))


def tres(job: Job) -> str:
    return tres_text(amounts(job))


def tres_text(found: Mapping[str, int | None]) -> str:
    """Like `cpu=2,mem=1G`."""
    return ",".join(f"{name}={_size(amount) if name == 'mem' else amount}" for name, amount in found.items() if amount)


def tres_options(job: Job) -> dict[str, str]:
    """What it asked for in each of Slurm's ways. The variables of its spec tell which options it was given."""
    given, divided = job.spec.variables, job.spec.spread.per_task if job.spec.spread else ()
    for_a_node = gres({name: amount for name, amount in job.spec.resources.items() if name not in divided})

    def of_gpus(variable: str, joint: str = ":") -> str:
        return f"gres/gpu{joint}{given[variable]}" if variable in given else ""

    of_cpus = f"cpu={cpus_per_task(job)}" if "SLURM_CPUS_PER_TASK" in given else ""
    for_a_task = of_cpus, of_gpus("SLURM_GPUS_PER_TASK", "=")
    return {
        "tres-per-job": of_gpus("SLURM_GPUS"),
        "tres-per-node": ",".join(f"gres/{each}" for each in for_a_node),
        "tres-per-task": ",".join(filter(None, for_a_task)),
        "cpus-per-tres": of_gpus("SLURM_CPUS_PER_GPU"),
        "mem-per-tres": of_gpus("SLURM_MEM_PER_GPU"),
    }


def licenses(job: Job) -> str:
    return job.spec.variables.get("SLURM_JOB_LICENSES", "")


def features(job: Job) -> str:
    return job.attribute("ReqFeatures")


def oversubscribe(job: Job) -> str:
    return "NO" if job.spec.exclusive else "OK"


def command(job: Job) -> str:
    """Empty for `sbatch --wrap`, whose script has no file."""
    program = job.filled.argv[0]
    return "" if job.spec.script and program.endswith("/wrap") else program


def _size(mib: int) -> str:
    return format_size(mib) if mib else "0"


def gres(resources: Resources) -> list[str]:
    """The GPUs, like `gpu:a100:2`."""
    found = {name: count for name, count in resources.items() if is_gpu(name) and count}
    return [f"{'gpu' if name == GPUS else name.replace(GPU_MODEL_PREFIX, 'gpu:')}:{n}" for name, n in found.items()]


def dependency(job: Job) -> str:
    """Only while the job waits for it."""
    if not job.reason.startswith(("Dependency", "JobHeld")) or job.run.attempts:
        return NULL
    state = "failed" if job.reason == "DependencyNeverSatisfied" else "unfulfilled"
    clauses = (f"{kind}:{jobs}" if jobs else kind for kind, jobs in map(slurm_pair, job.spec.after))
    joint = "?" if any(each.is_alternative for each in job.spec.after) else ","
    return joint.join(f"{clause.replace('.', '_')}({state})" for clause in clauses) or NULL


def nice(job: Job) -> int:
    return max(0, -job.spec.priority)


def normalised(priority: int) -> float:
    return max(0, priority) / _HIGHEST_PRIORITY


def eligible_us(job: Job) -> int | None:
    """None while it is held, or waits for other jobs."""
    if job.state == "PENDING" and (job.run.holds or job.reason.startswith("Dependency")):
        return None
    return max(job.run.submitted_us, job.spec.begin_us or 0)


def considered_us(job: Job) -> int:
    """When the scheduler last had a say in it."""
    return job.run.started_us or job.run.entered_us or job.run.submitted_us


def planned_s(job: Job) -> int:
    """For how long it could have run, and did not."""
    since_us = eligible_us(job)
    return max(0, (job.run.started_us or job.run.ended_us or now_us()) - since_us) // SECOND_US if since_us else 0


def restarts(job: Job) -> int:
    """How many attempts came before the one that it has, or will have next."""
    return job.run.attempts - 1 if job.run.node else job.run.attempts
