"""Removes an interactive job whose client has fallen silent, whether the job waits or runs."""

from jobtrail.events.catalog import Event, Removed, Submitted
from jobtrail.events.ids import SECOND_US, JobId, Span
from jobtrail.events.limits import CLIENT_SILENCE_S
from jobtrail.projections.lifecycle import CLIENT_LOSS_ACTOR
from jobtrail.projections.memory.jobs import Change
from jobtrail.projections.memory.state import PoolState


class ClientLeases:
    """The watcher that counts the seconds of each client's silence.

    It counts its own turns, and does not compare times. While the controller is frozen or cut off from the bus it has
    no turn, and no client can be heard. A new leader begins every count anew.
    """

    def __init__(self, state: PoolState) -> None:
        self._state = state
        self._sessions: dict[JobId, tuple[str, str]] = {}
        """The owner and the session of each interactive job."""
        self._silent_s: dict[tuple[str, str], int] = {}
        for submission in state.queue.submissions.values():
            for spec in submission.specs.values():
                if spec.session:
                    self._sessions[JobId(submission.id, 0)] = submission.owner, spec.session
        self.due_us: int | None = 0 if self._sessions else None

    def observe(self, event: Event, changes: list[Change]) -> None:
        if type(event) is Submitted and event.spec.session:
            self._sessions[JobId(event.jobs[0].submission, 0)] = event.owner, event.spec.session
            self.due_us = self.due_us or 0

    def hear(self, user: str, session: str) -> None:
        self._silent_s.pop((user, session), None)

    def act(self, now_us: int) -> list[Removed]:
        removals = []
        self._silent_s = {key: self._silent_s.get(key, 0) + 1 for key in self._sessions.values()}
        for job_id, key in list(self._sessions.items()):
            submission, job = self._state.queue.job(job_id) or (None, None)
            if not (submission and job) or job.stop == "removal":
                del self._sessions[job_id]
            elif self._silent_s[key] > CLIENT_SILENCE_S:
                reason = f"its client was silent for over {CLIENT_SILENCE_S} s"
                removals.append(
                    Removed((Span.of(job_id),), actor=CLIENT_LOSS_ACTOR, reason=reason, cause=submission.cause)
                )
        self.due_us = now_us + SECOND_US if self._sessions else None
        return removals
