"""A running job, in which a test runs shell lines as its script would."""

import os
import sys
from itertools import count
from typing import NamedTuple

from tests.support.waiting import wait_until

_SCRIPT = """\
#!/bin/bash
cd {folder}; mkfifo lines; exec 3<>lines; touch ready
while read -u 3 name && [ $name != end ]; do
    (bash $name.sh >$name.out 2>$name.err 3<&-; echo $? >$name.tmp; mv $name.tmp $name.code) </dev/null &
done
"""
_numbers = count()


class Done(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return sorted(self.out.splitlines())


class Allocation:
    """`submit` is a command line that takes a script as its last argument."""

    def __init__(self, shell, submit):
        self.folder = shell.pool.work / f"job-{next(_numbers)}"
        self.folder.mkdir()
        (script := self.folder / "script").write_text(_SCRIPT.format(folder=self.folder))
        script.chmod(0o755)
        self._pool = shell.pool
        shell(f"{submit} {script}")

    def __enter__(self):
        wait_until((self.folder / "ready").exists)
        self._lines = os.open(self.folder / "lines", os.O_WRONLY)
        return self

    def __exit__(self, *_):
        os.write(self._lines, b"end\n")
        os.close(self._lines)

    def start(self, line):
        """Gives a function that waits for the line's end."""
        name = self.folder / str(next(_numbers))
        name.with_suffix(".sh").write_text(line)
        os.write(self._lines, f"{name.name}\n".encode())

        def finish():
            try:
                wait_until(name.with_suffix(".code").exists)
            finally:
                out, err = (name.with_suffix(suffix).read_text() for suffix in (".out", ".err"))
                print(f"$ {line}\n{out}{err}", file=sys.stderr)  # shown if the test has failed
            return Done(int(name.with_suffix(".code").read_text()), out, err)

        return finish

    def run(self, line):
        return self.start(line)()

    def __call__(self, line):
        """The sorted output of a line that succeeds."""
        done = self.run(line)
        assert done.code == 0, done
        return done.lines
