"""The arithmetic of a job that may have several nodes: what a part of it takes, and when nodes are enough.

It counts in *chunks*: the groups of tasks that must stay together on a node. Most often a chunk is one task.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from msgspec import Struct

from jobtrail.events.spec import CPUS, GPUS, Resources, is_gpu
from jobtrail.events.spread import Spread

Amounts = tuple[tuple[str, int], ...]


class Width(Struct, frozen=True, gc=False, cache_hash=True):
    """A job's spread and resources, as the scheduler reads them."""

    chunks: int
    tasks_per_chunk: int
    most_on_a_node: int
    least_nodes: int
    most_nodes: int | None
    grows: bool
    divided: Amounts
    """What all its chunks take together."""
    per_node: Amounts
    required: frozenset[str]
    """The nodes that it must have. They are no more than `least_nodes`."""

    @classmethod
    def of(cls, spread: Spread, tasks: int, demand: Amounts) -> Self:
        least, most, size = spread.least_nodes, spread.most_nodes, spread.chunk
        each = spread.tasks_per_node or (1 if spread.grows else tasks)
        is_exact = spread.tasks_per_node is not None and tasks % each == each % size == 0 and tasks // each >= least
        if is_exact:
            size = each
        chunks = tasks // size
        if most is not None and not spread.grows:
            most = min(most, chunks)
        names = {CPUS, *spread.per_task, *([GPUS] if any(map(is_gpu, spread.per_task)) else [])}
        divided = tuple(pair for pair in demand if pair[0] in names)
        per_node = tuple(pair for pair in demand if pair[0] not in names)
        most_on_a_node, required = min(each // size, chunks - least + 1), frozenset(spread.required_nodes)
        return cls(chunks, size, most_on_a_node, least, most, spread.grows, divided, per_node, required)

    @property
    def tasks(self) -> int:
        return self.chunks * self.tasks_per_chunk

    def share(self, chunks: int) -> Resources:
        """What so many chunks take of one node."""
        return {name: -(-amount * chunks // self.chunks) for name, amount in self.divided} | dict(self.per_node)

    def chunks_in(self, room: Resources) -> int:
        for name, amount in self.per_node:
            if room.get(name, 0) < amount:
                return 0
        most = self.most_on_a_node
        for name, amount in self.divided:
            if (fitting := room.get(name, 0) * self.chunks // amount) < most:
                most = fitting
        return most if most > 0 else 0

    def laid_out(self, rooms: Sequence[int], wanted_nodes: int) -> dict[int, int]:
        """For nodes with room for so many chunks, which must fit: the chunks of each that is used, by its place.

        It takes the first `wanted_nodes` if they do, and else the roomiest, with more of them if need be. The required
        nodes must come first in `rooms`, and are taken either way.
        """
        places = list(range(min(wanted_nodes, len(rooms))))
        if sum(rooms[place] for place in places) < self.chunks:
            by_room = sorted(range(len(rooms)), key=lambda place: (place >= len(self.required), -rooms[place]))
            count = len(places)
            held = sum(rooms[place] for place in by_room[:count])
            while held < self.chunks:
                held, count = held + rooms[by_room[count]], count + 1
            places = by_room[:count]
        # As evenly as their room allows: the smallest nodes take their turn first.
        left, given = max(self.chunks, len(places)), {}
        for done, place in enumerate(sorted(places, key=lambda place: (rooms[place], -place))):
            given[place] = min(rooms[place], left // (len(places) - done))
            left -= given[place]
        return given


class ChunkTally:
    """The room that some nodes have for a job, in chunks. Only the nodes that it requires are told apart."""

    def __init__(self, width: Width, rooms: Iterable[tuple[str, int]] = ()) -> None:
        self._width = width
        self._required: Counter[str] = Counter()
        self._others: Counter[int] = Counter()
        """For each number of chunks, how many nodes have room for just so many."""
        self.nodes = 0
        """How many have any room."""
        for node, chunks in rooms:
            self.add(node, chunks)

    def add(self, node: str, chunks: int) -> None:
        self._count(node, chunks, +1)

    def remove(self, node: str, chunks: int) -> None:
        self._count(node, chunks, -1)

    def copy(self) -> "ChunkTally":
        twin = ChunkTally(self._width)
        twin._required, twin._others, twin.nodes = self._required.copy(), self._others.copy(), self.nodes
        return twin

    @property
    def missing(self) -> list[str]:
        """The required nodes that have no room."""
        return [node for node in self._width.required if node not in self._required]

    @property
    def chunks(self) -> int:
        """How many the required nodes and the roomiest others hold, of as many nodes as the job may have."""
        width = self._width
        held, nodes_left = self._required.total(), (width.most_nodes or width.chunks) - len(width.required)
        for chunks in sorted(self._others, reverse=True):
            taken = min(self._others[chunks], nodes_left)
            held, nodes_left = held + taken * chunks, nodes_left - taken
        return held

    @property
    def is_enough(self) -> bool:
        width = self._width
        has_nodes = self.nodes >= width.least_nodes and len(self._required) == len(width.required)
        return has_nodes and self.chunks >= width.chunks

    def _count(self, node: str, chunks: int, sign: int) -> None:
        if not chunks:
            return
        self.nodes += sign
        if node not in self._width.required:
            self._others[chunks] += sign
        elif sign > 0:
            self._required[node] = chunks
        else:
            del self._required[node]
