"""The shapes that have a node now. They are looked for only when room or demand has changed, and a family at a time."""

from collections.abc import Callable, Iterable

from jobtrail.events.spec import CPUS, MEMORY
from jobtrail.projections.memory.nodes import Node
from jobtrail.services.core.scheduler.backlog import Backlog
from jobtrail.services.core.scheduler.families import NONE, Family
from jobtrail.services.core.scheduler.placement import WORK_PER_SEARCH, NodeIndex, Shape, Shares

FEW = 64
"""So many things are quicker to go through than to search among others."""

_WORK_PER_PASS = 2 * WORK_PER_SEARCH


class PlaceableShapes:
    """The shapes for which a node has room, and the allowance of work that a pass may spend on finding nodes.

    A match does not update it. A shape leaves when its room is next asked for.
    """

    def __init__(self, backlog: Backlog, node_index: NodeIndex) -> None:
        self._most_mib: dict[Family, int] = {}
        """For each family that has room, the most memory that does."""
        self._unchecked: dict[Family, None] = dict.fromkeys(backlog.families.values())
        """The families whose room has yet to be looked for, longest waiting first."""
        self._set_aside: list[Family] = []
        self._backlog, self._free_nodes, self._meter = backlog, node_index.free_nodes, node_index.matchmaker.meter
        self._seen_version = node_index.free_nodes.version
        self._allowed = 0

    def __contains__(self, shape: Shape) -> bool:
        family = self._backlog.family_of.get(shape)
        return family is not None and shape.memory_mib <= self._most_mib.get(family, NONE)

    def __bool__(self) -> bool:
        return bool(self._most_mib and self._free_nodes.open)

    @property
    def is_behind(self) -> bool:
        """Whether another pass may find more."""
        return bool(self._unchecked) or self.is_out_of_work

    @property
    def is_out_of_work(self) -> bool:
        """Whether this pass has done as much work on expressions as one may."""
        return self._meter.spent > self._allowed

    def renew_allowance(self) -> None:
        self._allowed = self._meter.spent + _WORK_PER_PASS

    def if_few(self) -> list[Shape] | None:
        """All of them, unless they are many."""
        found = self._most_mib.items()
        if len(found) > FEW or sum(family.count_up_to(most_mib) for family, most_mib in found) > FEW:
            return None
        return [shape for family, most_mib in found for shape in family.up_to(most_mib)]

    def recheck(self, shapes: Iterable[Shape]) -> None:
        """Has these shapes looked at again, as they have gained jobs or may have gained room."""
        for shape in shapes:
            if (family := self._backlog.family_of.get(shape)) is not None:
                self._unchecked[family] = None

    def refresh(self) -> None:
        """Looks for the room of each family that had some or may have gained some, as far as the allowance reaches."""
        free_nodes = self._free_nodes
        if gained := free_nodes.since(self._seen_version):
            most = max(free_nodes.nodes[name].free[CPUS] for name in gained)
            self._unchecked |= {each: None for each in self._backlog.families.values() if each.least_cpus <= most}
            self._seen_version = free_nodes.version
        to_check = list(dict.fromkeys((*self._most_mib, *self._set_aside)) | self._unchecked)
        self._most_mib, self._unchecked, self._set_aside = {}, {}, []
        self.renew_allowance()
        free_mib = self._free_mib() if to_check else 0
        for at, family in enumerate(to_check):
            if self.is_out_of_work:
                self._unchecked = dict.fromkeys(to_check[at:]) | self._unchecked
                break
            self._limit(family, family.largest(self._has_room, free_mib))
        self.renew_allowance()

    def shares_for(self, shape: Shape, is_unfit: Callable[[Node], bool], *, may_grow: bool = True) -> Shares | None:
        """The shape's best shares of nodes that are not unfit. If it has no room at all, it is no longer placeable."""
        if shares := shape.best_shares(is_unfit, may_grow=may_grow):
            return shares
        if shape.undecided:
            self.recheck((shape,))
        if shape in self and not self._has_room(shape):
            family = self._backlog.family_of[shape]
            self._limit(family, family.largest(self._has_room, min(shape.memory_mib - 1, self._free_mib())))
        return None

    def set_aside(self, family: Family, most_mib: int) -> None:
        """Passes over the family's shapes with more memory than that, for the rest of this pass."""
        self._limit(family, min(most_mib, self._most_mib.get(family, NONE)))
        self._set_aside.append(family)

    def _limit(self, family: Family, most_mib: int) -> None:
        if most_mib == NONE:
            self._most_mib.pop(family, None)
        else:
            self._most_mib[family] = most_mib

    def _free_mib(self) -> float:
        """No node that has a CPU free has more memory free than this."""
        nodes, names = self._free_nodes.nodes, self._free_nodes.open
        if len(names) > FEW:
            return float("inf")
        return max((max(0, nodes[name].free.get(MEMORY, 0)) for name in names), default=NONE)

    def _has_room(self, shape: Shape) -> bool:
        if shape.has_room():
            return True
        if shape.undecided:
            self.recheck((shape,))
        return False
