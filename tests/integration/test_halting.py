"""`jobtrail serve` tells whatever started it that the log is damaged, so that it is not started again."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from jobtrail.events import subjects
from jobtrail.events.transport.bus import connected
from tests.support.pool import JOBTRAIL

pytestmark = pytest.mark.slow


@pytest.fixture
async def environment(bus):
    """That of a service of a pool whose first commit is damaged."""
    async with connected(bus.controller.log) as client:
        await client.jetstream().publish(subjects.LOG, b"no commit")
    return os.environ | {"JOBTRAIL_HOME": str(bus.home)}


@pytest.mark.parametrize("service", ["controller", "projector"])
def test_serve_exits_65_and_logs_the_cause(environment, service):
    done = subprocess.run([*JOBTRAIL, "serve", service], env=environment, capture_output=True, text=True, timeout=60)
    last = json.loads(done.stderr.splitlines()[-1])
    assert (done.returncode, last["level"]) == (65, "critical")
    assert "commit 1 is damaged" in last["message"]


def test_serve_exits_65_at_a_terminal_too(environment):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        with os.fdopen(theirs, "wb") as stderr:
            done = subprocess.run([*JOBTRAIL, "serve", "controller"], env=environment, stderr=stderr, timeout=60)
        shown = b""
        with suppress(OSError):  # how a terminal ends
            while more := terminal.read(4096):
                shown += more
    assert done.returncode == 65
    assert shown.splitlines()[-1].startswith(b"jobtrail: commit 1 is damaged")
