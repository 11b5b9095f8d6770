"""A worker that gets USR2 exits, and the next one carries on with its jobs."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.pool import JOBTRAIL, LocalPool
from tests.support.processes import is_alive
from tests.support.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.slow

HOG = f"{sys.executable} -c 'import time; held = b\"x\" * (200 << 20); time.sleep(600)'"


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        yield pool.up("--cpus", 1)
        print(pool.logs())


@pytest.fixture
def client(pool):
    with pool.connect_sync() as client:
        yield client


def until(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


def pid_in(file):
    return int(wait_until(lambda: file.exists() and file.read_text()))


def test_a_local_pools_worker_is_replaced_under_its_job(pool, client, tmp_path):
    job = client.submit(["sh", "-c", f"echo $$ >pid; {until('go')}"], cwd=str(tmp_path)).id
    pid_in(tmp_path / "pid")
    joins = len(client.history(type="node_joined"))
    os.kill(pool.pids()["worker"], signal.SIGUSR2)
    wait_until(lambda: len(client.history(type="node_joined")) > joins)
    (tmp_path / "go").touch()
    client.wait(job, timeout=PATIENCE_S)
    assert [(row.state, row.attempts) for row in client.show(job)] == [("completed", 1)]


def test_every_kind_of_job_goes_through_a_handover_in_one_attempt(pool, client, tmp_path):
    def submit(name, script, **options):
        line = f"echo $$ >{tmp_path}/{name}; {script}"
        return client.submit(["sh", "-c", line], name=name, cwd=str(tmp_path), **options).id

    gap, back = tmp_path / "gap", tmp_path / "back"
    (prolog := tmp_path / "prolog").write_text(
        f"cd {tmp_path}; if [ $SLURM_JOB_NAME = slow ]; then echo $$ >in-prolog; {until('prepared')}; fi"
    )
    (epilog := tmp_path / "epilog").write_text(f"echo $JOBTRAIL_JOB_ID >>{tmp_path}/epilogs")
    prolog.chmod(0o755)
    epilog.chmod(0o755)
    options = "--cpus", 16, "--memory", "16G", "--prolog", prolog, "--epilog", epilog
    pool.run("node", "drain", client.nodes()[0].name)
    worker = pool.start_worker("n1", *options)

    submit("fails", f"{until(gap)}; exit 3")
    submit("grows", f"{until(gap)}; {HOG}", memory="50M")
    submit("staged", f"{until(gap)}; echo result >made", stage_out=["made"])
    overdue = submit("overdue", "sleep 600", time="1h")
    submit("steps", f"{sys.executable} -m jobtrail.compat srun sh -c 'echo $$ >step; {until(back)}; exit 5'")
    session = subprocess.Popen(
        [*JOBTRAIL, "run", "--name", "session", "--", "sh", "-c", "echo $$ >session; read line; echo got $line"],
        cwd=tmp_path, env=pool.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
    )  # fmt: skip
    with session:
        pids = {name: pid_in(tmp_path / name) for name in ("fails", "grows", "staged", "overdue", "step", "session")}
        submit("slow", "true")
        pid_in(tmp_path / "in-prolog")

        worker.send_signal(signal.SIGUSR2)
        wait_until(lambda: "handing over" in worker.log.read_text())
        matched = submit("matched", "true")
        wait_until(lambda: client.history(matched, type="matched"))
        (tmp_path / "prepared").touch()
        assert worker.wait(PATIENCE_S) == 0
        assert not (tmp_path / "matched").exists()

        gap.touch()
        wait_until(lambda: not any(is_alive(pids[name]) for name in ("fails", "grows", "staged")))
        pool.run("edit", overdue, "--time", "1s")
        pool.start_worker("n1", *options)
        back.touch()
        assert session.communicate("this\n", PATIENCE_S)[0] == "got this\n"

    wait_until(lambda: not any(node.jobs for node in client.nodes()))
    rows = [row for row in client.show(all=True) if row.name in {*pids, "steps", "slow", "matched"}]
    assert {row.name: row.exit_code for row in rows if row.ending == "exited"} == {
        "fails": 3,
        "steps": 5,
        **dict.fromkeys(("staged", "session", "slow", "matched"), 0),
    }
    assert {row.name: row.ending for row in rows if row.ending != "exited"} == {
        "grows": "out_of_memory",
        "overdue": "time_limit",
    }
    assert {row.name: row.attempts for row in rows if row.attempts != 1} == {}
    assert sorted((tmp_path / "epilogs").read_text().split()) == sorted(row.id for row in rows)
    pool.run("fetch", next(row.id for row in rows if row.name == "staged"))
    assert (tmp_path / "made").read_text() == "result\n"
