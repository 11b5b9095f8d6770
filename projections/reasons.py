"""A job's reason in a few words, as far as the log tells it."""

from jobtrail.events.spec import StopReason
from jobtrail.events.wording import done_by
from jobtrail.projections.lifecycle import Job

_STOPPED: dict[StopReason, str] = {
    "hold": "held",
    "requeue": "requeued",
    "eviction": "evicted",
    "time_limit": "stopped",
    "removal": "removed",
}


def recorded_reason(job: Job) -> str:
    """Why the job is in its state. For a pending job it is why its last attempt ended: the scheduler knows the rest."""
    if job.holds and not job.stop:
        return "; ".join(done_by("held", hold.actor, hold.reason) for hold in job.holds)
    if not job.verdict:
        return ""
    if job.stop or job.state == "removed":
        return done_by(_STOPPED[job.stop or "removal"], job.verdict.actor, job.verdict.reason)
    return job.verdict.reason
