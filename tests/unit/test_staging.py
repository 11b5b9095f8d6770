"""A job's scratch folder, for an owner whom permissions bind."""

import os
import stat
import tempfile
from pathlib import Path

import pytest

from jobtrail.services.worker.shepherd import forks, staging, switch
from jobtrail.services.worker.shepherd.messages import Identity, Staging

NOBODY = 65534


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


def run(home, script, *outputs):
    """Gives the failure, if any."""

    def work():
        order = Staging(str(home / "private"), {}, (), False, outputs)
        os.chdir(home)
        staging.set_up(order, "sh", switch.report_phase)
        assert os.system(script) == 0
        forks.finish_up(order, str(home), None, 0)

    child = switch.Child(work, Identity(NOBODY, NOBODY, []) if os.geteuid() == 0 else None, "prolog")
    os.waitpid(child.pid, 0)
    child.listen()
    assert child.phase == "epilog"
    return child.failure[1] if child.failure else ""


def test_a_missing_output_costs_none_of_the_others(home):
    failure = run(home, "mkdir d; touch d/b last; ln -s nowhere d/a", "first", "d", "last")
    assert failure == "cannot transfer the output 'first': No such file or directory (and 1 more)"
    assert sorted(str(path.relative_to(home)) for path in home.rglob("*")) == ["d", "d/b", "last"]


def test_read_only_folders_change_no_mode_at_home_and_are_removed(home):
    assert run(home, "mkdir -p d/in shut/in; touch d/in/a shut/in/b; chmod 555 d/in d .; chmod 0 shut", "d/") == ""
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert sorted(str(path.relative_to(home)) for path in home.rglob("*")) == ["in", "in/a"]
