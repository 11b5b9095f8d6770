"""Black holes: nodes that fail the jobs which others complete.

A streak of failures alone proves little, as some jobs are broken and some fail by chance. It only makes the scheduler
shun the node for that submission. A failure becomes evidence once the same job has succeeded elsewhere or, if it had
no retry, once other jobs of its submission have. The node is quarantined when chance would hardly have given that much.

Bad inputs are no matter of chance, though: they lie together, and so do the jobs that a node takes one after another.
So neighbours that had no retry are one piece of evidence, however many. A trial settles it: the node gets a job from
the far end of the array, and if that fails there, it goes again elsewhere. It is proof once it has succeeded, or
has run there for far longer than the jobs took to fail. With no job left for one, the failures' places decide.
The wait for that verdict costs no job: whatever fails on the node meanwhile goes again elsewhere too.
"""

from collections.abc import Iterator
from itertools import pairwise

from jobtrail.events import limits
from jobtrail.events.catalog import Event, Evidence, NodeProbed, NodeQuarantined, NodeResumed, Refunded
from jobtrail.events.ids import SECOND_US, AttemptId, JobId, Span, abbreviated, merged, system_actor
from jobtrail.events.workers import Result
from jobtrail.projections.memory.health import Failure, FailureStats
from jobtrail.projections.memory.jobs import Queue, Submission
from jobtrail.projections.memory.nodes import EVERYBODY, Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import SPANS_PER_EVENT, in_batches

BLACK_HOLE_ACTOR = system_actor("black-hole")

_FALSE_ALARMS = 0.003  # that chance may be expected to raise in one submission
_PROOF_WEIGHT = 4  # of a job that has itself succeeded elsewhere, against one that had no retry
_EVIDENCE_SHOWN = 20
_OUTLIVED_BY, _SLOW_START_US = 3, 5 * SECOND_US  # as the other node may be a slower one
_NEIGHBOURHOOD = 100  # submissions
_LONGEST_COOL_DOWN_S = 86_400


def review(state: PoolState, submission: Submission, now_us: int) -> Iterator[Event]:
    """Quarantines each node against which the submission's failures have become evidence enough.

    Record each event before asking for the next.
    """
    policy, failure_stats = state.policy.black_holes, state.queue.failure_stats(submission)
    if not (policy.enabled and failure_stats and failure_stats.successes):
        return
    # A submission that has ended keeps its streaks on nodes that have been removed since.
    for node in [state.nodes[name] for name in failure_stats.streaks if name in state.nodes]:
        evidence = _evidence(state.queue, submission, failure_stats, node, policy.failures, now_us)
        if not evidence or node.quarantine_for(submission.owner):
            continue
        recently_us = now_us - policy.window_s * SECOND_US
        succeeding = [owner for owner, at_us in node.successes.items() if at_us >= recently_us]
        user = submission.owner if succeeding else EVERYBODY
        if submission.owner not in succeeding and _may_quarantine(state, node, user):
            yield from _quarantine(state, failure_stats, node, user, evidence, now_us)


def awaits_verdict(state: PoolState, submission: Submission, node: Node) -> bool:
    """Whether the node's streak is beyond chance, so that only bad inputs could still clear it."""
    policy, failure_stats = state.policy.black_holes, state.queue.failure_stats(submission)
    if not (policy.enabled and failure_stats and failure_stats.successes):
        return False
    suspects = sum(len(streak) >= policy.failures for streak in failure_stats.streaks.values())
    if suspects > max(1, policy.max_share * len(state.nodes)):
        return False  # the jobs are the likelier cause
    length = len(_settled(failure_stats, node.name, policy.failures))
    return length >= policy.failures and failure_stats.streaks_by_chance(length) < _FALSE_ALARMS


