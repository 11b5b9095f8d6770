"""What the controller and the projector ask each other. No user can send these."""

from typing import Any

from jobtrail.events.ids import AttemptId, JobId, Span
from jobtrail.events.queries import Answer, BaseQuery, ClocksQuery, JobsQuery, StateQuery
from jobtrail.events.spec import Record
from jobtrail.events.workers import Use


class BlockersQuery(BaseQuery, frozen=True, tag="blockers"):
    """What these jobs wait for, beside their holds."""

    jobs: list[JobId]
    main_only: bool = False


class Blockers(Answer, frozen=True, tag="blockers"):
    lines: list[list[str]]
    """For each job, what keeps it waiting and where it stands in line, the main thing first."""
    plan: tuple[JobId, int] | None = None
    """The job that is first in line, and its expected start."""
    blockers: list[list[dict[str, Any]]] | None = None
    """For each job, its blockers: with `main_only`, the first one's code alone. A controller of 0.1 gives none."""
    estimates_s: list[int | None] | None = None
    """For each job, with `main_only`, if the order is learnt."""


class UseQuery(BaseQuery, frozen=True, tag="use"):
    """What these running jobs use now."""

    jobs: list[Span]


class Uses(Answer, frozen=True, tag="uses"):
    attempts: list[tuple[AttemptId, Use]]
    """Those that their nodes have measured lately."""


class StoredScriptQuery(BaseQuery, frozen=True, tag="stored_script"):
    """A script, for a user whom the projector has found to be its owner or an admin."""

    owner: str
    name: str


class Question(Record, frozen=True):
    actor: str
    query: BlockersQuery | UseQuery | StateQuery | ClocksQuery | JobsQuery | StoredScriptQuery
