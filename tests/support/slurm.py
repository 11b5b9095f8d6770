"""Slurm's commands, called in this process as a shim would call them."""

import shlex
import signal
from typing import NamedTuple

from jobtrail.events.errors import Error
from tests.support.shims import run_command


class Done(NamedTuple):
    code: int
    out: str
    err: str


class Slurm:
    def __init__(self, pool, capsys, monkeypatch):
        self.pool, self._capsys, self._monkeypatch = pool, capsys, monkeypatch
        monkeypatch.setenv("JOBTRAIL_HOME", str(pool.home))
        monkeypatch.chdir(pool.work)

    def run(self, line, profile=None):
        command, *arguments = shlex.split(line)
        self._monkeypatch.setenv("JOBTRAIL_PROFILE", str(profile or self.pool.profile_path))
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            code = run_command(self.pool, command, arguments)
        except Error as error:
            return Done(1, self._capsys.readouterr().out, str(error))
        finally:
            signal.signal(signal.SIGINT, on_interrupt)
        return Done(code, *self._capsys.readouterr())

    def __call__(self, line, profile=None):
        """The output of a command that succeeds."""
        done = self.run(line, profile)
        assert done.code == 0, done
        return done.out.removesuffix("\n")

    def submit(self, options="", script="sleep 300", profile=None):
        return self(f"sbatch --parsable {options} --wrap {shlex.quote(script)}", profile)
