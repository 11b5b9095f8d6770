"""Jobs under the ids and states of PBS and Moab."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property

from jobtrail.client.link import Link
from jobtrail.client.row_builders import folded_job_row
from jobtrail.client.rows import JobRow
from jobtrail.compat.moab import times
from jobtrail.events import sizes
from jobtrail.events.dialects import PBS_USUAL_QUEUE
from jobtrail.events.ids import JobId
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import CPUS, FINAL_STATES, JobSpec, Resources
from jobtrail.jobfiles.pbs.values import job_id

_ABORTED_WITH_ITS_NODE = -4  # JOB_EXEC_INITABT
_HOLDS = {"system": "BatchHold", "admin": "SystemHold", "user": "UserHold"}
_STATES = {
    "pending": ("Q", "Idle"),
    "running": ("R", "Running"),
    "stopping": ("E", "Canceling"),
    "completed": ("C", "Completed"),
    "failed": ("C", "Completed"),
    "removed": ("C", "Removed"),
}


class Jobs:
    """Consecutive jobs of one submission that are alike."""

    def __init__(self, run: JobRun, spec: JobSpec, is_array: bool) -> None:
        self.run, self.spec, self.is_array = run, spec, is_array
        self.row: JobRow = folded_job_row(run, spec)
        self.queue = spec.partition or PBS_USUAL_QUEUE
        self.is_named_alone = False
        """By an id with an index."""
        self.has_ended = run.state in FINAL_STATES
        self.is_active = run.state in ("running", "stopping")

    @property
    def indices(self) -> range:
        return range(self.run.jobs.first, self.run.jobs.last + 1)

    @property
    def places(self) -> dict[str, int]:
        """The CPUs that each job has on each of its nodes."""
        shares = {share.node: share.resources[CPUS] for share in self.run.shares}
        return shares or dict.fromkeys(self.run.nodes, self.row.cpus)

    @property
    def node_count(self) -> int:
        """As many as each has, or else needs."""
        return len(self.run.nodes) or sizes.least_nodes(self.spec)

    @cached_property
    def asked(self) -> Resources:
        """On all its nodes."""
        return sizes.in_all(self.spec).demand

    def id(self, index: int | None) -> str:
        """None is the whole array."""
        return f"{self.run.jobs.submission}" + f"[{'' if index is None else index}]" * self.is_array

    def ids(self) -> Iterator[str]:
        return map(self.id, self.indices)

    def one(self, index: int) -> JobRow:
        """With its files' names filled in."""
        job, parameters = JobId(self.run.jobs.submission, index), self.run.parameters(index)
        return folded_job_row(self.run, self.spec.filled(job, parameters, self.run.node))

    @cached_property
    def _states(self) -> tuple[str, str]:
        row = self.row
        if row.state == "held":
            return "H", next(name for kind, name in _HOLDS.items() if kind in row.holds)
        if self.run.blocker == "dependency":
            return "H", "Hold"
        if row.state == "pending" and row.begin and row.begin > times.now():
            return "W", "Deferred"
        return _STATES[row.state]

    @property
    def pbs_state(self) -> str:
        return self._states[0]

    @property
    def moab_state(self) -> str:
        return self._states[1]

    @property
    def start(self) -> datetime | None:
        """Of the attempt that is live, or that ended the job."""
        return (self.row.started or times.now()) if self.is_active else self.row.started if self.has_ended else None

    @property
    def elapsed_s(self) -> int:
        return max(0, int(((self.row.ended or times.now()) - self.start).total_seconds())) if self.start else 0

    @property
    def exit_status(self) -> int | None:
        """As Torque counts, which adds 256 to a signal."""
        if not self.has_ended:
            return None
        if self.run.ending == "node_lost":
            return _ABORTED_WITH_ITS_NODE
        return 256 + self.run.signal if self.run.signal else self.run.exit_code

    def deadline(self, start: datetime) -> datetime | None:
        return None if self.spec.time_limit_s is None else start + timedelta(seconds=self.spec.time_limit_s)


async def find(link: Link, selector: Selector) -> list[Jobs]:
    """A selector with neither ids nor states finds those that have not ended."""
    query = JobsQuery(selector, live_only=not (selector.ids or selector.states))
    found = [(run, page.specs[run.spec]) async for page in link.pages(query, JobsPage) for run in page.runs]
    arrays = {run.jobs.submission for run, spec in found if spec.templated or run.jobs.last}
    return [Jobs(run, spec, run.jobs.submission in arrays) for run, spec in found]


async def named(link: Link, typed: str) -> list[Jobs]:
    """Raises Refused for an id that is malformed or unknown."""
    found = await find(link, Selector((ours := job_id(typed),)))
    for each in found:
        each.is_named_alone = "." in ours
    return found
