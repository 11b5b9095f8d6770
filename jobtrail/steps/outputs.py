"""The output of tasks that reaches its file by way of the step's caller."""

from functools import partial

from jobtrail.streams.caller import Blocking, writer_to
from jobtrail.streams.messages import CHUNK_BYTES


class Outputs:
    """Writes whole lines, if asked to, so that those of different tasks do not mix."""

    def __init__(self, tasks: int, *, by_lines: bool, label: bool) -> None:
        self._by_lines, self._label_width = by_lines or label, len(str(tasks - 1)) if label else 0
        self._unfinished: dict[tuple[int, int], bytes] = {}
        """By rank and descriptor."""
        self._blocking = Blocking()

    async def write(self, rank: int, fd: int, content: bytes) -> None:
        """Raises OSError."""
        if self._by_lines:
            lines, newline, rest = (self._unfinished.pop((rank, fd), b"") + content).rpartition(b"\n")
            content = lines + newline
            if len(rest) < CHUNK_BYTES:
                self._unfinished[rank, fd] = rest
            else:
                content += rest
        await self._write(rank, fd, content)

    async def finish(self, rank: int, fd: int) -> None:
        await self._write(rank, fd, self._unfinished.pop((rank, fd), b""))

    def close(self) -> None:
        self._blocking.close()

    async def _write(self, rank: int, fd: int, content: bytes) -> None:
        if content and self._label_width:
            label = f"{rank:{self._label_width}}: ".encode()
            content = b"".join(label + line + b"\n" for line in content.removesuffix(b"\n").split(b"\n"))
        if content:
            await self._blocking(partial(writer_to(fd), content))
