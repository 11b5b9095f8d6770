"""A network on loopback whose wires can be cut."""

import asyncio
import socket
import struct
from contextlib import contextmanager, suppress

HOST = "127.0.0.1"

_NO_LINGER = struct.pack("ii", 1, 0)  # with it, closing a socket sends RST


class Wire:
    """Carries the connections made to its own `port` on to the port `target`."""

    def __init__(self, target):
        self._target = target
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._passing = asyncio.Event()
        self._passing.set()
        self._resetting = False
        self._cuts = 0
        self._ends = set()
        self._carriers = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._carry, sock=self._listener)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.mend()
        self.reset()
        await asyncio.gather(*self._carriers)

    @contextmanager
    def cut(self, how):
        """By `Wire.reset` or `Wire.silence`. It is mended when the last of several cuts is over."""
        self._cuts += 1
        how(self)
        yield
        self._cuts -= 1
        if not self._cuts:
            self.mend()

    def reset(self):
        """Both ends of every connection, now and until `mend`."""
        self._resetting = True
        for end in self._ends:
            with suppress(OSError):
                end.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
            end.transport.abort()

    def silence(self):
        """Nothing passes, not even a close. What was sent arrives after `mend`, as TCP would have it."""
        self._passing.clear()

    def mend(self):
        self._resetting = False
        self._passing.set()

    async def _carry(self, near_reader, near):
        self._carriers.add(carrier := asyncio.current_task())
        carrier.add_done_callback(self._carriers.discard)
        ends = [near]
        with suppress(OSError):
            await self._passing.wait()
            far_reader, far = await asyncio.open_connection(HOST, self._target)
            ends.append(far)
            if not self._resetting:
                self._ends.update(ends)
                await asyncio.gather(self._pump(near_reader, far), self._pump(far_reader, near))
        self._ends.difference_update(ends)
        for end in ends:
            end.transport.abort()

    async def _pump(self, source, sink):
        with suppress(OSError):
            while data := await source.read(1 << 16):
                await self._passing.wait()
                if sink.is_closing():
                    break
                sink.write(data)
                await sink.drain()
        await self._passing.wait()
        sink.close()
