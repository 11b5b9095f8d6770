"""How an attempt begins."""

from jobtrail.events.catalog import Matched
from jobtrail.events.errors import Refused
from jobtrail.events.ids import AttemptId, JobId, system_actor
from jobtrail.events.nodes import Allocation
from jobtrail.projections.memory.state import PoolState

SCHEDULER = system_actor("scheduler")


def match(
    state: PoolState, job_id: JobId, shares: tuple[Allocation, ...], limits: tuple[tuple[str, int], ...]
) -> Matched:
    """Validates the scheduler's proposal against the state, so that a fault in its indexes cannot reach the log."""
    submission, job = state.queue.job(job_id) or (None, None)
    if not (submission and job and job.is_ready) or submission.throttled:
        raise Refused("conflict", f"job {job_id} may not start")
    for share in shares:
        node = state.nodes[share.node]
        if not node.is_open or any(amount > node.free.get(name, 0) for name, amount in share.resources.items()):
            raise Refused("conflict", f"node {node.name} has no room for job {job_id}")
    attempt = AttemptId(job_id.submission, job_id.index, job.attempts + 1)
    tasks = sum(share.tasks or 0 for share in shares) if len(shares) > 1 else submission.specs[job.spec_at].tasks
    return Matched(attempt, shares[0].node, shares, tasks, limits, actor=SCHEDULER, cause=submission.cause)
