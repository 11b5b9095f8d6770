"""What a worker knows of one attempt."""

from dataclasses import dataclass, field

import anyio

from jobtrail.events.workers import Ending, Report, Result
from jobtrail.services.worker.shepherd.messages import (
    NO_LEASE,
    Lease,
    Serve,
)
from jobtrail.services.worker.system import Shepherd


@dataclass(slots=True)
class Attempt:
    """One attempt on this node, from its assignment until its result is in the log."""

    report: Report
    shepherd: Shepherd | None = None
    lease: Lease = NO_LEASE
    """The lease as its shepherd knows it."""
    stop: Ending | None = None
    stopped_s: float = float("inf")
    spares_outputs: bool = False
    assigned_s: float = 0
    waiting: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    """Cancels the wait for its account and its environment, or for its inputs."""
    staging_out: anyio.CancelScope | None = None
    launch_due_s: float = float("inf")
    """When its shepherd should have started the job, or given up."""
    on_disk: bool = False
    cores: tuple[int, ...] = ()
    gpus: tuple[str, ...] = ()
    is_in_prolog: bool = False
    """Whether the site's prolog runs. A stop waits for it, as one that is cut short may leave the node half set up."""
    epilog_variables: dict[str, str] | None = None
    """Set while the site's epilog is owed."""
    has_streams: bool = True
    """False under a shepherd of version 0.1, which would die of a `Serve`."""
    client: tuple[str, str] | None = None
    """The session and the owner, if it is an interactive job that has no other node."""
    outcome: Result | None = None
    """Set once its processes are gone. It goes into the report after the stage-out and the epilog."""

    @property
    def has_ended_by_itself(self) -> bool:
        """Whether its reported result is an exit that nothing forced, and that no fault followed."""
        result = self.report.result
        assert result
        return result.ending == "exited" and not (self.stop or result.failed_in or result.hook_failure)

    def serve(self, order: Serve) -> None:
        """Has its shepherd start an agent, if it still runs."""
        if self.shepherd and self.has_streams and not self.outcome:
            self.shepherd.send(order)
