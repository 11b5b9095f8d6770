"""Why an attempt ended, and why jobs were held: each a code and its facts. These records are stored in the log.

Programs read these, and people read what `sentences` makes of them.
"""

from typing import Any, Literal

import msgspec

from jobtrail.events.phases import Phase
from jobtrail.events.record import Record


class Reason(Record, frozen=True, tag_field="code"):
    """Base of every reason. In JSON it is an object with a `code`."""

    @property
    def code(self) -> str:
        return str(self.__struct_config__.tag)

    def with_text(self, text: str) -> dict[str, Any]:
        """The reason as replies have it: its `code`, its facts, and its sentence as `text`."""
        facts: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))  # with lists, as a reader will have it
        return facts | {"text": text}


class Other(Reason, frozen=True, tag="other"):
    """What a reader is given in place of a reason that a later version has added. No log holds it."""


class Exited(Reason, frozen=True, tag="exited"):
    """The job's program exited by itself."""

    exit_code: int = 0


class KilledBySignal(Reason, frozen=True, tag="signalled"):
    """The job's program died of a signal that was not part of a stop."""

    signal: int


class TimeLimit(Reason, frozen=True, tag="time_limit"):
    """The job's time limit ran out, in this phase."""

    limit_s: int
    phase: Phase = "run"


class OutOfMemory(Reason, frozen=True, tag="out_of_memory"):
    """The job took more memory than it had asked for."""

    used_mib: int
    requested_mib: int


class OutOfDisk(Reason, frozen=True, tag="out_of_disk"):
    """The job's scratch folder held more than the disk that it had asked for."""

    used_mib: int
    requested_mib: int


class LaunchFailed(Reason, frozen=True, tag="launch_failed"):
    """The job's program never started."""

    error: str
    phase: Phase = "prolog"


class StageOutFailed(Reason, frozen=True, tag="stage_out_failed"):
    """The job's program exited, and not all its outputs came back."""

    error: str
    exit_code: int | None = None


class LostWithNode(Reason, frozen=True, tag="node_lost"):
    """The node's lease ran out, or what watched the attempt there died."""

    error: str


class NotStarted(Reason, frozen=True, tag="not_started"):
    """The attempt was taken back before its node had begun it."""


class Interruption(Reason, frozen=True):
    """Base of the endings that somebody asked for."""

    by: str
    """An actor."""


class StoppedForHold(Interruption, frozen=True, tag="held"):
    """A hold stopped the attempt."""


class StoppedForRequeue(Interruption, frozen=True, tag="requeued"):
    """The attempt was stopped so that the job would start anew."""


class Evicted(Interruption, frozen=True, tag="evicted"):
    """The node was needed: by a drain, by a reservation, or as its worker shut down."""


class Preempted(Reason, frozen=True, tag="preempted"):
    """The attempt made room for another job."""

    for_job: str
    for_user: str
    rule: Literal["qos", "quota"]
    claimant: str
    """The QOS that preempts, or the group whose quota was lent."""
    victim: str
    """The job's own QOS, or its own group."""


class Checkpointed(Reason, frozen=True, tag="checkpointed"):
    """The job's program exited with its checkpoint's code."""

    exit_code: int


class StoppedForRemoval(Interruption, frozen=True, tag="removed"):
    """The job was removed."""


class ClientLost(Reason, frozen=True, tag="client_lost"):
    """The job was interactive, and its client fell silent."""


WhyEnded = (
    Exited | KilledBySignal | TimeLimit | OutOfMemory | LaunchFailed | StageOutFailed | LostWithNode | NotStarted
    | StoppedForHold | StoppedForRequeue | Evicted | StoppedForRemoval | OutOfDisk | ClientLost | Preempted
    | Checkpointed | Other
)  # fmt: skip
SUCCESS = Exited()


class Requested(Reason, frozen=True, tag="requested"):
    """A person placed the hold."""


class RuleFired(Reason, frozen=True, tag="rule"):
    """A rule of the job's or of the pool's was true."""

    rule: str
    """Like `periodic_hold`."""


class DependencyFailed(Reason, frozen=True, tag="dependency_failed"):
    """A dependency can never be met, as the jobs that it names stand."""

    outcome: Literal["failed", "removed", "completed", "missing"]
    """What became of them. `missing` is for a dependency index by index that finds no job of the index."""
    jobs: str = ""


class MaxFails(Reason, frozen=True, tag="max_fails"):
    """As many jobs of the submission have failed as it allows."""

    failed: int
    most: int
    last_job: str
    last_reason: str


class TooManyLosses(Reason, frozen=True, tag="too_many_losses"):
    """So many attempts went wrong on their nodes that the job may be what brings them down."""

    attempts: int
    last_node: str
    last_error: str


class ReservationOver(Reason, frozen=True, tag="reservation_ended"):
    """The reservation in which the job was to run has ended."""

    reservation: str


class TooManyRanges(Reason, frozen=True, tag="too_many_ranges"):
    """The job's own rules have split its submission into more ranges than the limit."""

    most: int


class DagStuck(Reason, frozen=True, tag="dag_stuck"):
    """All that its DAG could run is held by the system, like this job."""

    step: str
    job: str


WhyHeld = (
    Requested | RuleFired | DependencyFailed | MaxFails | TooManyLosses | ReservationOver | TooManyRanges
    | LaunchFailed | OutOfMemory | OutOfDisk | StageOutFailed | DagStuck | Other
)  # fmt: skip
REQUESTED = Requested()

SkipCode = Literal[
    "already_held", "not_held", "admin_hold", "not_owner", "already_ended", "already_being_removed",
    "already_stopping", "already_waiting", "already_so", "already_resubmitted", "at_time_limit", "not_running",
    "stopping", "running", "admin_only", "not_failed", "no_requeue", "interactive", "dag_step", "no_failed_step",
    "never_twice", "dag_order", "owner_only", "not_admin", "not_ended", "redacted", "other",
]  # fmt: skip
"""Why a command left jobs alone."""
