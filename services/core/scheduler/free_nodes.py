"""Which nodes a search for room need look at."""

from collections import OrderedDict

from sortedcontainers import SortedSet

from jobtrail.events.spec import CPUS
from jobtrail.projections.memory.nodes import Node


class FreeNodes:
    """The nodes in the order in which they last gained room, and those that have a CPU free."""

    def __init__(self, nodes: dict[str, Node]) -> None:
        self.nodes = nodes
        self.version = 1
        self.open: SortedSet[str] = SortedSet(name for name, node in nodes.items() if node.free[CPUS] > 0)
        self._gained: OrderedDict[str, int] = OrderedDict()

    def note_gain(self, node: str) -> None:
        self.version += 1
        self._gained[node] = self.version
        self._gained.move_to_end(node)
        self.open.add(node)

    def note_use(self, node: str) -> None:
        if self.nodes[node].free[CPUS] <= 0:
            self.open.discard(node)

    def forget(self, node: str) -> None:
        self.open.discard(node)
        self._gained.pop(node, None)

    def since(self, version: int) -> list[str]:
        """The nodes that have gained room after that version, the latest first."""
        names = []
        for name in reversed(self._gained):
            if self._gained[name] <= version:
                break
            names.append(name)
        return names
