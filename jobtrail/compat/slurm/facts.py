"""What several listings say of a job in the same words."""

from collections import Counter

from jobtrail import hosts
from jobtrail.client.dependencies import slurm_pair
from jobtrail.compat.slurm.jobs import Job
from jobtrail.events import sizes
from jobtrail.events.spec import CPUS, GPU_MODEL_PREFIX, GPUS, MEMORY, Resources, is_gpu
from jobtrail.units import format_size

NULL = "(null)"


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


def node_range(job: Job) -> str:
    """Like `2-4`, until it has its nodes."""
    most = job.spec.spread.most_nodes if job.spec.spread else None
    return f"{nodes(job)}-{most}" if most and not job.run.node else str(nodes(job))


def node_list(job: Job) -> str:
    return hosts.shown(job.run.nodes)


def has_memory_per_cpu(job: Job) -> bool:
    return job.spec.spread is not None and MEMORY in job.spec.spread.per_task


def least_memory(job: Job) -> str:
    """Of a node, or of a CPU if it goes with the tasks."""
    amount = job.spec.resources.get(MEMORY, 0)
    return _size(-(-amount // job.spec.demand[CPUS]) if has_memory_per_cpu(job) else amount)


def requested_memory(job: Job) -> str:
    return _size(sizes.in_all(job.spec).resources.get(MEMORY, 0))


def requested_tres(job: Job) -> str:
    return _tres(sizes.in_all(job.spec).demand, sizes.least_nodes(job.spec))


def tres(job: Job) -> str:
    """What it has, or else asks for."""
    if not job.run.shares:
        return requested_tres(job)
    amounts: Counter[str] = Counter()
    for share in job.run.shares:
        amounts.update(share.resources)
    return _tres(amounts, nodes(job))


def _tres(amounts: Resources, nodes: int) -> str:
    size = MEMORY in amounts and _size(amounts[MEMORY])
    found = {"cpu": amounts[CPUS], "mem": size, "node": nodes, "billing": amounts[CPUS], "gres/gpu": amounts.get(GPUS)}
    return ",".join(f"{name}={amount}" for name, amount in found.items() if amount)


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


def eligible_us(job: Job) -> int:
    return max(job.run.submitted_us, job.spec.begin_us or 0)


def restarts(job: Job) -> int:
    return job.run.attempts - bool(job.run.node)
