"""Quarantines black holes and probes them again, and holds an array that has failed too often."""

from collections.abc import Iterator

from jobtrail.events.catalog import AttemptEnded, Event, Held, Matched, NodeQuarantined
from jobtrail.events.ids import Span, system_actor
from jobtrail.projections.memory.jobs import Change, Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import in_chunks
from jobtrail.services.core.node_health import quarantine

MAX_FAILS_ACTOR = system_actor("max-fails")


class FailureWatcher:
    def __init__(self, state: PoolState) -> None:
        self._state = state
        self._troubled: dict[int, Submission] = {}
        self._awaiting_proof: dict[int, tuple[int, Submission]] = {}
        """With the time for their next review."""
        self._failing: dict[int, tuple[Submission, int, str]] = {}
        self.due_us = self._probe_us = quarantine.next_probe_us(state)

    def observe(self, event: Event, changes: list[Change]) -> None:
        if isinstance(event, AttemptEnded):
            submission, job = changes[0].submission, changes[0].new
            if (failure_stats := self._state.queue.failure_stats(submission)) and failure_stats.streaks:
                self._troubled[submission.id], self.due_us = submission, 0
            most = submission.specs[job.spec_at].max_fails
            if job.state == "failed" and most is not None and submission.failed >= most:
                self._failing[submission.id], self.due_us = (
                    (submission, most, f"{event.attempt.job}: {event.reason}"),
                    0,
                )
        elif isinstance(event, Matched) and changes[0].new.node_faults:  # it may have failed a trial
            self._troubled[event.attempt.submission], self.due_us = changes[0].submission, 0
        elif isinstance(event, NodeQuarantined):
            self._probe_us = self.due_us = 0

    def act(self, now_us: int) -> Iterator[Event]:
        for number in [number for number, (due_us, _) in self._awaiting_proof.items() if due_us <= now_us]:
            self._troubled[number] = self._awaiting_proof.pop(number)[1]
        while self._troubled:
            number, submission = self._troubled.popitem()
            yield from quarantine.review(self._state, submission, now_us)
            if proof_us := quarantine.next_proof_us(self._state, submission, now_us):
                self._awaiting_proof[number] = proof_us, submission
        while self._failing:
            submission, most, last = self._failing.popitem()[1]
            runs = (run for run in submission.live.runs if all(hold.kind != "system" for hold in run[2].holds))
            spans = [Span(submission.id, first, last) for first, last, _ in runs]
            reason = (
                f"{submission.failed:,} of its submission's jobs failed, with --max-fails {most:,}; the last was {last}"
            )
            yield from (
                Held(jobs, "system", actor=MAX_FAILS_ACTOR, reason=reason, cause=submission.cause)
                for jobs in in_chunks(spans)
            )
        if self._probe_us is not None and self._probe_us <= now_us:
            yield from quarantine.probes(self._state, now_us)
            self._probe_us = quarantine.next_probe_us(self._state)
        moments = (self._probe_us, *(due_us for due_us, _ in self._awaiting_proof.values()))
        self.due_us = min((moment_us for moment_us in moments if moment_us is not None), default=None)
