"""The asynchronous client."""

import asyncio
import os
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar, Unpack, cast

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from jobtrail.client import files, reserving, row_builders, waiting
from jobtrail.client.accounting import UsageOptions, UsageRow, usage_query, usage_rows
from jobtrail.client.keywords import (
    EditOptions,
    Filters,
    HistoryFilters,
    Jobs,
    RunOptions,
    SubmitOptions,
    change_of,
    check_keywords,
    history_query,
    queue_query,
    required,
    selector_of,
)
from jobtrail.client.link import TIMEOUT_S, Link
from jobtrail.client.moments import past_moment
from jobtrail.client.reading_ahead import job_pages
from jobtrail.client.reserving import Names, ReservationOptions, ReservationRow
from jobtrail.client.rows import (
    Ending,
    EventRow,
    Explanation,
    Fetched,
    HistoryRow,
    JobRow,
    NodeRow,
    PolicyChange,
    Row,
    Rows,
    Submission,
    SummaryRow,
    Tally,
)
from jobtrail.client.submitting import Submitter, draft, whole_option
from jobtrail.client.values import Argv, Duration, FilePath, When, position_of, seconds, words_of
from jobtrail.events import queries
from jobtrail.events.commands import (
    ApplyPolicy,
    DeleteReservation,
    Drain,
    Edit,
    Hold,
    Outcome,
    Redact,
    Release,
    Remove,
    RemoveNodes,
    Requeue,
    ResetReservation,
    Resubmit,
    Resume,
    RevokeToken,
    SetClock,
)
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.ids import Position
from jobtrail.events.profile import find_profile
from jobtrail.events.queries import JobsPage, JobsQuery, PoolStatus, SummaryPage

T = TypeVar("T", bound=Row)
P = TypeVar("P")


@asynccontextmanager
async def connect(profile: FilePath | None = None, *, timeout: Duration = TIMEOUT_S) -> AsyncIterator["Pool"]:
    """Connect to the pool of a profile file: by default JOBTRAIL_PROFILE, else the local pool's.

    Each request is repeated, safely, through restarts of the pool's services. After `timeout` it raises Unreachable.
    """
    async with Link(find_profile(profile), seconds(timeout)).opened() as link:
        yield Pool(link)


class Stream(Generic[T]):
    """Rows for `async for`, fetched a page at a time."""

    def __init__(self, pages: AsyncIterator[P], expand: Callable[[P], Iterable[T]]) -> None:
        self.batches = (expand(page) async for page in pages)

    async def __aiter__(self) -> AsyncIterator[T]:
        async for batch in self.batches:
            for row in batch:
                yield row

    async def collect(self) -> list[T]:
        return Rows([row async for batch in self.batches for row in batch])


