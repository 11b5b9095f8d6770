"""The arithmetic of a job that may have several nodes: what a part of it takes, and when nodes are enough.

It counts in *chunks*: the groups of tasks that must stay together on a node. Most often a chunk is one task.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from msgspec import Struct

from jobtrail.events.spec import CPUS, GPUS, Resources, is_gpu
from jobtrail.events.spread import Spread

Amounts = tuple[tuple[str, int], ...]

Tally = Counter[int]
"""For each number of chunks, how many nodes have room for just so many."""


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
        return cls(chunks, size, min(each // size, chunks - least + 1), least, most, spread.grows, divided, per_node)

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

    def held_by(self, tally: Tally) -> int:
        """How many chunks the roomiest nodes hold, of as many as the job may have."""
        held, nodes_left = 0, self.most_nodes or self.chunks
        for chunks in sorted(tally, reverse=True):
            taken = min(tally[chunks], nodes_left)
            held, nodes_left = held + taken * chunks, nodes_left - taken
        return held

    def fits(self, tally: Tally) -> bool:
        return tally.total() - tally[0] >= self.least_nodes and self.held_by(tally) >= self.chunks

    def laid_out(self, rooms: Sequence[int], wanted_nodes: int) -> dict[int, int]:
        """For nodes with room for so many chunks, which must fit: the chunks of each that is used, by its place.

        It takes the first `wanted_nodes` if they do, and else the roomiest, with more of them if need be.
        """
        places = list(range(min(wanted_nodes, len(rooms))))
        if sum(rooms[place] for place in places) < self.chunks:
            by_room, count = sorted(range(len(rooms)), key=lambda place: -rooms[place]), len(places)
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
