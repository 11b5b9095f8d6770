"""The release, as `make test-released` installs it, and ways to run it on a pool of the tests."""

import copy
import json
import subprocess
from pathlib import Path

VENV = Path(__file__).parent / ".venv"
PYTHON = VENV / "bin" / "python"
SOURCE = VENV / "source"
PROGRAMS = Path(__file__).parent / "programs"


def released(pool):
    """The same pool, whose `run`, `start`, `up` and the like call the release's `jobtrail`."""
    old = copy.copy(pool)
    old._jobtrail = [str(PYTHON), "-m", "jobtrail"]
    return old


def run_program(pool, path, *arguments, env=None):
    """What a program printed that imports the release's package."""
    command = [PYTHON, path, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=pool.work, env=pool.env | (env or {}), capture_output=True, text=True, timeout=110
    )
    assert done.returncode == 0, f"{path.name} exited {done.returncode}:\n{done.stderr}"
    return done.stdout


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
