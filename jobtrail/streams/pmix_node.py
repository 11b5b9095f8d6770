"""A node's PMIx server for one launch, with the bytes that pass between it and the step's caller."""

from collections.abc import Mapping

from jobtrail.mpi.pmix import PmixServer
from jobtrail.mpi.pmix_messages import framed, take_frames
from jobtrail.streams.channel import Channel
from jobtrail.streams.messages import Kind, WorldTerms, in_pieces


class PmixNode:
    """Making it raises OSError."""

    def __init__(self, channel: Channel, terms: WorldTerms, environment: Mapping[str, str]) -> None:
        self._channel, self._unread = channel, bytearray()
        folder = environment.get("JOBTRAIL_SCRATCH") or "/tmp"
        self.server = PmixServer(terms.name, terms.nodes, terms.nodes_of_ranks, terms.own_node, folder)

    def pass_requests_on(self) -> None:
        for message in in_pieces(Kind.PMIX_REQUEST, b"".join(map(framed, self.server.requests()))):
            self._channel.send(message)

    def take_reply(self, chunk: bytes) -> None:
        self._unread += chunk
        for reply in take_frames(self._unread):
            self.server.deliver(reply)
