"""What the beginning and the end of an attempt add to the evidence on its node."""

from jobtrail.events.catalog import AttemptEnded, Completed, Failed, Matched, Requeued
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.health import SMALL_SUBMISSION, Failure, FailureStats
from jobtrail.projections.memory.jobs import Change, Queue, Submission
from jobtrail.projections.memory.nodes import EVERYBODY, Node


def record(
    queue: Queue, nodes: dict[str, Node], event: Matched | AttemptEnded, change: Change, time_us: int, threshold: int
) -> None:
    """Adds the event to the evidence on its node, and keeps track of the node's probes.

    `threshold` is the policy's number of failures in a row that make a node suspect.
    """
    submission, shares = change.submission, change.new.shares if isinstance(event, Matched) else ()
    owner = submission.owner
    if change.old and not shares:
        shares = change.old.shares
    for share in shares:
        for user, quarantine in nodes[share.node].quarantines.items():
            if isinstance(event, Matched) and user in (EVERYBODY, owner):
                quarantine.probe = event.attempt
            elif quarantine.probe == event.attempt:
                quarantine.probe = None
    if isinstance(event, Matched) or not change.old:
        return

    if event.result.ending == "exited" and submission.specs[change.new.spec_at].session:
        return  # a shell ends with the code of whatever was typed last
    node = nodes[event.node]
    if len(shares) > 1 and not isinstance(event, Completed):
        if not (isinstance(event, Requeued) and event.at_fault):
            return  # a failure on several nodes says nothing about any one of them
        node = nodes[event.at_fault]
    known = queue.failure_stats(submission)
    doubted_since_us = known.doubted_since_us(node.name, threshold) if known else None
    if isinstance(event, Completed) and doubted_since_us and change.old.entered_us < doubted_since_us:
        failure_stats = _failure_stats(queue, submission)
        failure_stats.successes += 1  # it began before the node may have broken, so it clears nothing
        failure_stats.streaks[node.name][0].is_beside_success = True
    elif isinstance(event, Completed):
        node.successes[owner] = time_us
        _failure_stats(queue, submission).succeed(node.name, event.attempt, change.old.failed_on)
    elif _is_failure(event) and not (node.quarantine_for(owner) or owner in node.lacks_accounts_of):
        trial_since_us = known.trial_since_us(node.name, threshold) if known else None
        failure = _failure(event, change.old, node.successes.pop(owner, 0), trial_since_us, time_us)
        _failure_stats(queue, submission).fail(node.name, failure)
        node.has_failed_jobs = True


def forget(queue: Queue, node: str, user: str | None) -> None:
    """Drops the node's streaks, of one user or of all, as a verdict on it has used up the evidence."""
    for failure_stats in queue.all_failure_stats(user):
        failure_stats.streaks.pop(node, None)


def _failure(event: AttemptEnded, job: Job, succeeded_us: int, trial_since_us: int | None, time_us: int) -> Failure:
    """The entry for the node's streak. `job` is as it was before, and `succeeded_us` its owner's last success there."""
    error = event.result.error or f"exit code {event.result.exit_code}"
    cost_a_retry = isinstance(event, Requeued) and event.blame == "job"
    is_final = isinstance(event, Failed) and not job.failed_on
    failure = Failure(event.attempt, error, time_us, cost_a_retry, job.failed_on, "final" if is_final else "unknown")
    failure.ran_us = time_us - job.entered_us
    failure.is_beside_success = succeeded_us > job.entered_us
    if isinstance(event, Requeued) and not cost_a_retry:
        failure.is_trial = trial_since_us is not None and job.entered_us >= trial_since_us
        if event.result.ending == "exited" and not (failure.is_trial or job.failed_on):
            failure.later_outcome = "excused"
    return failure


def _failure_stats(queue: Queue, submission: Submission) -> FailureStats:
    if submission.size < SMALL_SUBMISSION:
        mixed, owner = queue.mixed_failure_stats, submission.owner
        return mixed.get(owner) or mixed.setdefault(owner, FailureStats(is_mixed=True))
    submission.failure_stats = submission.failure_stats or FailureStats()
    return submission.failure_stats


def _is_failure(event: AttemptEnded) -> bool:
    went_wrong = isinstance(event, Failed) or (isinstance(event, Requeued) and event.blame is not None)
    return went_wrong and event.result.ending in ("exited", "launch_failed") and event.result.exit_code != 0
