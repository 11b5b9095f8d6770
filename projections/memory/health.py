"""How alike jobs have fared on each node: the evidence by which a black hole is told from bad luck.

Jobs are alike if they are of one submission. A small submission is too little to go on, so all the small ones of one
owner count together.
"""

from itertools import pairwise
from typing import Literal

from msgspec import Struct, field

from jobtrail.events.ids import AttemptId

SMALL_SUBMISSION = 20

_LONGEST_STREAK = 1000
_HALVED_AFTER = 20_000  # attempts, so that an owner's distant past fades


class Failure(Struct, array_like=True, gc=False):
    """One failed attempt in a node's streak."""

    attempt: AttemptId
    error: str
    time_us: int
    cost_a_retry: bool
    failed_before_on: tuple[str, ...]
    later_outcome: Literal["unknown", "final", "excused", "succeeded"]
    """What became of the job: it tries again, it failed for good, it would have but for its node's pending verdict,
    or it has since succeeded elsewhere."""
    successes_before: int = 0
    ran_us: int = 0
    is_trial: bool = False
    is_beside_success: bool = False
    """Whether a job of its owner that ran on the node at the same time has completed."""


class FailureStats(Struct, array_like=True, gc=False):
    """The successes and failures of alike jobs, with each node's current streak of failures."""

    is_mixed: bool = False
    """Whether it counts an owner's small submissions together, which may well be different programs."""
    successes: int = 0
    failures: int = 0
    flukes: int = 0
    """Failures that were not the node's fault, as it went on to succeed, or the job failed on such a node too."""
    streaks: dict[str, list[Failure]] = field(default_factory=dict)
    """For each node, the failures since its last success."""

    @property
    def failure_rate(self) -> float:
        """The chance that such a job fails on a good node, by Laplace's rule of succession."""
        return (self.flukes + 1) / (self.successes + self.flukes + 2)

    def streaks_by_chance(self, length: int) -> float:
        """How many streaks of this length good nodes may be expected to have made by now."""
        return (self.successes + self.failures) * self.failure_rate**length

    def is_suspect(self, node: str, threshold: int) -> bool:
        """Whether the node's streak is long, and longer than chance should have made any by now."""
        length = len(self.streaks.get(node, ()))
        if length < threshold:
            return False
        return self.flukes < threshold or self.streaks_by_chance(length) < 1

    def trial_since_us(self, node: str, threshold: int) -> int | None:
        """Since when the node has been suspect for jobs of one array that had no retry, and may have had bad inputs.

        Only an attempt that began there since then can speak for or against it.
        """
        if self.is_mixed or not self.is_suspect(node, threshold):
            return None
        first = self.streaks[node][:threshold]
        return first[-1].time_us if all(failure.later_outcome == "final" for failure in first) else None

    def doubted_since_us(self, node: str, threshold: int) -> int | None:
        """Since when the node's streak has been such that an attempt which began there earlier cannot end it.

        For small submissions, that is a streak with gaps, whose verdict waits for the jobs that ran in those.
        """
        if not self.is_mixed:
            return self.trial_since_us(node, threshold)
        if not (self.is_suspect(node, threshold) and self.are_alike(node, threshold)):
            return None
        streak = self.streaks[node]
        numbers = sorted(failure.attempt.submission for failure in streak)
        has_gaps = any(later - earlier > 1 for earlier, later in pairwise(numbers))
        return streak[0].time_us if has_gaps else None

    def are_alike(self, node: str, threshold: int) -> bool:
        """Whether the jobs that failed on the node can be taken for the same program as those that succeed.

        A script that was broken for a while, and then mended, also makes a streak. But nothing succeeds during that.
        """
        streak = self.streaks[node]
        return not self.is_mixed or streak[-1].successes_before - streak[0].successes_before >= threshold

    def failed_trial(self, node: str) -> Failure | None:
        """The failure of a job that had no retry either, and went again to show whose fault that was."""
        return next((each for each in self.streaks.get(node, ()) if each.is_trial), None)

    def fail(self, node: str, failure: Failure) -> None:
        self.failures += 1
        failure.successes_before = self.successes
        if len(self.streaks.setdefault(node, [])) < _LONGEST_STREAK and not self._find(node, failure.attempt):
            self.streaks[node].append(failure)

    def succeed(self, node: str, attempt: AttemptId, failed_before_on: tuple[str, ...]) -> None:
        """Counts a success. It ends the node's streak, and is evidence against those on which the job failed before."""
        self.successes += 1
        for fluke in self.streaks.pop(node, ()):
            self.flukes += 1
            for earlier in fluke.failed_before_on:
                self._acquit(earlier, fluke.attempt)
        for earlier in failed_before_on:
            if failure := self._find(earlier, attempt):
                failure.later_outcome = "succeeded"
        if self.is_mixed and self.successes + self.failures > _HALVED_AFTER:
            self.successes, self.failures, self.flukes = self.successes // 2, self.failures // 2, self.flukes // 2

    def _acquit(self, node: str, attempt: AttemptId) -> None:
        """Takes the job's failure out of the node's streak, as it has also failed on a node that proved good."""
        if failure := self._find(node, attempt):
            self.flukes += 1
            self.streaks[node].remove(failure)
            if not self.streaks[node]:
                del self.streaks[node]

    def _find(self, node: str, attempt: AttemptId) -> Failure | None:
        job = attempt.job
        return next((each for each in self.streaks.get(node, ()) if each.attempt.job == job), None)
