"""The queries that are answered from the controller's own state."""

from heapq import nsmallest
from itertools import islice

from msgspec import to_builtins
from msgspec.structs import replace

from jobtrail.events import limits, sentences
from jobtrail.events.errors import Invalid, revoked
from jobtrail.events.internal_queries import (
    Blockers,
    BlockersQuery,
    FileTermsQuery,
    LoginsCopy,
    LoginsQuery,
    Question,
    StagedQuery,
    UseQuery,
    Uses,
)
from jobtrail.events.queries import (
    Answer,
    ArchiveQuery,
    ArchiveStatus,
    Filesystems,
    FilesystemsQuery,
    NodeRow,
    NodesPage,
    NodesQuery,
    PolicyAnswer,
    PolicyQuery,
    PriorityQuery,
    Reservations,
    ReservationsQuery,
    StateQuery,
    TokenRow,
    Tokens,
    TokensQuery,
    UserRow,
    Users,
    UsersQuery,
)
from jobtrail.events.selector import unknown_name
from jobtrail.projections.memory.state import PoolState, User
from jobtrail.projections.pages import PageRoom
from jobtrail.services.core.commands.tokens import present_nodes
from jobtrail.services.core.explain import staged_files
from jobtrail.services.core.explain.priorities import standings
from jobtrail.services.core.privacy.hiding import hidden, is_restricted
from jobtrail.services.core.state_machine import Core

_NODES_PER_PAGE = 500
_MOST_USES = 5000  # a page has no room for more
_HEADLINE_CHARS = 500  # as JSON takes up to 6 bytes for each, those of a page of jobs then fit one message


def answer(core: Core, question: Question, now_us: int) -> Answer:
    """What the asker may see of it. The projector passes the answer to a user's own query on as it is."""
    whole = in_full(core, question, now_us)
    is_users_own = isinstance(question.query, StateQuery)
    return hidden(whole) if is_users_own and is_restricted(core.state, question.actor) else whole


def in_full(core: Core, question: Question, now_us: int) -> Answer:
    state = core.state
    if question.actor in state.users and state.users[question.actor].revoked:
        raise revoked(question.actor)
    match question.query:
        case BlockersQuery() as query:
            return blockers(core, query, now_us)
        case UseQuery() as query:
            return _uses(core, query, now_us)
        case NodesQuery() as query:
            return _nodes(state, query)
        case UsersQuery():
            users = sorted(state.users.items())
            return Users([_user_row(state, name, user) for name, user in users])
        case TokensQuery():
            return _tokens(state, now_us)
        case PolicyQuery():
            return PolicyAnswer(state.policy, state.policy_at)
        case ReservationsQuery():
            rows = sorted(state.calendar.reservations.values(), key=lambda each: (each.terms.start_us, each.id))
            return Reservations(rows, sorted(state.nodes) if any(row.places is None for row in rows) else [])
        case PriorityQuery():
            return standings(core.negotiator, now_us)
        case FilesystemsQuery():
            return Filesystems(sorted({node.spec.filesystem for node in state.nodes.values()}, key=lambda it: it or ""))
        case ArchiveQuery():
            unerased = (number for number, is_erased in state.redactions.items() if not is_erased)
            first = list(islice(unerased, limits.IDS_PER_SELECTOR))
            return ArchiveStatus(state.archived, state.policy.archive_after_s, first, now_us)
        case LoginsQuery():
            return LoginsCopy(to_builtins(state.logins))
        case FileTermsQuery() as query:
            return staged_files.terms(state, question.actor, query, now_us)
        case StagedQuery() as query:
            return staged_files.live(state, query.owner, now_us)
    raise Invalid("the controller does not answer this query")


def _uses(core: Core, query: UseQuery, now_us: int) -> Uses:
    """Jobs whose steps no longer fit the answer go without them."""
    found = core.live_use.within(core.state.queue, query.jobs, now_us, with_steps=query.with_steps)
    room = PageRoom()
    return Uses(
        [
            (attempt, replace(use, steps=()) if use.steps and not room.take(use.steps) else use)
            for attempt, use in islice(found, _MOST_USES)
        ]
    )


def blockers(core: Core, query: BlockersQuery, now_us: int) -> Blockers:
    explainer = core.explainer(now_us)
    if not query.main_only:
        found = list(map(explainer.everything, query.jobs))
        mappings = [list(map(sentences.as_mapping, each.blockers)) for each in found]
        return Blockers([each.lines for each in found], blockers=mappings)
    found, plan = list(map(explainer.headline, query.jobs)), explainer.plan
    return Blockers(
        [[line[:_HEADLINE_CHARS] for line in each.lines] for each in found],
        (plan.job, plan.start_us) if plan and plan.is_known else None,
        [[{"code": blocker.code} for blocker in each.blockers] for each in found],
        list(map(explainer.estimate_s, query.jobs)) if core.negotiator.order.learnt else None,
    )


def _user_row(state: PoolState, name: str, user: User) -> UserRow:
    return UserRow(name, user.admin, user.unix_user, user.revoked, state.unix_groups.get(name, ()))


def _tokens(state: PoolState, now_us: int) -> Tokens:
    nodes, tokens = present_nodes(state), state.tokens.issued.items()
    return Tokens(
        [TokenRow(name, it.state(now_us), it.expires_us, it.creator, len(nodes[name])) for name, it in tokens]
    )


def _nodes(state: PoolState, query: NodesQuery) -> NodesPage:
    if query.name is not None:
        if query.name not in state.nodes:
            raise unknown_name("node", query.name)
        return NodesPage([state.nodes[query.name].row()])
    names = nsmallest(_NODES_PER_PAGE, (name for name in state.nodes if name > (query.after or "")))
    rows: list[NodeRow] = []
    room = PageRoom()
    for name in names:
        if not room.take(row := state.nodes[name].row()):
            return NodesPage(rows, rows[-1].name)
        rows.append(row)
    return NodesPage(rows, names[-1] if len(names) == _NODES_PER_PAGE else None)
