"""An agent's reading of a job's output file, for a user who cannot see it."""

import errno
import os
import select
import stat

from jobtrail.streams.channel import Channel
from jobtrail.streams.messages import CHUNK_BYTES, Exit, Kind, Message

_PERIOD_S = 0.1


class FileReader:
    """Sends a file as the output of one task. It has the methods of `Tasks`."""

    wants_input = True

    def __init__(self, channel: Channel, path: str, *, follows: bool, last_bytes: int | None) -> None:
        self._channel, self._follows = channel, follows
        self._is_at_end = self.is_done = False
        self.last_exit = Exit(0)
        try:
            self._file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            if not stat.S_ISREG((status := os.fstat(self._file)).st_mode):
                self._finish(Exit(1, errno.EINVAL, "it is not a regular file"))
            elif last_bytes is not None:
                os.lseek(self._file, max(0, status.st_size - last_bytes), os.SEEK_SET)
        except OSError as error:
            self._finish(Exit(1, error.errno or errno.EIO, error.strerror or ""))

    def watch(self, poll: select.poll) -> float | None:
        if self.is_done or not self._channel.has_room:
            return None
        return _PERIOD_S if self._is_at_end and self._follows else 0

    def obey(self, message: Message) -> None:
        if message.kind == Kind.CLOSE:
            self.signal(0)

    def hang_up(self) -> None:
        self._follows = False

    def signal(self, number: int) -> None:
        if not self.is_done:
            self._finish(Exit(1, errno.EINTR, "it was not read to its end"))

    def advance(self, ready: set[int], *, child_exited: bool) -> None:
        if self.is_done or not self._channel.has_room:
            return
        chunk = os.read(self._file, CHUNK_BYTES)
        self._is_at_end = not chunk
        if chunk:
            self._channel.send(Message(Kind.OUTPUT, chunk))
        elif not self._follows:
            self._finish(Exit(0))

    def _finish(self, ending: Exit) -> None:
        self.is_done, self.last_exit = True, ending
        self._channel.send(Message.of(Kind.EXIT, ending))
