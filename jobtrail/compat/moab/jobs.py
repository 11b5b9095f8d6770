"""Jobs under the ids and states of PBS and Moab."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from jobtrail.client.dependencies import slurm_pair
from jobtrail.client.link import Link
from jobtrail.client.row_builders import folded_job_row
from jobtrail.client.rows import JobRow
from jobtrail.compat.moab import times
from jobtrail.events import sizes
from jobtrail.events.dialects import PBS_USUAL_QUEUE
from jobtrail.events.ids import JobId, merged
from jobtrail.events.queries import JobRun, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import CPUS, FINAL_STATES, JobSpec, Resources
from jobtrail.jobfiles.pbs.values import bracketed, job_id

KEPT = timedelta(minutes=5)
"""For how long Torque knows a job that has ended. Scripts loop until qstat no longer does."""
COMPLETED_FOR = timedelta(days=1)
"""Likewise, Moab."""

_NOT_RUN, _ABORTED_WITH_ITS_NODE = -1, -4  # JOB_EXEC_FAIL1 and JOB_EXEC_INITABT
_OVER_ITS_WALLTIME = -29  # PBS Pro's JOB_EXEC_KILL_WALLTIME
_KILLED, _TERMINATED = 256 + 9, 256 + 15
_BUSIEST_FIRST = "REQWHC"
_HOLD_LETTERS = {"user": "u", "admin": "o", "system": "s"}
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
        """By an id with an index, or by a task's own."""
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
        """The id of the job with this index or, for None, of the whole array."""
        if not self.is_array:
            return str(self.run.jobs.submission)
        return f"{self.run.jobs.submission}[{'' if index is None else index}]"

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
        if self.run.blocker in ("dependency", "dag_steps"):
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
    def hold_types(self) -> str:
        return "".join(_HOLD_LETTERS[kind] for kind in self.row.holds) or "n"

    @property
    def depend(self) -> str | None:
        """Like `afterok:12,after:13[2]`."""
        pairs = map(slurm_pair, self.spec.after)
        return ",".join(f"{kind}:{bracketed(str(jobs))}" if jobs else kind for kind, jobs in pairs) or None

    @property
    def eligible_s(self) -> int:
        return max(0, int(((self.start or self.row.ended or times.now()) - self.row.submitted).total_seconds()))

    @property
    def start(self) -> datetime | None:
        """Of the attempt that is live, or that ended the job."""
        if self.is_active:
            return self.row.started or times.now()
        return self.row.started if self.has_ended else None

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
        code = 256 + self.run.signal if self.run.signal else self.run.exit_code
        # Clients wait until there is one, and take 0 for success.
        return code or {"removed": _TERMINATED, "failed": _NOT_RUN}.get(self.run.state, 0)

    @property
    def pro_exit_status(self) -> int | None:
        """Of the two that PBS Pro gives a deleted job, PSI/J knows only one."""
        if self.run.state == "removed":
            return _KILLED
        return _OVER_ITS_WALLTIME if self.has_ended and self.run.ending == "time_limit" else self.exit_status

    def deadline(self, start: datetime) -> datetime | None:
        return None if self.spec.time_limit_s is None else start + timedelta(seconds=self.spec.time_limit_s)


class Entry(NamedTuple):
    """What PBS lists under one id."""

    jobs: Jobs
    at: int | None
    """An index, or None for the whole array, of which `jobs` are the busiest."""
    states: Counter[str]
    """How many of the jobs that were found of its submission are in each of Torque's states."""

    @property
    def id(self) -> str:
        return self.jobs.id(self.at)

    @property
    def row(self) -> JobRow:
        return self.jobs.one(self.jobs.indices[0] if self.at is None else self.at)

    def state(self, *, is_pro: bool) -> str:
        state = self.jobs.pbs_state
        if is_pro and state == "C":
            return "F" if self.states["C"] == self.states.total() else "X"
        return "B" if is_pro and self.at is None and any(self.states[each] for each in "REC") else state


def entries(found: Iterable[Jobs], *, arrays: bool = True, subjobs: bool = False) -> Iterator[Entry]:
    """An array as one entry, as one for each of its jobs, or both. Jobs that were named by index have their own."""
    for _, group in groupby(found, lambda each: each.run.jobs.submission):
        runs = list(group)
        states, is_whole = count_states(runs), runs[0].is_array and not all(each.is_named_alone for each in runs)
        if is_whole and arrays:
            yield Entry(min(runs, key=_least_settled_first), None, states)
        if subjobs or not is_whole:
            yield from (Entry(each, index, states) for each in runs for index in each.indices)


def _least_settled_first(jobs: Jobs) -> tuple[int, bool]:
    return _BUSIEST_FIRST.index(jobs.pbs_state), jobs.run.state == "completed"


def count_states(found: Iterable[Jobs]) -> Counter[str]:
    states = Counter[str]()
    for each in found:
        states[each.pbs_state] += len(each.indices)
    return states


def selector_of(found: Iterable[Jobs]) -> Selector:
    return Selector(tuple(map(str, merged(each.run.jobs for each in found))))


def ended_within(age: timedelta) -> Selector:
    since = f"CompletionDate >= {(times.now() - age).timestamp():.0f}"
    return Selector(states=tuple(sorted(FINAL_STATES)), where=since)


def in_order(found: Iterable[Jobs]) -> list[Jobs]:
    return sorted(found, key=lambda each: each.run.jobs)


async def find(link: Link, selector: Selector) -> list[Jobs]:
    """The selected jobs. With neither ids nor states, those that have not ended."""
    query = JobsQuery(selector, live_only=not (selector.ids or selector.states))
    found = await link.runs(query)
    arrays = {run.jobs.submission for run, spec in found if spec.templated or run.jobs.last}
    return [Jobs(run, spec, run.jobs.submission in arrays) for run, spec in found]


def ids_of(typed: str, indices: str | None = None) -> tuple[str, ...]:
    """Ours, for a job and Torque's `-t`."""
    return (job_id(typed),) if indices is None else tuple(f"{job_id(typed)}.{span}" for span in indices.split(","))


async def named(link: Link, typed: str, indices: str | None = None) -> list[Jobs]:
    """The jobs of an id as PBS writes it. Raises Refused for one that is malformed or unknown."""
    found = await find(link, selector := Selector(ids_of(typed, indices)))
    for each in found:
        each.is_named_alone = "." in selector.ids[0] or bool(selector.task_ids)
    return found
