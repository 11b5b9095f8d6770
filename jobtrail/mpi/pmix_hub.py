"""The hub of a step's PMIx servers, with no I/O. It joins their fences, and routes their questions to each other."""

from collections import deque

from jobtrail.mpi.pmix_messages import Kind, Message, decode
from jobtrail.mpi.world import Failure, World

Replies = list[tuple[int, bytes]]


class PmixHub(World):
    """The hub of a step whose nodes have the numbers below `node_count`. Each of them has at least one rank."""

    def __init__(self, node_count: int) -> None:
        super().__init__()
        if node_count < 1:
            raise ValueError("a world needs at least one node")
        self._nodes = range(node_count)
        # By the ranks that meet, then by node. Fences of the same ranks complete in the order in which they began.
        self._fences: dict[tuple[int, ...], dict[int, deque[Message]]] = {}

    def receive(self, node: int, message: bytes) -> Replies:
        """Take one of a node's `PmixServer.requests`. Returns what to deliver to which nodes, in order."""
        if node not in self._nodes:
            raise ValueError(f"a step of {len(self._nodes)} nodes has no node {node}")
        try:
            return self._answer(node, decode(message))
        except ValueError as error:
            self._fail(Failure("malformed", f"sent a bad PMIx message: {error}", node=node))
            return []

    def _answer(self, node: int, message: Message) -> Replies:
        if not all(other in self._nodes for other in message.nodes):
            raise ValueError("it names a node that the step does not have")
        match message.kind:
            case Kind.INITIALISED:
                self._initialise(message.rank)
            case Kind.FINALISED:
                self._finalise(message.rank)
            case Kind.ABORTED:
                text = f"called MPI_Abort with code {message.code}"
                self._fail(Failure("aborted", text, message.rank, node, message.code))
            case Kind.FAILED:
                text = f"has no PMIx server: {message.data.decode(errors='replace')}"
                self._fail(Failure("no_server", text, node=node))
            case Kind.FENCE:
                return self._enter_fence(node, message)
            case Kind.FETCH | Kind.ANSWER:
                if len(message.nodes) != 1:
                    raise ValueError("it is not for exactly one node")
                return [(message.nodes[0], message._replace(nodes=(node,)).encode())]
        return []

    def _enter_fence(self, node: int, message: Message) -> Replies:
        members = message.nodes or self._nodes
        waiting = self._fences.setdefault(message.ranks, {})
        waiting.setdefault(node, deque()).append(message)
        if len(waiting) < len(members):
            return []
        parts = {member: waiting[member].popleft() for member in sorted(waiting)}
        if later := {member: queue for member, queue in waiting.items() if queue}:
            self._fences[message.ranks] = later
        else:
            del self._fences[message.ranks]
        # Every node gets the same bytes, so a wide step holds one copy of them.
        answer = Message(Kind.FENCE, ranks=message.ranks, data=b"".join(part.data for part in parts.values())).encode()
        return [(member, answer) for member in parts]
