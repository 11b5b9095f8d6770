"""What the file server needs to know: who may reach whose files, and which of them jobs will read."""

from jobtrail.events import limits
from jobtrail.events.errors import Refused, revoked
from jobtrail.events.ids import AttemptId, node_actor
from jobtrail.events.internal_queries import FileTerms, FileTermsQuery, StagedSubmission, StagedSubmissions
from jobtrail.events.transfers import Transfer
from jobtrail.projections.memory.state import PoolState


def terms(state: PoolState, login: str, query: FileTermsQuery, now_us: int) -> FileTerms:
    """Whose files the login may reach, and on what terms. Raises Refused."""
    if query.attempt:
        owner, node, transfer = _of_attempt(state, login, query.attempt)
    else:
        owner, node, transfer = _reached_by_user(state, login, query.owner or login), "", Transfer()
    allowance_mib = state.policy.for_user(owner).max_stored_mib or limits.STAGED_PER_USER_MIB
    sizes = allowance_mib * limits.MIB, state.policy.file_store_mib * limits.MIB
    return FileTerms(owner, now_us, *sizes, node, transfer.stored, transfer.courier)


def live(state: PoolState, owner: str, now_us: int) -> StagedSubmissions:
    found = {
        StagedSubmission(submission.id, spec.transfer.stored, spec.transfer.courier)
        for submission in map(state.queue.submissions.__getitem__, state.queue.staged)
        if submission.owner == owner
        for spec in submission.specs.values()
        if spec.transfer and spec.transfer.stored
    }
    return StagedSubmissions(list(found), now_us, state.policy.file_retention_s)


def _of_attempt(state: PoolState, login: str, attempt: AttemptId) -> tuple[str, str, Transfer]:
    if found := state.queue.job(attempt):
        submission, job = found
        node = state.nodes.get(job.node or "")
        if node and node_actor(node.name) == login and attempt in node.attempts:
            return submission.owner, node.name, submission.specs[job.spec_at].transfer or Transfer()
    raise Refused("forbidden", f"the attempt at {attempt.job} is no longer this node's")


def _reached_by_user(state: PoolState, name: str, owner: str) -> str:
    if not (user := state.users.get(name)):
        raise revoked(name)
    if owner != name and not (user.admin and owner in state.users):
        raise Refused("forbidden", f"only {owner[: limits.NAME_CHARS]} and admins may read these files")
    return owner