class Pool:
    """A connection to a pool, made by `jobtrail.connect`.

    `jobs` is 12, "12.3", "12.0-49", "last", a Submission, or a list of these. The filters `all`, `state`, `node`,
    `user`, `all_users` and `where` narrow it, or stand in for it. `at` asks for the answer of a past moment: a time,
    a duration for that long ago, or a position like "1042:0".
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._submitter = Submitter(link)

    async def submit(self, argv: Argv | FilePath, **options: Unpack[SubmitOptions]) -> Submission:
        """Queue a command, given as a list, or a job file or a DAG, given by its path.

        The keywords are the options of `jobtrail submit`.
        """
        if isinstance(argv, str | os.PathLike):
            drafted = files.draft_path(argv, options)
        elif notes := files.unread_directives(drafted := draft(argv, options)):
            warnings.warn(notes[0], stacklevel=2)
            drafted = drafted._replace(notes=notes)
        return await self._submitter.submit(
            drafted, spool=options.get("spool", False), force=options.get("force", False)
        )

    async def run(
        self,
        argv: Argv,
        *,
        stdin: bytes | BinaryIO = b"",
        stdout: BinaryIO | None = None,
        stderr: BinaryIO | None = None,
        **options: Unpack[RunOptions],
    ) -> Ending:
        """Queue a command, connect its streams to these, or else to the program's own, and wait for its end."""
        from jobtrail.client import sessions  # late, as start-up time counts

        check_keywords(options, RunOptions)
        drafted = sessions.interactive(draft(argv, cast(SubmitOptions, options)))
        return await sessions.run(self._link, drafted, sessions.Console.of(stdin, stdout, stderr))

    async def exec(
        self,
        job: int | str | Submission,
        argv: Argv,
        *,
        stdin: bytes | BinaryIO = b"",
        stdout: BinaryIO | None = None,
        stderr: BinaryIO | None = None,
    ) -> Ending:
        """As `run`, but inside a running job of your own, and within its resources."""
        from jobtrail.client import sessions

        console = sessions.Console.of(stdin, stdout, stderr)
        return await sessions.enter(self._link, selector_of([job], {}), console, words_of(argv))

    async def fetch(
        self, jobs: Jobs = None, *, to: FilePath | None = None, **filters: Unpack[Filters]
    ) -> list[Fetched]:
        """Bring jobs' staged outputs and logs from the file store to their own folders, or to this one."""
        from jobtrail.client.fetching import Fetcher

        selector, folder = required(selector_of(jobs, filters)), None if to is None else Path(to).absolute()
        return await Fetcher(self._link, folder).fetch(selector)

    async def hold(
        self,
        jobs: Jobs = None,
        *,
        reason: str = "",
        stop: bool = True,
        as_user: bool = False,
        dry_run: bool = False,
        **filters: Unpack[Filters],
    ) -> Outcome:
        """Keep jobs from running. A running attempt is stopped, unless `stop` is false."""
        selector = required(selector_of(jobs, filters))
        return await self._link.send(Hold(selector, stop, as_user, reason=reason, dry_run=dry_run))

    async def release(
        self, jobs: Jobs = None, *, reason: str = "", dry_run: bool = False, **filters: Unpack[Filters]
    ) -> Outcome:
        """Lift the holds that you may lift."""
        return await self._link.send(Release(required(selector_of(jobs, filters)), reason=reason, dry_run=dry_run))

    async def remove(
        self, jobs: Jobs = None, *, reason: str = "", dry_run: bool = False, **filters: Unpack[Filters]
    ) -> Outcome:
        """End jobs for good."""
        return await self._link.send(Remove(required(selector_of(jobs, filters)), reason=reason, dry_run=dry_run))

    async def redact(self, jobs: Jobs, *, reason: str = "", dry_run: bool = False) -> Outcome:
        """Erase the arguments, the script and the environment of submissions that have ended. It cannot be undone."""
        return await self._link.send(Redact(required(selector_of(jobs, {})).ids, reason=reason, dry_run=dry_run))

    async def requeue(
        self,
        jobs: Jobs = None,
        *,
        ended: bool = False,
        reason: str = "",
        dry_run: bool = False,
        **filters: Unpack[Filters],
    ) -> Outcome:
        """Stop running jobs and queue them again. With `ended`, those that have ended go again too, under their ids."""
        selector = required(selector_of(jobs, filters))
        return await self._link.send(Requeue(selector, ended, reason=reason, dry_run=dry_run))

    async def edit(
        self,
        jobs: Jobs = None,
        *,
        throttle: int | None = None,
        reason: str = "",
        dry_run: bool = False,
        **options: Unpack[EditOptions],
    ) -> Outcome:
        """Change waiting jobs, their submission's `throttle` (0 is none) or, as an admin, a running job's limit."""
        selector = required(selector_of(jobs, options, EditOptions))
        change = change_of(options, may_be_empty=throttle is not None)
        at_once = UNSET if throttle is None else whole_option({"throttle": throttle}, "throttle") or None
        return await self._link.send(Edit(selector, change, at_once, reason=reason, dry_run=dry_run))

    async def resubmit(
        self,
        jobs: Jobs = None,
        *,
        cause: str | Position | None = None,
        hold: bool = False,
        reread: bool = False,
        reason: str = "",
        dry_run: bool = False,
        **options: Unpack[EditOptions],
    ) -> Outcome:
        """Queue failed or removed jobs again. `cause` selects those that the command at that position removed.

        With `reread` they get their script as its file is now. Completed jobs are taken if `state` says so.
        """
        from jobtrail.client import rereading  # late, as start-up time counts

        selector = selector_of(jobs, options, EditOptions)
        if cause is None:
            required(selector)
        position, change = position_of(cause), change_of(options, may_be_empty=True)
        command = Resubmit(selector, position, change, hold, reason=reason, dry_run=dry_run)
        if reread:
            return await rereading.resubmit(self._link, command)
        outcome = await self._link.send(command)
        changed = () if dry_run else await rereading.notes_on_changes(self._link, outcome.submissions)
        return replace(outcome, notes=outcome.notes + changed)

    async def queue(self, jobs: Jobs = None, *, at: When | None = None, **filters: Unpack[Filters]) -> list[JobRow]:
        """The jobs that are not final or, given `state`, those in that state."""
        query = queue_query(jobs, filters)
        return await Stream(job_pages(await self._as_of(at), query), row_builders.job_rows).collect()

    def stream_queue(self, jobs: Jobs = None, *, at: When | None = None, **filters: Unpack[Filters]) -> Stream[JobRow]:
        """As `queue`, in bounded memory."""

        async def pages(query: JobsQuery) -> AsyncIterator[JobsPage]:
            async for page in (await self._as_of(at)).pages(query, JobsPage):
                yield page

        return Stream(pages(queue_query(jobs, filters)), row_builders.job_rows)

    async def show(self, jobs: Jobs = None, *, at: When | None = None, **filters: Unpack[Filters]) -> list[JobRow]:
        """The selected jobs, in any state and of any age."""
        query = JobsQuery(required(selector_of(jobs, filters)))
        return await Stream(job_pages(await self._as_of(at), query), row_builders.job_rows).collect()

    async def summary(
        self, jobs: Jobs = None, *, at: When | None = None, **filters: Unpack[Filters]
    ) -> list[SummaryRow]:
        """Each submission's counts by state. One that has ended is listed only if `jobs` or `state` asks for it."""
        selector = selector_of(jobs, filters)
        query = queries.SummaryQuery(selector, live_only=not (selector.ids or selector.states))
        pages = (await self._as_of(at)).pages(query, SummaryPage)
        return Rows([row_builders.summary_row(row) async for page in pages for row in page.rows])

    async def history(self, jobs: Jobs = None, **filters: Unpack[HistoryFilters]) -> list[HistoryRow]:
        """A row for each job in each event, oldest first."""
        return await self.stream_history(jobs, **filters).collect()

    def stream_history(
        self, jobs: Jobs = None, *, follow: bool = False, **filters: Unpack[HistoryFilters]
    ) -> Stream[HistoryRow]:
        """As `history`, in bounded memory. With `follow` it goes on for ever, as events happen."""
        pages = self._link.history(history_query(jobs, filters), follow=follow)
        return Stream(pages, row_builders.history_rows)

    def events(self, after: str | Position | None = None, *, follow: bool = False) -> Stream[EventRow]:
        """The log's events, oldest first. To resume, give as `after` the position of the last row that you handled."""
        return Stream(self._link.events(position_of(after), follow=follow), row_builders.event_rows)

    async def usage(self, **options: Unpack[UsageOptions]) -> list[UsageRow]:
        """CPU, memory and GPU hours, waits and efficiency. The keywords are the options of `jobtrail usage`."""
        return Rows(await usage_rows(self._link, usage_query(options), options.get("period")))

    async def wait(
        self,
        jobs: Jobs = None,
        *,
        timeout: Duration | None = None,
        progress: Callable[[Tally], object] | None = None,
        **filters: Unpack[Filters],
    ) -> Tally:
        """Return once every selected job is final or held by the system. Raises TimeoutError.

        It then fetches those of your staged outputs that have not come back by themselves.
        """
        selector = required(selector_of(jobs, filters))
        return await waiting.wait(self._link, selector, None if timeout is None else seconds(timeout), progress)

    async def why(self, job: int | str | Submission, *, at: When | None = None) -> Explanation:
        """Why a job is in its state. Of several jobs: the first that has not completed."""
        link = await self._as_of(at)
        answer = await link.ask(queries.WhyQuery(selector_of([job], {}).ids[0]), queries.Explanation)
        return msgspec.convert(answer, Explanation, from_attributes=True)

    async def logs(self, job: int | str | Submission | JobRow, *, stderr: bool = False) -> str:
        """What the job has written so far; of several jobs, one after another. `stderr` reads the file of `error`."""
        from jobtrail.client import outputs

        return "".join([await outputs.text_of(self._link, row, stderr=stderr) for row in await self.show([job])])

    async def script(self, job: int | str | Submission | JobRow) -> bytes:
        """For its owner and admins: the script of a job file, as it was stored."""
        return (await self._link.ask(queries.ScriptQuery(selector_of([job], {}).ids[0]), queries.Script)).content

    async def nodes(self, name: str | None = None, *, at: When | None = None) -> list[NodeRow]:
        """Every node of the pool, or the named one."""
        link = await self._as_of(at)
        return Rows(map(row_builders.node_row, await link.nodes(name)))

    async def drain(self, hosts: Names, *, force: bool = False, reason: str = "", dry_run: bool = False) -> Outcome:
        """For admins: start no more jobs on these nodes. `force` sends their running jobs back to the queue."""
        return await self._link.send(Drain(reserving.joined(hosts), force, reason=reason, dry_run=dry_run))

    async def resume(self, hosts: Names, *, reason: str = "", dry_run: bool = False) -> Outcome:
        """For admins: let these nodes take jobs again."""
        return await self._link.send(Resume(reserving.joined(hosts), reason=reason, dry_run=dry_run))

    async def remove_nodes(
        self, hosts: Names, *, force: bool = False, reason: str = "", dry_run: bool = False
    ) -> Outcome:
        """For admins: take these nodes out of the pool once their jobs have ended. `force` requeues those now."""
        return await self._link.send(RemoveNodes(reserving.joined(hosts), force, reason=reason, dry_run=dry_run))

    async def reservations(
        self, name: str | None = None, *, all: bool = False, at: When | None = None
    ) -> list[ReservationRow]:
        """Those that have not ended, by their start; or those of one id or rule. `all` adds deleted instances."""
        link = await self._as_of(at)
        answer = await link.ask(queries.ReservationsQuery(), queries.Reservations)
        listed = (each for each in answer.rows if name in (None, each.id, each.name) and (all or not each.deleted))
        return Rows(reserving.reservation_row(each, answer.nodes) for each in listed)

    async def create_reservation(self, name: str, **options: Unpack[ReservationOptions]) -> Outcome:
        """For admins: make a one-off reservation. The keywords are the options of `jobtrail reservation create`."""
        return await self._link.send(reserving.creation(name, options))

    async def modify_reservation(self, id: str, **options: Unpack[ReservationOptions]) -> Outcome:
        """For admins: override some terms of a reservation, or of one instance of a rule."""
        return await self._link.send(reserving.modification(id, options))

    async def reset_reservation(self, id: str, *, reason: str = "", dry_run: bool = False) -> Outcome:
        """For admins: drop the override of a reservation, or those of all a rule's instances."""
        return await self._link.send(ResetReservation(id, reason=reason, dry_run=dry_run))

    async def delete_reservation(self, id: str, *, reason: str = "", dry_run: bool = False) -> Outcome:
        """For admins: end a one-off reservation, or one instance of a rule."""
        return await self._link.send(DeleteReservation(id, reason=reason, dry_run=dry_run))

    async def priority(self, *, at: When | None = None) -> queries.Standings:
        """Each user's usage and share, each group's quota and use, and the use of the pool's named limits."""
        link = await self._as_of(at)
        return await link.ask(queries.PriorityQuery(), queries.Standings)

    async def users(self) -> list[queries.UserRow]:
        """The pool's users, revoked ones included."""
        return (await self._link.ask(queries.UsersQuery(), queries.Users)).rows

    async def tokens(self, *, at: When | None = None) -> list[queries.TokenRow]:
        """The join tokens, expired and revoked ones included."""
        link = await self._as_of(at)
        return (await link.ask(queries.TokensQuery(), queries.Tokens)).rows

    async def create_token(
        self, output: FilePath, *, expires: Duration, name: str | None = None, force: bool = False, reason: str = ""
    ) -> queries.TokenRow:
        """For admins: write a file with which workers can join, from when this returns until it expires."""
        from jobtrail.client import tokens  # late, as start-up time counts

        _, row = await tokens.create(self._link, output, expires, name, force=force, reason=reason)
        return row

    async def revoke_token(self, name: str, *, reason: str = "", dry_run: bool = False) -> Outcome:
        """For admins: put a token's workers out, and let no more join."""
        return await self._link.send(RevokeToken(name, reason=reason, dry_run=dry_run))

    async def config(self, *, at: When | None = None) -> dict[str, Any]:
        """The policy in force, with the keys of its TOML file."""
        from jobtrail.jobfiles.policy import table_of  # late, as start-up time counts

        link = await self._as_of(at)
        return table_of(await link.policy())

    async def apply_config(
        self, source: FilePath | Mapping[str, Any], *, reason: str = "", dry_run: bool = False
    ) -> PolicyChange:
        """For admins: replace the whole policy by that of a TOML file, or of a mapping with the same keys."""
        from jobtrail.jobfiles.policy import differences, policy_of, read_policy

        new = policy_of(source) if isinstance(source, Mapping) else read_policy(source)
        old = await self._link.policy()
        try:
            outcome = await self._link.send(ApplyPolicy(new, reason=reason, dry_run=dry_run))
        except Invalid as error:
            raise (error if isinstance(source, Mapping) else type(error)(f"{source}: {error}")) from None
        return PolicyChange(differences(old, new), outcome.notes)

    async def status(self) -> PoolStatus:
        """The log's position, each view's lag, and which controller leads."""
        return await self._link.ask(queries.StatusQuery(), PoolStatus)

    async def health(self) -> queries.PoolHealth:
        """The pool's problems, each with a code and its facts, and the measurements behind them."""
        return await self._link.ask(queries.HealthQuery(), queries.PoolHealth)

    async def clocks(self) -> queries.Clocks:
        """The pool's time, and the parts whose machines' clocks disagree with it."""
        return await self._link.ask(queries.ClocksQuery(), queries.Clocks)

    async def set_clock(self, *, reason: str = "", dry_run: bool = False) -> Outcome:
        """For admins: step the pool's time to the leading controller's clock. Jobs keep their age and run time."""
        return await self._link.send(SetClock(reason=reason, dry_run=dry_run))

    async def rebuild(self, *, progress: Callable[[int, int], object] | None = None) -> PoolStatus:
        """For admins: build the views anew from the log. `progress` is told the commits done, and their total."""
        status, pause_s = await self._link.ask(queries.RebuildQuery(), PoolStatus), 0.03
        while status.rebuild and status.rebuild.running:
            if progress:
                progress(status.rebuild.done, status.rebuild.total)
            await asyncio.sleep(pause_s := min(1.03 * pause_s, 0.25))
            status = await self.status()
        if not status.rebuild:
            raise Error("the projector restarted during the rebuild; run it again")
        if status.rebuild.error:
            raise Error(f"the rebuild failed: {status.rebuild.error}")
        return status

    async def _as_of(self, at: When | None) -> Link:
        return self._link.as_of(await past_moment(self._link, at))
