"""Redacting jobs. The event hides them from every answer, and the archiver then erases them from the files."""

from jobtrail.events.catalog import Redacted
from jobtrail.events.commands import Redact
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import Span
from jobtrail.events.selector import Selector, unknown_jobs
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import Decision, Skip, Tally
from jobtrail.services.core.commands.selection import NOT_YOURS, may_change


def redact(state: PoolState, actor: str, command: Redact) -> Decision:
    """The events that redact some submissions.

    It takes whole submissions, as their jobs share a spec, and only ended ones, as a job needs its command.
    """
    queue, tally, events = state.queue, Tally("redact"), list[Redacted]()
    copies: dict[int, int] = {}
    if not command.jobs:
        raise Invalid("say which jobs to redact")
    for span in queue.pinned(Selector(command.jobs), actor).spans():
        if not queue.has_had(span):
            raise unknown_jobs(span)
        number, live = span.submission, queue.submissions.get(span.submission)
        known = live or queue.outcomes.get(number)
        assert known
        runs = sorted([*known.ended.runs, *(live.live.runs if live else ())], key=lambda run: run[0])
        whole = Span(number, runs[0][0], runs[-1][1])
        if not may_change(state, actor, known.owner):
            tally.skip(whole, NOT_YOURS)
        elif span.first > whole.first or span.last < whole.last:
            raise Invalid(f"the jobs of a submission share their arguments, so redact all of {number}")
        elif live:
            tally.skip(whole, Skip("conflict", "not_ended"))
        elif number in state.redactions:
            tally.skip(whole, Skip("already", "redacted"))
        else:
            tally.changed.add_all([whole], sum(last - first + 1 for first, last, _ in runs))
            events.append(Redacted((whole,)))
            copies |= dict.fromkeys(_copies(state, number), number)
    for other in sorted(copies.keys() - {event.jobs[0].submission for event in events}):
        tally.note(
            f"submission {other} has the arguments of {copies[other]}, as one ran the other again; redact it too"
        )
    return tally.decision(list(events))


def _copies(state: PoolState, number: int) -> list[int]:
    successors = state.queue.successors.get(number)
    related = {
        state.queue.predecessors.get(number),
        state.queue.continued_by.get(number),
        *(earlier for earlier, later in state.queue.continued_by.items() if later == number),
        *(later for _, _, later in (successors.runs if successors else ())),
    }
    return sorted(other for other in related if other and other not in state.redactions)
