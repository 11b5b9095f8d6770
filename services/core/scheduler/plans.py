"""The plan of a pass: when the first job that has no room will start, and what later jobs must leave it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from jobtrail.events.ids import JobId
from jobtrail.events.nodes import Allocation
from jobtrail.events.spec import Resources
from jobtrail.projections.memory.nodes import Node
from jobtrail.services.core.scheduler.needs import Needs
from jobtrail.services.core.scheduler.occupancy import FOREVER_US, is_short, minus
from jobtrail.services.core.scheduler.width import ChunkTally


class Plan(ABC):
    """The earliest start of the first job in line that has no room now. No later job may delay it."""

    def __init__(self, job: JobId, start_us: int, node: str | None, rooms: dict[str, Resources]) -> None:
        self.job, self.start_us = job, start_us
        self.node = node
        """The one that is kept for it. None for a job that may have several."""
        self._rooms = rooms

    @property
    def is_known(self) -> bool:
        """Whether its start is a real time. Otherwise it waits for jobs that have no time limit."""
        return self.start_us < FOREVER_US

    @abstractmethod
    def leaves_room_for(self, shares: Sequence[Allocation]) -> bool:
        """Whether it can still start on time, if these shares are then taken."""

    def may_use(self, node: str) -> bool:
        """Whether the planned job could have a share of the node."""
        return node in self._rooms

    def give_up(self, shares: Sequence[Allocation]) -> None:
        """Counts what a backfilled job will still use."""
        for share in shares:
            if share.node in self._rooms:
                self._rooms[share.node] = minus(self._rooms[share.node], share.resources)


class NodePlan(Plan):
    """The plan for a job of one node, which is kept for it. Its room is what it leaves there."""

    def __init__(self, job: JobId, start_us: int, node: str, spare: Resources) -> None:
        super().__init__(job, start_us, node, {node: spare})

    def leaves_room_for(self, shares: Sequence[Allocation]) -> bool:
        return not any(
            share.node == self.node and is_short(self._rooms[share.node], share.resources) for share in shares
        )


class WidePlan(Plan):
    """The plan for a job of several nodes.

    It knows all that will have room by then, and keeps enough of them, but no particular ones beyond those that
    the job requires. So a later job may take any node, for as long as another can stand in for it.
    """

    def __init__(
        self, job: JobId, start_us: int, needs: Needs, nodes: dict[str, Node], rooms: dict[str, Resources]
    ) -> None:
        super().__init__(job, start_us, None, rooms)
        self._needs, self._nodes = needs, nodes
        assert needs.width
        self._tally = ChunkTally(
            needs.width, ((name, needs.chunks_on(nodes[name], room)) for name, room in rooms.items())
        )

    def leaves_room_for(self, shares: Sequence[Allocation]) -> bool:
        return self._tally_without(shares).is_enough

    def may_use(self, node: str) -> bool:
        return node in self._rooms and self._needs.chunks_on(self._nodes[node], self._rooms[node]) > 0

    def give_up(self, shares: Sequence[Allocation]) -> None:
        self._tally = self._tally_without(shares)
        super().give_up(shares)

    def _tally_without(self, shares: Sequence[Allocation]) -> ChunkTally:
        tally = self._tally.copy()
        for share in shares:
            if room := self._rooms.get(share.node):
                node = self._nodes[share.node]
                tally.remove(node.name, self._needs.chunks_on(node, room))
                tally.add(node.name, self._needs.chunks_on(node, minus(room, share.resources)))
        return tally
