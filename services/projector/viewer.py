"""Who asks, and what of an answer they may see. Every answer from the views leaves through here."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from msgspec.structs import replace

from jobtrail.events.catalog import AttemptEvent, Event, JobsEvent
from jobtrail.events.errors import revoked
from jobtrail.events.ids import Span
from jobtrail.events.queries import (
    Answer,
    EventsPage,
    Explanation,
    HistoryEntry,
    HistoryPage,
    JobsPage,
    Script,
    SummaryPage,
)
from jobtrail.events.selector import span_of
from jobtrail.events.spec import JobSpec
from jobtrail.projections.pacing import Pace
from jobtrail.projections.sqlite.database import Database, json_list
from jobtrail.services.core.privacy.hiding import hidden, hidden_details

_STANDING = """
    SELECT admin, revoked, (SELECT private_jobs FROM policies ORDER BY position DESC LIMIT 1)
    FROM (SELECT ? AS name) LEFT JOIN users USING (name)"""


class Viewer(NamedTuple):
    """The sender of a query, with the rights that they have now, whatever moment they ask about."""

    name: str
    is_admin: bool = False
    is_restricted: bool = True
    """Whether others' texts are hidden from them."""

    @classmethod
    async def read(cls, database: Database, name: str) -> Self:
        """The user of this name, as the views have them. Raises Refused if they are revoked."""
        [(is_admin, is_revoked, are_jobs_private)] = await database.rows(_STANDING, [name])
        if is_revoked:
            raise revoked(name)
        return cls(name, bool(is_admin), bool(are_jobs_private and not is_admin))

    def sees_all_of(self, owner: str) -> bool:
        return not self.is_restricted or owner == self.name

    async def own_part(self, answer: Answer, database: Database) -> Answer:
        """The answer with all hidden that is not of their own jobs or acts."""
        match answer:
            case JobsPage():
                return await self._jobs(answer)
            case SummaryPage():
                return replace(answer, rows=[row if row.owner == self.name else hidden(row) for row in answer.rows])
            case HistoryPage():
                return await self._history(answer, database)
            case EventsPage():
                return await self._events(answer, database)
            case Explanation():
                return answer if await self._owned(database, [span_of(answer.id)]) else _withheld(answer)
            case Script():  # which only its owner is given
                return answer
        return hidden(answer)

    async def _jobs(self, page: JobsPage) -> JobsPage:
        specs: list[JobSpec] = []
        numbers: dict[tuple[int, bool], int] = {}  # two users' runs may share a spec
        runs, pace = [], Pace()
        for run in page.runs:
            await pace.step()
            is_own = run.owner == self.name
            if (number := numbers.setdefault((run.spec, is_own), len(specs))) == len(specs):
                specs.append(page.specs[run.spec] if is_own else hidden(page.specs[run.spec]))
            runs.append(replace(run if is_own else hidden(run), spec=number))
        return replace(page, specs=specs, runs=runs)

    async def _history(self, page: HistoryPage, database: Database) -> HistoryPage:
        owned = await self._owned(database, (entry.jobs for entry in page.entries if entry.jobs))
        entries, pace = [], Pace()
        for entry in page.entries:
            await pace.step()
            is_own = self._is_own(entry.actor, [entry.jobs] if entry.jobs else [], owned)
            entries.append(entry if is_own else _hidden_entry(entry))
        return replace(page, entries=entries)

    async def _events(self, page: EventsPage, database: Database) -> EventsPage:
        owned = await self._owned(database, (span for entry in page.entries for span in _jobs_of(entry.event)))
        entries, pace = [], Pace()
        for entry in page.entries:
            await pace.step()
            entries.append(entry if self._is_own(entry.event.actor, _jobs_of(entry.event), owned) else hidden(entry))
        return replace(page, entries=entries)

    def _is_own(self, actor: str, jobs: list[Span], owned: set[int]) -> bool:
        """An event on jobs is their owner's, and any other its actor's."""
        return all(span.submission in owned for span in jobs) if jobs else actor == self.name

    async def _owned(self, database: Database, jobs: Iterable[Span]) -> set[int]:
        """Those of the jobs' submissions that are theirs."""
        sql = "SELECT value FROM json_each(?) CROSS JOIN submissions ON submissions.id = value WHERE owner = ?"
        rows = await database.rows(sql, [json_list({span.submission for span in jobs}), self.name])
        return {number for (number,) in rows}


def _jobs_of(event: Event) -> list[Span]:
    if isinstance(event, AttemptEvent):
        return [Span.of(event.attempt)]
    return list(event.jobs) if isinstance(event, JobsEvent) else []


def _hidden_entry(entry: HistoryEntry) -> HistoryEntry:
    return replace(hidden(entry), details=hidden_details(entry.details))


def _withheld(told: Explanation) -> Explanation:
    why = "the pool's policy has `private_jobs`, so only its owner and admins are told more"
    return replace(hidden(told), summary=f"{told.id} is {told.state}", details=[why])
