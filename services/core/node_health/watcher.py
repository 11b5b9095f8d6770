"""Quarantines black holes and probes them again."""

from collections.abc import Iterator

from jobtrail.events.catalog import AttemptEnded, Event, Matched, NodeQuarantined
from jobtrail.projections.memory.jobs import Change, Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.node_health import quarantine


class NodeHealthWatcher:
    def __init__(self, state: PoolState) -> None:
        self._state = state
        self._troubled: dict[int, Submission] = {}
        self._awaiting_proof: dict[int, tuple[int, Submission]] = {}
        """Submissions whose evidence grows with time alone, each with the time for its next review."""
        self.due_us = self._probe_us = quarantine.next_probe_us(state)

    def observe(self, event: Event, changes: list[Change]) -> None:
        if isinstance(event, AttemptEnded):
            submission = changes[0].submission
            if (failure_stats := self._state.queue.failure_stats(submission)) and failure_stats.streaks:
                self._troubled[submission.id], self.due_us = submission, 0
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
        if self._probe_us is not None and self._probe_us <= now_us:
            yield from quarantine.probes(self._state, now_us)
            self._probe_us = quarantine.next_probe_us(self._state)
        moments = (self._probe_us, *(due_us for due_us, _ in self._awaiting_proof.values()))
        self.due_us = min((moment_us for moment_us in moments if moment_us is not None), default=None)
