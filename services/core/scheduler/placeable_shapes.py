"""The shapes that have a node now. They are looked for only when room or demand has changed."""

from collections.abc import Callable

from jobtrail.events.spec import CPUS
from jobtrail.projections.memory.nodes import Node
from jobtrail.services.core.scheduler.backlog import Backlog
from jobtrail.services.core.scheduler.placement import WORK_PER_SEARCH, NodeIndex, Shape

_WORK_PER_PASS = 2 * WORK_PER_SEARCH


class PlaceableShapes:
    def __init__(self, backlog: Backlog, node_index: NodeIndex) -> None:
        self.shapes: set[Shape] = set()
        self.unsure: dict[Shape, None] = dict.fromkeys(backlog.shapes.values())
        """Those that have yet to be looked for, longest waiting first."""
        self._backlog, self._node_index, self._meter = backlog, node_index, node_index.matchmaker.meter
        self._surveyed = node_index.free_nodes.version
        self._allowed = 0

    @property
    def budget_spent(self) -> bool:
        """Whether this pass has done as much work on expressions as one may."""
        return self._meter.spent > self._allowed

    def rest(self) -> None:
        self._allowed = self._meter.spent + _WORK_PER_PASS

    def survey(self) -> None:
        free_nodes = self._node_index.free_nodes
        if gained := free_nodes.since(self._surveyed):
            most = max(free_nodes.nodes[name].free[CPUS] for name in gained)
            self.unsure |= {shape: None for needs, shape in self._backlog.shapes.items() if needs.cpus <= most}
            self._surveyed = free_nodes.version
        unsure, self.unsure = list(self.shapes.difference(self.unsure)) + list(self.unsure), {}
        self.shapes.clear()
        self.rest()
        for at, shape in enumerate(unsure):
            if self.budget_spent:
                self.unsure = dict.fromkeys(unsure[at:]) | self.unsure
                break
            if shape.cohorts and self.node_for(shape):
                self.shapes.add(shape)
        self.rest()

    def node_for(self, shape: Shape) -> Node | None:
        if shape.cohorts and (node := shape.best_node()):
            return node
        self.shapes.discard(shape)
        if shape.undecided:
            self.unsure[shape] = None
        return None

    def node_except(self, shape: Shape, is_unfit: Callable[[Node], bool]) -> Node | None:
        node = shape.best_node_except(is_unfit)
        if shape.undecided:
            self.unsure[shape] = None
        return node
