"""The agents of one step: on this node a child of ours, and on each other one that its worker starts."""

import asyncio
import os
import secrets
import socket
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from jobtrail.events.errors import Error
from jobtrail.streams import agent
from jobtrail.streams.caller import Peer
from jobtrail.streams.channel import RESET
from jobtrail.streams.wire import Endpoint, RelayWire, Wire

_RECONNECT_S = 0.1


class Agents:
    """Make it before any thread or event loop, as it forks."""

    def __init__(self, nodes: Sequence[str]) -> None:
        self.own_node = os.environ.get("JOBTRAIL_NODE", "")
        self._nodes = nodes
        self._wires: dict[Wire, str | None] = {}
        """Each with the node at its other end, or None for the worker."""
        self._child: int | None = None
        if set(nodes) - {self.own_node}:
            if not (relay := os.environ.get("JOBTRAIL_RELAY")):
                raise Error("tasks on other nodes need the job's JOBTRAIL_RELAY, which is not set")
            attempt = f"{os.environ['JOBTRAIL_JOB_ID'].replace('.', '-')}-{os.environ.get('JOBTRAIL_ATTEMPT')}"
            self._wires[RelayWire(relay, Endpoint(attempt, secrets.token_hex(12)))] = None
        if self.own_node in nodes:
            self._wires[Wire(self._fork())] = self.own_node
        self._peers: dict[str, Peer] = {}
        self._watched: dict[Wire, int] = {}

    @contextmanager
    def connected(self) -> Iterator[dict[str, Peer]]:
        """Within a running loop. Tasks that outlast the block are ended."""
        for wire, node in self._wires.items():
            for name in [node] if node is not None else (each for each in self._nodes if each != self.own_node):
                self._peers[name] = Peer(partial(self._transmit, wire, name))
            self._connect(wire)
        try:
            for peer in self._peers.values():
                peer.advance()
            yield self._peers
        finally:
            for peer in self._peers.values():
                peer.close()
            for wire in self._wires:
                self._unwatch(wire)
                wire.close()

    def reap(self) -> None:
        """Waits for our own agent, so that no task of this node outlasts the step."""
        if self._child:
            os.waitpid(self._child, 0)

    def _fork(self) -> socket.socket:
        ours, its = socket.socketpair()
        self._child = os.fork()
        if not self._child:
            try:
                ours.close()
                agent.serve(Wire(its), agent.Terms(dict(os.environ), is_callers_child=True))
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        its.close()
        return ours

    def _connect(self, wire: Wire) -> None:
        loop = asyncio.get_running_loop()
        if not wire.mend():
            self._peers[self.own_node].receive(RESET)
        elif (fd := wire.fileno) is None:
            loop.call_later(_RECONNECT_S, self._connect, wire)
        else:
            self._watched[wire] = watched = os.dup(fd)  # the wire may close its own while the loop still has it
            loop.add_reader(watched, self._receive, wire)

    def _unwatch(self, wire: Wire) -> None:
        if (fd := self._watched.pop(wire, None)) is not None:
            asyncio.get_running_loop().remove_reader(fd)
            asyncio.get_running_loop().remove_writer(fd)
            os.close(fd)

    def _receive(self, wire: Wire) -> None:
        for named, packet in wire.receive():
            node = self._wires[wire]
            if peer := self._peers.get(named if node is None else node):
                peer.receive(packet)
        if wire.fileno is None:
            self._unwatch(wire)
            asyncio.get_running_loop().call_later(_RECONNECT_S, self._connect, wire)

    def _transmit(self, wire: Wire, node: str, packet: bytes) -> None:
        wire.send(packet, node)
        if wire.is_behind and wire in self._watched:
            asyncio.get_running_loop().add_writer(self._watched[wire], self._flush, wire)

    def _flush(self, wire: Wire) -> None:
        wire.flush()
        if not wire.is_behind:
            asyncio.get_running_loop().remove_writer(self._watched[wire])
