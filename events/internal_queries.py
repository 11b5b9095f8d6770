"""What the controller and the projector ask each other. No user can send these."""

from jobtrail.events.ids import JobId
from jobtrail.events.queries import Answer, BaseQuery, ClocksQuery, JobsQuery, StateQuery
from jobtrail.events.spec import Record


class BlockersQuery(BaseQuery, frozen=True, tag="blockers"):
    jobs: list[JobId]
    main_only: bool = False


class Blockers(Answer, frozen=True, tag="blockers"):
    lines: list[list[str]]
    """For each job, what keeps it waiting, the main thing first."""
    plan: tuple[JobId, int] | None = None
    """The job that is first in line, and its expected start."""


class Question(Record, frozen=True):
    actor: str
    query: BlockersQuery | StateQuery | ClocksQuery | JobsQuery
