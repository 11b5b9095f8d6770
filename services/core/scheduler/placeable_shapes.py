"""The shapes that have a node now. They are looked for only when room or demand has changed."""

from collections.abc import Callable

from jobtrail.events.spec import CPUS
from jobtrail.projections.memory.nodes import Node
from jobtrail.services.core.scheduler.backlog import Backlog
from jobtrail.services.core.scheduler.placement import WORK_PER_SEARCH, NodeIndex, Shape, Shares

_WORK_PER_PASS = 2 * WORK_PER_SEARCH


class PlaceableShapes:
    """The shapes for which a node has room, and the budget of work that a pass may spend on finding nodes."""

    def __init__(self, backlog: Backlog, node_index: NodeIndex) -> None:
        self.shapes: set[Shape] = set()
        self.unchecked: dict[Shape, None] = dict.fromkeys(backlog.shapes.values())
        """The shapes whose node has yet to be looked for, longest waiting first."""
        self._backlog, self._node_index, self._meter = backlog, node_index, node_index.matchmaker.meter
        self._seen_version = node_index.free_nodes.version
        self._allowed = 0

    @property
    def budget_spent(self) -> bool:
        """Whether this pass has done as much work on expressions as one may."""
        return self._meter.spent > self._allowed

    def renew_budget(self) -> None:
        self._allowed = self._meter.spent + _WORK_PER_PASS

    def refresh(self) -> None:
        """Looks for a node for each shape that had one or may have gained one, as far as the budget reaches."""
        free_nodes = self._node_index.free_nodes
        if gained := free_nodes.since(self._seen_version):
            most = max(free_nodes.nodes[name].free[CPUS] for name in gained)
            self.unchecked |= {shape: None for shape in self._backlog.shapes.values() if shape.least_cpus <= most}
            self._seen_version = free_nodes.version
        to_check = [*self.shapes.difference(self.unchecked), *self.unchecked]
        self.unchecked = {}
        self.shapes.clear()
        self.renew_budget()
        for at, shape in enumerate(to_check):
            if self.budget_spent:
                self.unchecked = dict.fromkeys(to_check[at:]) | self.unchecked
                break
            if self._has_room(shape):
                self.shapes.add(shape)
        self.renew_budget()

    def shares_for(self, shape: Shape, is_unfit: Callable[[Node], bool], *, may_grow: bool = True) -> Shares | None:
        """The shape's best shares of nodes that are not unfit. If it has no room at all, it is no longer placeable."""
        if shape.cohorts and (shares := shape.best_shares(is_unfit, may_grow=may_grow)):
            return shares
        if shape.undecided:
            self.unchecked[shape] = None
        if not self._has_room(shape):
            self.shapes.discard(shape)
        return None

    def _has_room(self, shape: Shape) -> bool:
        if shape.cohorts and shape.has_room():
            return True
        if shape.undecided:
            self.unchecked[shape] = None
        return False