def after_probe(
    state: PoolState, node: Node, attempt: AttemptId, result: Result, error: str, now_us: int
) -> list[Event]:
    """The events that follow the end of a probe: the node resumes, or its quarantine is renewed."""
    events: list[Event] = []
    for user, quarantine in node.quarantines.items():
        if quarantine.probe != attempt or result.ending not in ("exited", "launch_failed"):
            continue
        if result.hook_failure and result.hook_failure.hook == "prolog":  # the probe was never made
            continue
        if result.exit_code == 0:
            reason = f"the probe {attempt.job} succeeded"
            events.append(
                NodeResumed(node.name, user or None, actor=BLACK_HOLE_ACTOR, reason=reason, cause=quarantine.at)
            )
            continue
        until_us = _cool_down_us(state, quarantine.times, now_us)
        reason = f"the probe {attempt.job} failed too ({error})"
        evidence = (Evidence(attempt, error),)
        events.append(
            NodeQuarantined(
                node.name, until_us, evidence, user or None, actor=BLACK_HOLE_ACTOR, reason=reason, cause=quarantine.at
            )
        )
    return events


def probes(state: PoolState, now_us: int) -> list[NodeProbed]:
    """An event for each quarantine whose cool-down is over, which lets one job try the node."""
    return [
        NodeProbed(node.name, user or None, actor=BLACK_HOLE_ACTOR, reason="its cool-down is over", cause=quarantine.at)
        for node in state.nodes.values()
        for user, quarantine in node.quarantines.items()
        if not quarantine.is_probing and quarantine.until_us <= now_us
    ]


def next_proof_us(state: PoolState, submission: Submission, now_us: int) -> int | None:
    """When a `review` of the submission may next find more, though nothing has happened."""
    failure_stats = submission.failure_stats
    if not failure_stats:
        return None
    moments = (_outlived_us(state.queue, failure_stats, node) for node in failure_stats.streaks)
    return min((moment_us for moment_us in moments if moment_us and moment_us > now_us), default=None)


def next_probe_us(state: PoolState) -> int | None:
    quarantines = (each for node in state.nodes.values() for each in node.quarantines.values())
    return min((each.until_us for each in quarantines if not each.is_probing), default=None)


def _evidence(
    queue: Queue, submission: Submission, failure_stats: FailureStats, node: Node, least: int, now_us: int
) -> list[Failure]:
    """The failures that show the node to be a black hole: at least `least` of them, or none."""
    streak, settled = failure_stats.streaks.get(node.name, []), _settled(failure_stats, node.name, least)
    if len(streak) < least:
        return []
    proofs = sum(failure.later_outcome == "succeeded" for failure in settled)
    trial, outlived_us = failure_stats.failed_trial(node.name), _outlived_us(queue, failure_stats, node.name)
    if trial and outlived_us is not None and outlived_us <= now_us:
        settled, proofs = [*settled, trial], proofs + 1
    by_chance = failure_stats.streaks_by_chance(len(settled)) / _PROOF_WEIGHT**proofs
    if failure_stats.is_mixed and streak[0].is_beside_success:
        by_chance /= failure_stats.failure_rate  # the streak has outlasted a success, so it takes one failure more
    if len(settled) < least or by_chance >= _FALSE_ALARMS:
        return []
    if proofs:
        return settled
    if not failure_stats.is_mixed and _may_have_a_trial(submission, node):  # only an array's node gets one
        return []
    jobs = sorted(failure.attempt.job for failure in settled)
    clusters = 1 + sum(_has_success_between(queue, submission.owner, *pair) for pair in pairwise(jobs))
    if failure_stats.is_mixed:
        # Beside a success on the node, the jobs that it had at once do not show that it broke.
        began_since = sum(each.time_us - each.ran_us >= streak[0].time_us for each in settled)
        return settled if clusters >= 2 and (began_since >= least - 1 or not streak[0].is_beside_success) else []
    return settled if clusters >= least or _failed_all_it_was_given(failure_stats, node.name, least) else []


def _settled(failure_stats: FailureStats, node: str, least: int) -> list[Failure]:
    """The failures of a streak that speak against its node: the job has succeeded elsewhere, or others like it have."""
    streak = failure_stats.streaks.get(node, [])
    are_alike = bool(streak) and failure_stats.are_alike(node, least)
    outcomes = ("succeeded", "final", "excused") if are_alike else ("succeeded",)
    return [each for each in streak if each.later_outcome in outcomes]


def _may_have_a_trial(submission: Submission, node: Node) -> bool:
    """Whether a job of the submission runs on the node, or is still waiting and could."""
    if any(attempt.submission == submission.id for attempt in node.attempts):
        return True
    return any(job.state == "pending" for _, _, job in reversed(submission.live.runs))


