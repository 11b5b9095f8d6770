"""What a node knows of a job's shares, alike for a job of one node and of several."""

from jobtrail.events.nodes import Allocation
from jobtrail.events.workers import Assignment


def nodes(assignment: Assignment) -> tuple[str, ...]:
    return assignment.nodes or (assignment.allocation.node,)


def place(assignment: Assignment) -> int:
    """This node's among the job's, from 0."""
    return nodes(assignment).index(assignment.allocation.node)


def known(assignment: Assignment) -> tuple[Allocation, ...]:
    """All the shares on the head, and none elsewhere."""
    return assignment.shares if assignment.nodes else (assignment.allocation,)


def tasks(assignment: Assignment) -> int:
    """On all the nodes."""
    spec = assignment.spec
    if spec.spread and spec.spread.grows:
        return len(nodes(assignment)) * (spec.spread.tasks_per_node or 1)
    return spec.tasks
