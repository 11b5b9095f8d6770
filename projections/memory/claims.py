"""The room that is kept for waiting jobs, while the jobs that they preempt leave it."""

from collections.abc import Iterator

from msgspec import Struct, field

from jobtrail.events.ids import JobId, Position
from jobtrail.events.nodes import Allocation
from jobtrail.projections.memory.jobs import Change
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.usage import Holding


class Claim(Struct, frozen=True, array_like=True, gc=False):
    """One job's."""

    job: JobId
    allocations: tuple[Allocation, ...]
    holding: Holding
    at: Position


class Claims(Struct):
    by_submission: dict[int, dict[int, Claim]] = field(default_factory=dict)
    """And then by index."""

    def __iter__(self) -> Iterator[Claim]:
        return (claim for claims in self.by_submission.values() for claim in claims.values())

    def of(self, job: JobId) -> Claim | None:
        claims = self.by_submission.get(job.submission)
        return claims.get(job.index) if claims else None

    def add(self, nodes: dict[str, Node], claim: Claim) -> None:
        self.by_submission.setdefault(claim.job.submission, {})[claim.job.index] = claim
        for allocation in claim.allocations:
            nodes[allocation.node].claims[claim.job] = allocation.resources
            nodes[allocation.node].owe(allocation.resources, +1)

    def end(self, nodes: dict[str, Node], change: Change) -> list[Claim]:
        """Ends the claims of the jobs that have changed, and gives them."""
        if not (claims := self.by_submission.get(change.submission.id)):
            return []
        changed = range(change.first, change.last + 1)
        fewer = list(changed if len(changed) < len(claims) else claims)
        ended = [claims.pop(index) for index in fewer if index in changed and index in claims]
        for claim in ended:
            for allocation in claim.allocations:
                del nodes[allocation.node].claims[claim.job]
                nodes[allocation.node].owe(allocation.resources, -1)
        if not claims:
            del self.by_submission[change.submission.id]
        return ended
