"""Shell lines, with the other schedulers' commands on PATH."""

import os
import subprocess
import sys
from functools import lru_cache

from jobtrail import compat
from jobtrail.events.errors import Error
from jobtrail.services.admin.local import processes
from jobtrail.services.runtime.home import Home
from tests.support.pool import IS_WARM


class Shell:
    def __init__(self, pool):
        self.pool = pool
        folder = pool.work.parent / "shims"
        pool.run("shims", folder)
        self.env = pool.env | {"PATH": f"{folder}{os.pathsep}{pool.env['PATH']}"}
        if IS_WARM and pool.pids():
            pool.warm_up(folder / "squeue")

    def __call__(self, line, *, check=True, input="", env=None):
        done = subprocess.run(
            ["bash", "-c", line],
            cwd=self.pool.work,
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert not check or done.returncode == 0, f"`{line}` exited {done.returncode}:\n{done.stderr}"
        return done


def run_command(pool, command, arguments):
    """Gives its exit code, or raises Error. It runs in this process, which is quickest, unless calls are to be warm."""
    if not IS_WARM:
        return compat.run(command, arguments)
    argv = [_warm_shims(pool, os.environ.get("HOME")) / command, *arguments]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100)
    sys.stdout.write(done.stdout)
    lead = f"{command}: error: "
    if done.returncode == 1 and done.stderr.startswith(lead) and done.stderr.count("\n") == 1:
        raise Error(done.stderr.removeprefix(lead).removesuffix("\n"))
    sys.stderr.write(done.stderr)
    return done.returncode


@lru_cache(maxsize=1)
def _warm_shims(pool, _home):
    """Another HOME needs another warm process, and a user may have only a few."""
    if not (folder := pool.work.parent / "shims").exists():
        Shell(pool)
    processes.stop_warm(Home(pool.home))
    pool.warm_up(folder / "squeue", env=os.environ)
    return folder
