"""An installed jobtrail works by itself, away from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from jobtrail.services.admin.bus import nats_server

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.index
@pytest.mark.timeout(300)
@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_an_installation_runs_a_job(new_pool, tmp_path, source):
    venv = tmp_path / "venv"
    env = new_pool.env | {"JOBTRAIL_NATS_SERVER": str(nats_server.find().path), "PYTHONPATH": ""}

    def run(*argv):
        done = subprocess.run(argv, cwd=new_pool.work, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip = [sys.executable, "-m", "pip"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT)
        [requirement] = tmp_path.glob("*.whl")
    elif (CHECKOUT / ".git").exists():
        requirement = f"git+{CHECKOUT.as_uri()}"  # the last commit, without edits made since
    else:
        pytest.skip("these sources are not a git repository")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(*pip, "--python", venv, "install", "--constraint", CHECKOUT / "constraints.txt", requirement)
    events = run(venv / "bin/python", "-c", "import jobtrail.events as it; print(it.__file__)")
    assert Path(events.strip()).resolve().is_relative_to(venv.resolve())

    jobtrail = venv / "bin/jobtrail"
    run(jobtrail, "up", "--detach")
    assert run(jobtrail, "submit", "--wait", "--", "echo", "hello") == "1\n"
    assert (new_pool.work / "jobtrail-1.0.out").read_text() == "hello\n"
    types = [json.loads(line)["type"] for line in run(jobtrail, "history", "last", "--json").splitlines()]
    assert (types[0], types[-1]) == ("submitted", "completed")
    run(jobtrail, "down")
    assert new_pool.processes() == []
