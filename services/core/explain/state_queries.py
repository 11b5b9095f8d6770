"""The queries that are answered from the controller's own state."""

from heapq import nsmallest

from jobtrail.events.errors import Invalid, revoked
from jobtrail.events.internal_queries import Blockers, BlockersQuery, Question
from jobtrail.events.queries import (
    Answer,
    NodeRow,
    NodesPage,
    NodesQuery,
    PolicyAnswer,
    PolicyQuery,
    PriorityQuery,
    Reservations,
    ReservationsQuery,
    UserRow,
    Users,
    UsersQuery,
)
from jobtrail.events.selector import unknown_name
from jobtrail.projections.memory.state import PoolState
from jobtrail.projections.pages import Budget
from jobtrail.services.core.explain.priorities import standings
from jobtrail.services.core.state_machine import Core

_NODES_PER_PAGE = 500
_HEADLINE_CHARS = 500  # as JSON takes up to 6 bytes for each, those of a page of jobs then fit one message


def answer(core: Core, question: Question, now_us: int) -> Answer:
    state = core.state
    if question.actor in state.users and state.users[question.actor].revoked:
        raise revoked(question.actor)
    match question.query:
        case BlockersQuery(jobs, main_only):
            explainer = core.explainer(now_us)
            if main_only:
                lines = [[line[:_HEADLINE_CHARS]] if (line := explainer.headline(job)) else [] for job in jobs]
                plan = explainer.plan
                return Blockers(lines, (plan.job, plan.start_us) if plan and plan.is_known else None)
            return Blockers([explainer.blockers(job) for job in jobs])
        case NodesQuery() as query:
            return _nodes(state, query)
        case UsersQuery():
            users = sorted(state.users.items())
            return Users([UserRow(name, user.admin, user.unix_user, user.revoked) for name, user in users])
        case PolicyQuery():
            return PolicyAnswer(state.policy, state.policy_at)
        case ReservationsQuery():
            rows = sorted(state.calendar.reservations.values(), key=lambda each: (each.terms.start_us, each.id))
            return Reservations(rows, sorted(state.nodes) if any(row.places is None for row in rows) else [])
        case PriorityQuery():
            return standings(core.negotiator, now_us)
    raise Invalid("the controller does not answer this query")


def _nodes(state: PoolState, query: NodesQuery) -> NodesPage:
    if query.name is not None:
        if query.name not in state.nodes:
            raise unknown_name("node", query.name)
        return NodesPage([state.nodes[query.name].row()])
    names = nsmallest(_NODES_PER_PAGE, (name for name in state.nodes if name > (query.after or "")))
    rows: list[NodeRow] = []
    budget = Budget()
    for name in names:
        if not budget.take(row := state.nodes[name].row()):
            return NodesPage(rows, rows[-1].name)
        rows.append(row)
    return NodesPage(rows, names[-1] if len(names) == _NODES_PER_PAGE else None)
