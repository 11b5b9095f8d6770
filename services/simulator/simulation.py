"""The controller's own core under a virtual clock, with workers that do exactly as they are told."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from heapq import heappop, heappush

from msgspec import Struct, field

from jobtrail.events.catalog import Event, Matched, Stopping
from jobtrail.events.commands import AddUser, ApplyPolicy, Submit
from jobtrail.events.errors import Refused
from jobtrail.events.ids import SECOND_US, AttemptId, Position
from jobtrail.events.nodes import Allocation, NodeSpec
from jobtrail.events.policy import Policy
from jobtrail.events.spec import JobSpec
from jobtrail.events.versions import ALL_ABILITIES, Software
from jobtrail.events.workers import Heartbeat, Incarnation, Join, Report, Result
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.state_machine import Core

_FOUNDER = "simulator"
_WORKER = Incarnation("simulated", 1)
_SOFTWARE = Software("simulated", tuple(sorted(ALL_ABILITIES)))
_EXITED, _STOPPED = Result("exited", 0), Result("stopped")
_NEVER = 2**63
_PATIENCE_US = 90 * 86_400 * SECOND_US  # with nothing running or to come, only a reservation's end can still help


class Arrival(Struct, gc=False):
    """One submission, and what becomes of it."""

    at_us: int
    owner: str
    spec: JobSpec
    durations_us: list[int]
    """How long each job runs if nothing stops it."""
    throttle: int | None = None
    starts_us: dict[int, int] = field(default_factory=dict)
    """The start of each job's last attempt, by its index."""
    refusal: str | None = None
    preempted: int = 0
    """How many attempts of its jobs were."""


class _Journal:
    """A journal that keeps only what the workers must act on."""

    def __init__(self, time_us: int) -> None:
        self.time_us = time_us
        self.orders: list[Matched | Stopping] = []
        self._size = 0

    def add(self, event: Event) -> Position:
        if isinstance(event, (Matched, Stopping)):
            self.orders.append(event)
        self._size += 1
        return Position(self._size, 0)


class Simulation:
    """A pool with these nodes and users, on which a workload is played."""

    def __init__(
        self, policy: Policy, nodes: Mapping[str, NodeSpec], users: Mapping[str, tuple[str, ...]], start_us: int
    ) -> None:
        """Each user comes with their Unix groups."""
        self._core, self._journal = Core(PoolState()), _Journal(start_us)
        self._submitted: dict[int, Arrival] = {}
        self._reports: list[tuple[int, AttemptId, str, Result | None]] = []
        """A heap of what the workers will report: when, the attempt, its node, and its result or None for its start."""
        self._core.take_over(self._journal, _FOUNDER, _FOUNDER)
        for user, unix_groups in users.items():
            self._core.command(self._journal, _FOUNDER, AddUser(user, admin=True, unix_user=_FOUNDER))
            self._core.note_unix_groups(self._journal, user, unix_groups)
        for name, node in nodes.items():
            self._core.hear(self._journal, name, Join(_WORKER, node, software=_SOFTWARE))
        self._core.command(self._journal, _FOUNDER, ApplyPolicy(policy, starting=True))

    def run(self, arrivals: Sequence[Arrival], progress: Callable[[int], object] = lambda done: None) -> None:
        """Plays the arrivals, which must be in order, until no job is left that can run.

        At each instant: every job that ends, then every arrival, then one pass.
        """
        core, journal, reports = self._core, self._journal, self._reports
        done, last_us = 0, journal.time_us
        while done < len(arrivals) or core.state.queue.submissions:
            next_us = min(
                arrivals[done].at_us if done < len(arrivals) else _NEVER,
                reports[0][0] if reports else _NEVER,
            )
            due_us = core.due_us
            if next_us == _NEVER and (due_us is None or due_us > last_us + _PATIENCE_US):
                return
            now_us = journal.time_us = max(journal.time_us, next_us if due_us is None else min(next_us, due_us))
            if now_us == next_us:
                last_us = now_us
            self._report(now_us)
            while done < len(arrivals) and arrivals[done].at_us <= now_us:
                self._submit(arrivals[done])
                done += 1
                if done % 500 == 0:
                    progress(done)
            core.advance(journal)
            self._carry_out_orders(now_us)

    def _submit(self, arrival: Arrival) -> None:
        command = Submit(arrival.spec, len(arrival.durations_us), throttle=arrival.throttle)
        try:
            self._submitted[self._core.command(self._journal, arrival.owner, command).submissions[0]] = arrival
        except Refused as error:
            arrival.refusal = str(error)

    def _report(self, now_us: int) -> None:
        by_node = defaultdict(list)
        while self._reports and self._reports[0][0] <= now_us:
            _, attempt, node, result = heappop(self._reports)
            pid = None if result else 1
            by_node[node].append(Report(attempt, pid, result))
        for node, reports in by_node.items():
            self._core.hear(self._journal, node, Heartbeat(_WORKER, tuple(reports)))

    def _carry_out_orders(self, now_us: int) -> None:
        for order in self._journal.orders:
            attempt = order.attempt
            submission, job = self._core.state.queue.live_job(attempt)
            arrival = self._submitted[attempt.submission]
            if isinstance(order, Stopping):
                arrival.preempted += self._core.state.nodes[order.node].attempts[attempt].notice is not None
                self._reports[:] = sorted(report for report in self._reports if report[1] != attempt)
                self._end(attempt, job.shares, now_us, _STOPPED)
                continue
            arrival.starts_us[attempt.index] = now_us
            duration_us = max(1, arrival.durations_us[attempt.index])
            self._end(attempt, job.shares, now_us + duration_us, _EXITED)
            spec = submission.specs[job.spec_at]
            outlasts_limit = spec.time_limit_s and duration_us > spec.time_limit_s * SECOND_US
            if outlasts_limit or spec.warning:  # only then does it matter that the start is reported
                heappush(self._reports, (now_us, attempt, order.node, None))
        self._journal.orders.clear()

    def _end(self, attempt: AttemptId, shares: Sequence[Allocation], at_us: int, result: Result) -> None:
        """The other nodes stop in the instant in which the head ends."""
        for place, share in enumerate(shares):
            heappush(self._reports, (at_us, attempt, share.node, _STOPPED if place else result))
