"""Finding a set of nodes for a job that may have several.

Its shape finds the nodes that have room for the least share, in the usual order and at the usual cost. They are taken
until they hold the job. The nodes that it requires by name go first.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from heapq import heapify, heappop, heappush, heapreplace
from itertools import takewhile

from jobtrail import hosts
from jobtrail.events.ids import JobId
from jobtrail.events.spec import Resources
from jobtrail.events.versions import SHARES
from jobtrail.projections.memory.nodes import Node
from jobtrail.services.core.scheduler.needs import Needs
from jobtrail.services.core.scheduler.occupancy import NEVER_US, duration_us
from jobtrail.services.core.scheduler.placement import WORK_PER_SEARCH, NodeIndex, Shape, Shares
from jobtrail.services.core.scheduler.plans import Plan, WidePlan
from jobtrail.services.core.scheduler.width import ChunkTally, Width

_LOOK_AHEAD = 64  # nodes that are looked at once there are enough, in case fewer and roomier ones will do

_Rooms = Callable[[Node], Iterator[tuple[int, Resources]]]
"""Gives a node's room from each time at which it changes."""


class WideShape(Shape):
    """The shape of jobs that may have several nodes."""

    _KEEPS_EVERY_VERDICT = True

    def __init__(self, needs: Needs, width: Width, node_index: NodeIndex) -> None:
        self.width = width
        super().__init__(needs, node_index)

    def invalidate(self, *, verdicts_too: bool) -> None:
        super().invalidate(verdicts_too=verdicts_too)
        self._idle_tally: tuple[int, ChunkTally] = -1, ChunkTally(self.width)
        """A version of the nodes, and what they would hold if they were idle."""

    def has_room(self) -> bool:
        return self.free_tally().is_enough

    def free_tally(self) -> ChunkTally:
        """What the nodes hold now. It counts no further than is enough."""
        _, tally = self._search(lambda node: False, self.width.least_nodes, 0)
        return tally

    def best_shares(self, is_unfit: Callable[[Node], bool], *, may_grow: bool = True) -> Shares | None:
        width = self.width
        wanted = width.most_nodes if may_grow and width.most_nodes else width.least_nodes
        found, tally = self._search(is_unfit, wanted, 0 if width.most_nodes else _LOOK_AHEAD)
        if not tally.is_enough:
            return None
        given = {found[place][0]: n for place, n in width.laid_out([room for _, room in found], wanted).items()}
        nodes = [self._free_nodes.nodes[name] for name in sorted(given, key=hosts.in_order)]
        if older := [node for node in nodes if SHARES not in node.software.abilities]:
            nodes = older[:1]  # it has room for the whole job, or it would not have been found
        if len(nodes) == 1:
            return (self.needs.allocation(nodes[0], width.share(width.chunks)),)
        return tuple(
            self.needs.allocation(node, width.share(given[node.name]), given[node.name] * width.tasks_per_chunk)
            for node in nodes
        )

    def is_satisfiable(self) -> bool:
        return self.idle_tally().is_enough

    def is_wider_than_pool(self) -> bool:
        """Whether even an idle pool is too small. False until every node has been judged."""
        return not self.is_satisfiable() and self._idle_tally[0] == self._matchmaker.nodes_version

    def is_satisfiable_without(self, avoids: Callable[[Node], bool]) -> bool:
        nodes = (node for node in self._suitable(avoids) if not self._timeline.excludes(self.needs, node))
        return self._tally_if_idle(nodes).is_enough

    def idle_tally(self) -> ChunkTally:
        """What the nodes that are up and suit such a job would hold, if they were idle. No more than is enough."""
        version, tally = self._idle_tally
        if version != self._matchmaker.nodes_version:
            meter = self._matchmaker.meter
            allowed = meter.spent + WORK_PER_SEARCH
            tally = self._tally_if_idle(self._suitable(lambda node: False))
            if meter.spent <= allowed:  # else the next try gets further, by the verdicts of this one
                self._idle_tally = self._matchmaker.nodes_version, tally
        return tally

    def plan(self, job: JobId, limit_s: int | None, avoids: Callable[[Node], bool]) -> Plan | None:
        timeline, nodes = self._timeline, list(self._suitable(avoids))
        found = self._first_fit(nodes, timeline.rooms_left_by_jobs)
        if found and (timeline.reservations or self.needs.reservation):
            earliest_us, _ = found
            rooms_of = partial(timeline.rooms_around_reservations, self.needs, duration_us(limit_s), earliest_us)
            found = self._first_fit(nodes, rooms_of)
        if not found:
            return None
        start_us, rooms = found
        return WidePlan(job, start_us, self.needs, self._free_nodes.nodes, rooms)

    def _suitable(self, avoids: Callable[[Node], bool]) -> Iterator[Node]:
        is_suitable = self.node_filter()
        return (
            node for node in self._free_nodes.nodes.values() if node.is_open and not avoids(node) and is_suitable(node)
        )

    def _tally_if_idle(self, nodes: Iterable[Node]) -> ChunkTally:
        tally = ChunkTally(self.width)
        for node in nodes:
            tally.add(node.name, self.needs.chunks_on(node, node.capacity))
            if tally.is_enough:
                break
        return tally

    def _search(
        self, is_unfit: Callable[[Node], bool], wanted: int, look_ahead: int
    ) -> tuple[list[tuple[str, int]], ChunkTally]:
        """The first nodes that together hold the job, or else all that have room, each with its room in chunks.

        It goes on until it has `wanted` of them and, if those do not hold it alone, `look_ahead` more. It looks at no
        others while a required node has no room.
        """
        width, meter = self.width, self._matchmaker.meter
        allowed = meter.spent + 2 * WORK_PER_SEARCH
        found = self._required_with_room(is_unfit, allowed)
        tally, held = ChunkTally(width, found), sum(chunks for _, chunks in found)
        if len(found) < len(width.required):
            return found, tally
        passed = []
        while node := self.best_node():
            passed.append(heappop(self._candidates))
            if meter.spent > allowed:
                self.undecided = True
                break
            if node.name in width.required or is_unfit(node) or not (chunks := self._chunks_now(node)):
                continue
            found.append((node.name, chunks))
            tally.add(node.name, chunks)
            held += chunks
            if len(found) >= wanted and held >= width.chunks and tally.is_enough:
                if not look_ahead or chunks * wanted >= width.chunks:
                    break
                look_ahead -= 1
        for entry in passed:
            heappush(self._candidates, entry)
        return found, tally

    def _required_with_room(self, is_unfit: Callable[[Node], bool], allowed: int) -> list[tuple[str, int]]:
        """A search that runs out of work gets further the next time, by the verdicts of this one."""
        needs, found = self.needs, []
        self.undecided = False
        for name in sorted(self.width.required):
            if self._matchmaker.meter.spent > allowed:
                self.undecided = True
                break
            node = self._free_nodes.nodes.get(name)
            if not node or not needs.fit(node) or self.verdict(node) is None or is_unfit(node):
                continue
            if self._timeline.allows(needs, node) and (chunks := self._chunks_now(node)):
                found.append((name, chunks))
        return found

    def _chunks_now(self, node: Node) -> int:
        return self.needs.chunks_on(node, self._timeline.room_now(self.needs, node))

    def _first_fit(self, nodes: list[Node], rooms_of: _Rooms) -> tuple[int, dict[str, Resources]] | None:
        """The first time at which the nodes hold the job, and the room of each then."""
        changes = [_until(self.needs.last_start_us(node), rooms_of(node)) for node in nodes]
        coming = [(moment_us, place, room) for place, (moment_us, room) in enumerate(map(next, changes))]
        heapify(coming)
        rooms: dict[str, Resources] = {}
        chunks, tally = [0] * len(nodes), ChunkTally(self.width)
        while coming and (start_us := coming[0][0]) < NEVER_US:
            while coming and coming[0][0] == start_us:
                _, place, room = coming[0]
                node = nodes[place]
                tally.remove(node.name, chunks[place])
                rooms[node.name], chunks[place] = room, self.needs.chunks_on(node, room)
                tally.add(node.name, chunks[place])
                if change := next(changes[place], None):
                    heapreplace(coming, (change[0], place, change[1]))
                else:
                    heappop(coming)
            if tally.is_enough:
                return start_us, rooms
        return None


def _until(last_us: int, rooms: Iterator[tuple[int, Resources]]) -> Iterator[tuple[int, Resources]]:
    """The rooms up to that time, and none after it."""
    yield from takewhile(lambda change: change[0] <= last_us, rooms)
    yield last_us + 1, {}


def shape_of(needs: Needs, node_index: NodeIndex) -> Shape:
    return WideShape(needs, needs.width, node_index) if needs.width else Shape(needs, node_index)
