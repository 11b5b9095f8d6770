"""Packets over a socket on one node: between a job's process and its worker, or between `srun` and its own agent."""

import json
import os
import socket
import struct
from typing import NamedTuple

FRAME_HEAD = struct.Struct("!HI")
"""The lengths of a node's name and of a packet, which follow. Only a caller names nodes, as it has several agents."""
MOST_PACKET_BYTES = 4 * 1024 * 1024
MOST_UNSENT_BYTES = 8 * 1024 * 1024
"""Beyond this, packets are dropped. They will come again."""

_CREDENTIALS = struct.Struct("3i")


class Endpoint(NamedTuple):
    """What a process first tells its worker."""

    attempt: str
    """Like `12-0-1`."""
    session: str
    caller: str | None = None
    """For an agent, the login of its caller. None for a caller."""


def frame(node: str, packet: bytes) -> bytes:
    name = node.encode()
    return FRAME_HEAD.pack(len(name), len(packet)) + name + packet


def peer_uid(connection: socket.socket) -> int:
    _, uid, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return int(uid)


class Wire:
    """A socket that never blocks. Its owner waits on `fileno`, and for writing too while it `is_behind`."""

    def __init__(self, connection: socket.socket | None) -> None:
        self._socket: socket.socket | None = None
        self._unsent, self._unread = bytearray(), bytearray()
        if connection:
            self._use(connection)

    @property
    def fileno(self) -> int | None:
        return self._socket.fileno() if self._socket else None

    @property
    def is_behind(self) -> bool:
        return bool(self._unsent)

    def mend(self) -> bool:
        """Tries to connect again if need be. False if the other end is gone for good."""
        return self._socket is not None

    def send(self, packet: bytes, node: str = "") -> None:
        if self._socket and len(self._unsent) < MOST_UNSENT_BYTES:
            self._unsent += frame(node, packet)
            self.flush()

    def flush(self) -> None:
        try:
            if self._socket and self._unsent:
                del self._unsent[: self._socket.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # reading will find the end

    def receive(self) -> list[tuple[str, bytes]]:
        """The packets that have arrived, each after its node."""
        try:
            received = self._socket.recv(1 << 18) if self._socket else b""
        except BlockingIOError:
            return []
        except OSError:
            received = b""
        if not received:
            self.close()
        unread, packets = self._unread, []
        unread += received
        while len(unread) >= FRAME_HEAD.size:
            name_bytes, packet_bytes = FRAME_HEAD.unpack_from(unread)
            start = FRAME_HEAD.size + name_bytes
            if len(unread) < start + packet_bytes:
                break
            packets.append((unread[FRAME_HEAD.size : start].decode(), bytes(unread[start : start + packet_bytes])))
            del unread[: start + packet_bytes]
        return packets

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        self._unsent.clear()
        self._unread.clear()

    def _use(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection


class RelayWire(Wire):
    """A wire to the node's worker, whichever start of it listens now."""

    def __init__(self, relay: str, endpoint: Endpoint) -> None:
        super().__init__(None)
        self._relay, self._endpoint = relay, endpoint

    def mend(self) -> bool:
        if self._socket:
            return True
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        # Anybody could take the name while no worker has it.
        if connection.connect_ex(f"\0{self._relay}") or peer_uid(connection) not in (0, os.geteuid()):
            connection.close()
        else:
            self._use(connection)
            self.send(json.dumps(self._endpoint).encode())
        return True
