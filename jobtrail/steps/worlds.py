"""The caller's part in making a step's tasks one MPI world: it offers both protocols, as it cannot know the program."""

import secrets
from collections.abc import Iterator, Sequence

from jobtrail.mpi import pmi
from jobtrail.mpi.pmix_hub import PmixHub
from jobtrail.mpi.pmix_messages import framed, take_frames
from jobtrail.mpi.world import Failure
from jobtrail.streams.messages import Kind, Launch, Message, WorldTerms, in_pieces, packed_layout


class Worlds:
    """It does no I/O. Look at `failure` after each call."""

    def __init__(self, nodes_of_ranks: Sequence[str]) -> None:
        self._nodes_of_ranks, self._nodes = nodes_of_ranks, list(dict.fromkeys(nodes_of_ranks))
        self._numbers = {node: number for number, node in enumerate(self._nodes)}
        layout = [self._numbers[node] for node in nodes_of_ranks]
        self._name, self._layout = f"jobtrail.{secrets.token_hex(12)}", packed_layout(layout)
        self._pmi, self._hub = pmi.PmiServer(layout, self._name), PmixHub(len(self._nodes))
        self._unread = {node: bytearray() for node in self._nodes}

    @property
    def failure(self) -> Failure | None:
        return self._pmi.failure or self._hub.failure

    def culprit(self, failure: Failure) -> str:
        """What the failure's text is about."""
        if failure.rank is None:
            return f"node {self._nodes[failure.node or 0]}"
        return f"rank {failure.rank} on {self._nodes_of_ranks[failure.rank]}"

    def offered_in(self, launch: Launch, node: str) -> Launch:
        size = len(self._nodes_of_ranks)
        tasks = (task._replace(variables=task.variables | pmi.variables(task.rank, size)) for task in launch.tasks)
        world = WorldTerms(self._name, self._nodes, self._layout, self._numbers[node])
        return launch._replace(tasks=tuple(tasks), pmi=True, world=world)

    def answer(self, node: str, request: Message) -> Iterator[tuple[str, Message]]:
        """What to send to which nodes."""
        if request.kind == Kind.PMI_REQUEST:
            for rank, reply in self._pmi.receive(request.rank, request.payload):
                yield self._nodes_of_ranks[rank], Message(Kind.PMI, reply, rank)
            return
        self._unread[node] += request.payload
        for frame in take_frames(self._unread[node]):
            for number, reply in self._hub.receive(self._numbers[node], frame):
                yield from ((self._nodes[number], piece) for piece in in_pieces(Kind.PMIX, framed(reply)))

    def exited(self, rank: int) -> None:
        self._pmi.exited(rank)
        self._hub.exited(rank)
