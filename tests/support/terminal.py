"""A program on a terminal of the test's own."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
from contextlib import suppress

from tests.support.waiting import PATIENCE_S


class Terminal:
    def __init__(self, argv, size=(24, 80), **how):
        self.fd, its = os.openpty()
        self.resize(*size)
        self.modes_before = termios.tcgetattr(self.fd)
        self._unread = ""
        self.process = subprocess.Popen(["setsid", "--ctty", *argv], stdin=its, stdout=its, stderr=its, **how)
        os.close(its)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def resize(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(self, pattern):
        """Reads on to the first match, and gives it."""
        while not (found := re.search(pattern, self._unread)):
            more = b""
            if select.select([self.fd], [], [], PATIENCE_S)[0]:
                with suppress(OSError):
                    more = os.read(self.fd, 65536)
            assert more, f"no {pattern!r} in {self._unread!r}"
            self._unread += more.decode(errors="replace")
        self._unread = self._unread[found.end() :]
        return found
