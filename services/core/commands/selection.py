"""Which live jobs a command reaches.

A selection can take far longer than a command may hold up others, so it pauses as it goes. The jobs that it has chosen
may change meanwhile. It ends by looking again at those that have, until none has, and the command then acts at once.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from jobtrail.events.commands import JobsCommand, Requeue
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import Span, merged
from jobtrail.events.selector import Selector, unknown_jobs, unknown_name
from jobtrail.events.steps import WORK_PER_RUN, Steps, unpaused_for
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Queue, Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import DRY_RUN_SAMPLE, Skip, Tally, size
from jobtrail.services.core.job_ads import job_ad
from jobtrail.services.core.privacy.hiding import is_restricted
from jobtrail.services.core.where import TooCostly, Where

NOT_YOURS = Skip("forbidden", "not_owner")
OWNER_ONLY = Skip("forbidden", "owner_only")

_WORK_OF_A_LAST_LOOK = 100_000  # done with no pause, or on a busy pool some job would always have changed again
_SPANS_AT_ONCE = 100
_WORK_BETWEEN_PAUSES = 20 * WORK_PER_RUN  # as a pause costs as much as a look at one run


class Selected(NamedTuple):
    """A run of alike jobs that a command is to change."""

    span: Span
    submission: Submission
    job: Job


class Selection:
    """The search for one command's jobs.

    `objection` says why the command leaves a job alone, if it does. `prepare` does any slow work that it needs.
    """

    def __init__(
        self,
        state: PoolState,
        actor: str,
        command: JobsCommand,
        tally: Tally,
        objection: Callable[[Submission, Job], Skip | None],
        prepare: Callable[[Submission, Job], Steps[None]] | None = None,
    ) -> None:
        if not command.selector:
            raise Invalid("no jobs are selected; give ids, a filter, or --all")
        self._state, self._actor, self._is_dry_run, self._tally = state, actor, command.dry_run, tally
        self._objection, self._prepare = objection, prepare
        self._takes_ended = isinstance(command, Requeue) and command.ended
        self._selector = selector = state.queue.pinned(command.selector, actor)
        _check_names(state, selector)
        self._owners = frozenset(owners_reached(actor, selector))
        self._states, self._nodes = frozenset(selector.states), frozenset(selector.nodes)

    def runs(self, now_us: int) -> Steps[list[Selected]]:
        """The runs to change, or of a dry run the first few. They are tallied as changed, and the rest as skipped."""
        queue, source = self._state.queue, self._selector.where
        where = None if source is None else Where(source, now_us)
        spans = (yield from _named(queue, self._selector)) or _everything(queue)
        chosen = yield from self._search(spans, where)
        if self._is_dry_run:
            for start in range(0, len(chosen), _SPANS_AT_ONCE):
                some = [run.span for run in chosen[start : start + _SPANS_AT_ONCE]]
                self._tally.changed.add_all(some, size(some))
                yield len(some)
            return chosen[:DRY_RUN_SAMPLE]
        while stale := {run.span for run in chosen if not _is_current(run)}:
            chosen = [run for run in chosen if run.span not in stale]
            chosen += yield from unpaused_for(_WORK_OF_A_LAST_LOOK, self._search(sorted(stale), where))
        for run in chosen:
            self._tally.changed.add(run.span)
        return chosen

    def _search(self, spans: Iterable[Span], where: Where | None) -> Steps[list[Selected]]:
        chosen: list[Selected] = []
        queue, owners, states, nodes = self._state.queue, self._owners, self._states, self._nodes
        skips_ended = self._selector.ids and not (nodes or where or self._takes_ended)
        work = 0
        for span in spans:
            submission = queue.submissions.get(span.submission)
            if skips_ended and (not submission or submission.ended):
                yield from self._skip_ended(span)
            if not submission or (owners and submission.owner not in owners):
                yield 1
                continue
            if where and submission.owner != self._actor and is_restricted(self._state, self._actor):
                yield 1  # to count them as skipped would tell for which of them the expression is true
                continue
            for first, last, job in submission.live.scan(span.first, span.last):
                if (not states or job.state in states) and (not nodes or job.is_on(nodes)):
                    run = Span(submission.id, first, last)
                    if passing := (yield from _passing(where, run, submission, job)) if where else [run]:
                        yield from self._choose(passing, submission, job, chosen)
                work += WORK_PER_RUN
                if work >= _WORK_BETWEEN_PAUSES:
                    yield work
                    work = 0
        return chosen

    def _choose(self, spans: list[Span], submission: Submission, job: Job, chosen: list[Selected]) -> Steps[None]:
        skip: Skip | None
        if not may_change(self._state, self._actor, submission.owner):
            skip = NOT_YOURS
        elif job.stop == "removal":
            skip = Skip("already" if self._tally.verb == "remove" else "conflict", "already_being_removed")
        else:
            if self._prepare:
                yield from self._prepare(submission, job)
            skip = self._objection(submission, job)
        for count, span in enumerate(spans, 1):
            if skip:
                self._tally.skip(span, skip)
            else:
                chosen.append(Selected(span, submission, job))
            if count % _SPANS_AT_ONCE == 0:
                yield _SPANS_AT_ONCE

    def _skip_ended(self, span: Span) -> Steps[None]:
        for ended, owner, outcome in self._state.queue.ended(span):
            if (not self._owners or owner in self._owners) and (not self._states or outcome in self._states):
                already = (self._tally.verb, outcome) == ("remove", "removed")
                self._tally.skip(
                    ended, Skip("already" if already else "conflict", "already_ended", (("state", outcome),))
                )
            yield WORK_PER_RUN


def may_change(state: PoolState, actor: str, owner: str) -> bool:
    return owner == actor or state.is_admin(actor)


def owners_reached(actor: str, selector: Selector) -> tuple[str, ...]:
    """The owners whose jobs a selector reaches.

    Empty for everybody. Filters alone stay with the caller, so that an admin's `--all` is no accident.
    """
    return selector.users or (() if selector.ids or selector.all_users else (actor,))


def _is_current(run: Selected) -> bool:
    return run.submission.live.holds(run.span.first, run.span.last, run.job)


def _passing(where: Where, run: Span, submission: Submission, job: Job) -> Steps[list[Span]]:
    try:
        return (yield from where.select_in_steps(run, job_ad(submission, run.first, job)))
    except TooCostly:
        raise Invalid("--where takes too much work over these jobs; narrow them by id, --user or --state") from None


def _check_names(state: PoolState, selector: Selector) -> None:
    for node in selector.nodes:
        if node not in state.nodes:
            raise unknown_name("node", node)
    for user in selector.users:
        if user not in state.users:
            raise unknown_name("user", user)


def _everything(queue: Queue) -> Iterable[Span]:
    return (Span.whole(number) for number in list(queue.submissions))


def _named(queue: Queue, selector: Selector) -> Steps[list[Span]]:
    spans = selector.spans()
    for count, span in enumerate(spans, 1):
        if not queue.has_had(span):
            raise unknown_jobs(span)
        if count % _SPANS_AT_ONCE == 0:
            yield _SPANS_AT_ONCE * WORK_PER_RUN
    return merged(spans)
