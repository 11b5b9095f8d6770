"""How an attempt begins."""

from jobtrail.events.catalog import Matched
from jobtrail.events.errors import Refused
from jobtrail.events.ids import AttemptId, system_actor
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.passes import Proposal

SCHEDULER = system_actor("scheduler")


def match(negotiator: Negotiator, proposal: Proposal) -> Matched:
    """Validates the scheduler's proposal against the state, so that a fault in its indexes cannot reach the log."""
    state, job_id, shares = negotiator.state, proposal.job, proposal.shares
    submission, job = state.queue.job(job_id) or (None, None)
    if not (submission and job and job.is_ready) or submission.throttled:
        raise Refused("conflict", f"job {job_id} may not start")
    for share in shares:
        node = state.nodes[share.node]
        room = node.room_for(job_id) if node.claims else node.free
        if not node.is_open or any(amount > room.get(name, 0) for name, amount in share.resources.items()):
            raise Refused("conflict", f"node {node.name} has no room for job {job_id}")
    spec = submission.specs[job.spec_at]
    return Matched(
        AttemptId(job_id.submission, job_id.index, job.attempts + 1),
        shares[0].node,
        shares,
        sum(share.tasks or 0 for share in shares) if len(shares) > 1 else spec.tasks,
        proposal.needs.limits,
        negotiator.charge_for(shares, proposal.needs),
        proposal.needs.qos,
        negotiator.estimate_s(submission.owner, spec),
        actor=SCHEDULER,
        cause=submission.cause,
    )
