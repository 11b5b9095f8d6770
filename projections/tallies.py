"""What a summary counts jobs by. The views store their tallies under this key."""

from jobtrail.events.queries import JobRun
from jobtrail.events.spec import FINAL_STATES, JobState
from jobtrail.projections.lifecycle import Job

NO_EXIT_CODE = -1


def tally_key(job: Job | JobRun, reason: str) -> tuple[int, JobState, str, int]:
    """All that a summary tells jobs apart by: whether one is live, its state, its failure and its exit code.

    `reason` is why it last ended. Only a job that has failed, or that the system holds, has a failure.
    """
    state = job.state
    if state == "completed":
        return 0, state, "", job.exit_code or 0
    if state == "failed":
        return 0, state, reason, NO_EXIT_CODE if job.exit_code is None else job.exit_code
    failure = ""
    for hold in job.holds if state == "held" else ():
        if hold.kind == "system":
            failure = hold.reason or "held by the system"
    return int(state not in FINAL_STATES), state, failure, NO_EXIT_CODE
