"""One process of the pool, with all by which it can be hurt alone: its wires, its clock and its disk."""

import asyncio
import os
import signal
import subprocess
from contextlib import contextmanager, suppress

PATIENCE_S = 90


class Stuck(Exception):
    """The pool did not get well, or a part ended by itself."""


class Part:
    """Faults overlap, so a part stays dead, or stopped, until the last that made it so is over."""

    def __init__(self, name, folder, argv, *, cwd=None, env=None, clock=None, disk=None, is_server=False):
        self.name, self.clock, self.disk = name, clock, disk
        self.wires, self.process, self.starts = [], None, 0
        self.log = folder / "logs" / f"{name}.log"
        self._argv, self._cwd, self._said = argv, cwd or folder / "work", folder / "said.jsonl"
        self._env = (env or {}) | (clock.env if clock else {})
        self._kills = self._stops = 0
        self._is_server = is_server
        """A server of the bus is two processes, its guard and nats-server, which are killed and stopped together."""

    def start(self):
        self.starts += 1
        unwanted = ("JOBTRAIL_", "PYTHONDONTWRITEBYTECODE")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        with self.log.open("ab") as log, self._said.open("ab") as said:
            self._log_from = log.tell()
            self.process = subprocess.Popen(
                [word.replace("{start}", str(self.starts)) for word in self._argv],
                cwd=self._cwd,
                env=inherited | self._env,
                stdin=subprocess.PIPE,
                stdout=said,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for us alone
            )
        if self._stops:
            self.send_signal(signal.SIGSTOP)

    def send_signal(self, number):
        if self.process and self._is_server and number != signal.SIGINT:  # which the guard passes on
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)
        elif self.process:
            self.process.send_signal(number)

    def end(self, number=signal.SIGKILL):
        self.send_signal(number)
        if process := self.process:
            try:
                process.wait(PATIENCE_S)
            except subprocess.TimeoutExpired:
                raise Stuck(f"{self.name} ignored {number.name} for {PATIENCE_S} s") from None
            self.send_signal(signal.SIGKILL)
            with suppress(ChildProcessError):
                while self._is_server:  # its orphans are our children
                    os.waitpid(-process.pid, 0)
            process.stdin.close()
            self.process = None

    async def restart(self):
        """As an admin would. One that is dead waits for the end of that fault."""
        if not self._kills:
            await asyncio.to_thread(self.end, signal.SIGKILL if self._stops else signal.SIGINT)
            self.start()

    @contextmanager
    def killed(self):
        self._kills += 1
        self.end()
        yield
        self._kills -= 1
        if not self._kills:
            self.start()

    @contextmanager
    def stopped(self):
        self._stops += 1
        self.send_signal(signal.SIGSTOP)
        yield
        self._stops -= 1
        if not self._stops:
            self.send_signal(signal.SIGCONT)

    def check_alive(self):
        if self._is_server and self.disk.is_full:
            return  # nats-server may refuse to start there, and is restarted once there is room
        if self.process and self.process.poll() is not None:
            raise Stuck(f"{self.name} exited with {self.process.returncode}:\n{self.output()[-2000:]}")

    def output(self, offset=None):
        """Its log from this byte on, or since its last start."""
        with self.log.open("rb") as log:
            log.seek(self._log_from if offset is None else offset)
            return log.read().decode(errors="replace")
