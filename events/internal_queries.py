"""What the services ask each other. No user can send these."""

from typing import Any, NamedTuple

from jobtrail.events.catalog import Archived, Erased, Erasing
from jobtrail.events.ids import AttemptId, JobId, Span
from jobtrail.events.queries import Answer, BaseQuery, ClocksQuery, JobsQuery, StateQuery
from jobtrail.events.record import Record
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
    with_steps: bool = False


class Uses(Answer, frozen=True, tag="uses"):
    attempts: list[tuple[AttemptId, Use]]
    """Those that their nodes have measured lately."""


class StoredScriptQuery(BaseQuery, frozen=True, tag="stored_script"):
    """A script, for a user whom the projector has found to be its owner or an admin."""

    owner: str
    name: str


class FileTermsQuery(BaseQuery, frozen=True, tag="file_terms"):
    """Whose staged files the asking login may reach: a node for this attempt, or a user this owner's or their own."""

    attempt: AttemptId | None = None
    owner: str | None = None


class FileTerms(Answer, frozen=True, tag="file_terms"):
    """Whose files a login may reach in the file store, and how much room there is for them."""

    owner: str
    now_us: int
    allowance_bytes: int
    store_bytes: int
    node: str = ""
    inputs: str | None = None
    courier: str | None = None
    """These three are of the attempt."""


class StagedQuery(BaseQuery, frozen=True, tag="staged"):
    """The owner's submissions that have stored inputs, and have not ended."""

    owner: str


class StagedSubmission(NamedTuple):
    number: int
    inputs: str
    courier: str | None


class StagedSubmissions(Answer, frozen=True, tag="staged"):
    submissions: list[StagedSubmission]
    now_us: int
    retention_s: int


class ArchiverNote(BaseQuery, frozen=True, tag="archiver_note"):
    """An event for the log, from the archiver."""

    event: Archived | Erasing | Erased
    blobs: list[tuple[str, str]]
    """The owner and the name of each script and environment to erase first."""


class Noted(Answer, frozen=True, tag="noted"):
    blobs_in_use: int
    """How many of the blobs stay, as live jobs have them too."""


class LoginsQuery(BaseQuery, frozen=True, tag="logins"):
    """Who may log in, for the guard of a bus's server."""


class LoginsCopy(Answer, frozen=True, tag="logins"):
    logins: dict[str, Any]
    """The fields of the state's `Logins`."""


InternalQuery = (
    BlockersQuery | UseQuery | StateQuery | ClocksQuery | JobsQuery | StoredScriptQuery | FileTermsQuery | StagedQuery
    | ArchiverNote | LoginsQuery
)  # fmt: skip


class Question(Record, frozen=True):
    """A query, and the user or the node on whose behalf a service asks it."""

    actor: str
    query: InternalQuery
