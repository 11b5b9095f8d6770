"""A DAG: one submission whose jobs belong to named steps, of which some wait for others.

A step is one or more consecutive jobs, and may have a job that runs before them and one that runs after them. Steps
are ordered by numbered *barriers*: one opens once every step before it has succeeded, and a step begins once all that
it comes after are open. So "these thousand, and then those thousand" costs two thousand numbers, not a million edges.

What differs from step to step is in the first three columns of the submission's sweep, and what many steps share is
in their spec.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Self

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.record import Record

Role = Literal["pre", "job", "post"]

STEP_NAME = "dag.step"
COLUMNS = STEP_NAME, "dag.after", "dag.before"

RETRY, RETURN, JOB_ID, STATUS, FAILED = LATE_PLACEHOLDERS = (
    "dag.retry",
    "dag.return",
    "dag.job",
    "dag.status",
    "dag.failed",
)
"""These are filled when a job's turn comes: with how often its step was retried, with the exit code (or minus the
signal) and the id of the step's job, and with DAGMan's number for how the DAG stands and its count of failed steps."""

_BARRIERS = re.compile("(?:[0-9]{1,9}(?: [0-9]{1,9})*)?")


class Dag(Record, frozen=True):
    """What marks a submission as a DAG."""

    path: str
    """Of its file. An owner has at most one DAG of a path under way."""
    continues: int | None = None
    """The submission after whose failure it runs the steps that had not succeeded."""


class StepTerms(Record, frozen=True):
    """What a job is to its step, and what follows from the step's end. The step's own are those of its `job`s."""

    role: Role = "job"
    """If `pre` fails, so does the step, and nothing else of it runs. `post` runs even if the jobs fail, and decides."""
    retries: int = 0
    """How often the whole step runs again. A step with no `pre` or `post` can use its spec's `retries` instead."""
    unless_exit: int | None = None
    """The exit code that is not retried."""
    abort_on: int | None = None
    """The exit code that ends the whole DAG, but for its final step."""
    abort_with: int = 1
    """The DAG's own exit code then."""
    category: str = ""
    category_most: int | None = None
    """How many steps of the category may have their jobs in line or running."""
    is_final: bool = False
    """It runs last, whatever became of the others, and the DAG succeeds if it does."""
    source: str = ""
    source_sha256: str = ""
    """The file that the spec was made from. If that has other content when the job starts, the job is held."""

    def check(self) -> None:
        if not 0 <= self.retries <= limits.RETRIES:
            raise Invalid(f"a step has at most {limits.RETRIES:,} retries")
        if not 0 <= self.abort_with <= 255:
            raise Invalid("the exit code of an aborted DAG is from 0 to 255")
        if self.category_most is not None and self.category_most < 1:
            raise Invalid(f"the category {self.category[:80]!r} must let at least one step run")
        if "\0" in self.source:
            raise Invalid("the path of a step's file contains a NUL character")


class StepRow(NamedTuple):
    """A step's name, and the barriers that it comes after and before. All its jobs have the same."""

    name: str
    after: tuple[int, ...] = ()
    before: tuple[int, ...] = ()

    @classmethod
    def of(cls, row: Sequence[str]) -> Self:
        """The step that a row of the DAG's sweep describes. Raises Invalid."""
        name, after, before = row[: len(COLUMNS)]
        if not (name and len(name) <= limits.NAME_CHARS):
            raise Invalid(f"a step's name has between 1 and {limits.NAME_CHARS} characters, unlike {name[:80]!r}")
        if not (_BARRIERS.fullmatch(after) and _BARRIERS.fullmatch(before)):
            raise Invalid(f"the barriers of the step {name} are not numbers with a space between them")
        return cls(name, tuple(map(int, after.split())), tuple(map(int, before.split())))

    def texts(self) -> tuple[str, str, str]:
        """The first values of its jobs' rows."""
        return self.name, " ".join(map(str, self.after)), " ".join(map(str, self.before))


def has_step_columns(columns: Sequence[str]) -> bool:
    """Whether a sweep's columns begin as those of a DAG do."""
    return tuple(columns[: len(COLUMNS)]) == COLUMNS


def has_succeeded(jobs: Iterable[tuple[Role, str]]) -> bool:
    """Whether a step has, given the role and the state of each of its jobs."""
    states = list(jobs)
    deciding = [state for role, state in states if role == "post"] or [state for _, state in states]
    return all(state == "completed" for state in deciding)