def _failed_all_it_was_given(failure_stats: FailureStats, node: str, least: int) -> bool:
    """Whether the failures are just the jobs that the node got at once. Bad inputs would hardly lie so exactly."""
    streak = failure_stats.streaks[node]
    together = sum(failure.time_us - failure.ran_us < streak[0].time_us for failure in streak)
    if failure_stats.flukes or together < least or any(failure.is_beside_success for failure in streak):
        return False
    neighbours = {failure.attempt.index + step for failure in streak for step in (-1, 1)}
    elsewhere = (failure for name, other in failure_stats.streaks.items() if name != node for failure in other)
    return not any(failure.attempt.index in neighbours for failure in elsewhere)


def _outlived_us(queue: Queue, failure_stats: FailureStats, node: str) -> int | None:
    """When the job that failed the node's trial will have run elsewhere for long enough, if it runs there."""
    trial = failure_stats.failed_trial(node)
    found = queue.job(trial.attempt) if trial else None
    if not found:
        return None
    _, job = found
    if job.node in (None, node):
        return None
    longest_us = max(failure.ran_us for failure in failure_stats.streaks[node])
    return job.entered_us + _OUTLIVED_BY * longest_us + _SLOW_START_US


def _has_success_between(queue: Queue, owner: str, low: JobId, high: JobId) -> bool:
    """Whether a job of the owner between these two has completed. Jobs far apart are taken to have one."""
    if high.submission - low.submission > _NEIGHBOURHOOD:
        return True
    for number in range(low.submission, high.submission + 1):
        first = low.index if number == low.submission else 0
        last = high.index if number == high.submission else limits.HIGHEST_INDEX
        if any((whose, state) == (owner, "completed") for _, whose, state in queue.ended(Span(number, first, last))):
            return True
    return False


def _may_quarantine(state: PoolState, node: Node, user: str) -> bool:
    """Whether the user would still have a node, and the quarantined ones would stay within `max_share`."""
    present = [each for each in state.nodes.values() if each.lost is None]
    closed = sum(each.quarantine_for(user) is not None for each in present)
    has_another = any(each.is_open and each is not node and not each.quarantine_for(user) for each in present)
    return has_another and (not closed or closed + 1 <= state.policy.black_holes.max_share * len(present))


def _quarantine(
    state: PoolState, accusing: FailureStats, node: Node, user: str, evidence: list[Failure], now_us: int
) -> Iterator[Event]:
    """The quarantine, and then a refund of the retries that the node has cost."""
    concerned = [accusing, *(each for each in state.queue.all_failure_stats(user or None) if each is not accusing)]
    victims = [failure for failure_stats in concerned for failure in failure_stats.streaks.get(node.name, ())]
    failed = merged(Span.of(failure.attempt) for failure in victims if failure.later_outcome == "final")
    reason = (
        f"{len(evidence)} jobs in a row failed here ({evidence[-1].error[:200]}), while such jobs succeed elsewhere"
    )
    if failed:
        reason += f"; `jobtrail resubmit --state failed --node {node.name}` runs {abbreviated(failed)} again"
    shown = tuple(
        Evidence(each.attempt, each.error, each.later_outcome == "succeeded") for each in evidence[:_EVIDENCE_SHOWN]
    )
    until_us = _cool_down_us(state, 0, now_us)
    yield NodeQuarantined(
        node.name, until_us, shown, user or None, tuple(failed[:SPANS_PER_EVENT]), actor=BLACK_HOLE_ACTOR, reason=reason
    )
    owed = (Span.of(each.attempt) for each in victims if each.cost_a_retry and state.queue.job(each.attempt))
    cause, reason = node.quarantines[user].at, f"its failure on {node.name} was that node's fault"
    yield from (Refunded(jobs, actor=BLACK_HOLE_ACTOR, reason=reason, cause=cause) for jobs in in_batches(owed))


def _cool_down_us(state: PoolState, times: int, now_us: int) -> int:
    """When a quarantine ends that was imposed so many times before. Each lasts twice as long as the last."""
    first_s = state.policy.black_holes.cool_down_s
    return now_us + min(first_s << min(times, 30), max(first_s, _LONGEST_COOL_DOWN_S)) * SECOND_US
