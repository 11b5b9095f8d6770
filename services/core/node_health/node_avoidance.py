"""The nodes that a job stays away from, though they suit it.

A quarantine is absolute. The rest are preferences, which give way when no other node could take the job, so that it
always has one. From the weakest: a retry avoids any node whose latest job of this submission has failed, those where
it has failed itself, and the last of those; and every job avoids the nodes that its submission shuns, and those that
lack its owner's Unix account.

A shunned node gets one job as a trial if nothing else can tell its fault from that of the jobs which failed there.
"""

from collections.abc import Callable

from jobtrail.events.ids import SECOND_US
from jobtrail.projections.memory.jobs import Submission
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.scheduler.backlog import Cohort

Avoids = Callable[[Node], bool]
"""A test for the nodes that a job stays away from."""


def trial_since_us(state: PoolState, submission: Submission, node: Node) -> int | None:
    """Since when the node has been on trial for this submission. None if it is not, or its trial has failed."""
    failure_stats, policy = submission.failure_stats, state.policy.black_holes
    if not (failure_stats and failure_stats.streaks and failure_stats.successes and policy.enabled):
        return None
    return None if failure_stats.failed_trial(node.name) else failure_stats.trial_since_us(node.name, policy.failures)


def awaits_trial(state: PoolState, submission: Submission, node: Node) -> bool:
    """Whether the node's next job of this submission is its trial. It has one at a time."""
    if (since_us := trial_since_us(state, submission, node)) is None:
        return False
    return all(
        attempt.submission != submission.id or share.matched_us < since_us for attempt, share in node.attempts.items()
    )


def avoidance(state: PoolState, cohort: Cohort, now_us: int) -> Avoids:
    """The widest of the cohort's preferences that leaves it a node, or else the quarantines alone."""
    owner, policy = cohort.submission.owner, state.policy.black_holes
    failure_stats = state.queue.failure_stats(cohort.submission)

    def is_quarantined(node: Node) -> bool:
        return bool(node.quarantines) and node.bars(owner)

    def cannot_launch(node: Node) -> bool:
        return owner in node.lacks_accounts_of or is_quarantined(node)

    has_a_choice = owner in state.users_lacking_accounts and cohort.shape.is_satisfiable_without(cannot_launch)
    is_barred = cannot_launch if has_a_choice else is_quarantined
    if not (cohort.failed_on or (failure_stats and failure_stats.streaks)):
        return is_barred

    def is_shunned(node: Node) -> bool:
        if not (policy.enabled and failure_stats and failure_stats.is_suspect(node.name, policy.failures)):
            return is_barred(node)
        if not cohort.failed_on and awaits_trial(state, cohort.submission, node):
            return is_barred(node)
        # An owner's later jobs may be another program, so they get to try the node again.
        latest = failure_stats.streaks[node.name][-1]
        is_stale = failure_stats.is_mixed and now_us - latest.time_us > policy.cool_down_s * SECOND_US
        return not is_stale or is_barred(node)

    def has_failed_this_job(node: Node) -> bool:
        return node.name in cohort.failed_on or is_shunned(node)

    def has_failed_lately(node: Node) -> bool:
        return bool(failure_stats and node.name in failure_stats.streaks) or has_failed_this_job(node)

    def failed_this_job_last(node: Node) -> bool:
        return node.name == cohort.failed_on[-1] or is_shunned(node)

    preferences: tuple[Avoids, ...] = (is_shunned,)
    if cohort.failed_on:
        preferences = (has_failed_lately, has_failed_this_job, failed_this_job_last, is_shunned)
    return next((avoids for avoids in preferences if cohort.shape.is_satisfiable_without(avoids)), is_barred)
