"""QOS, preemption, budgets, Unix groups and checkpoints on a real pool."""

import grp
import os

import pytest

from tests.support.waiting import wait_until

POLICY = f"""
order = "learnt"
[qos.filler]
preemptible = true
charge_factor = 0.5
[qos.urgent]
preempts = true
members = ["@{grp.getgrgid(os.getgid()).gr_name}"]
[qos.closed]
members = ["@no-such-group"]
[groups.lab]
budget_hours = 100
"""


@pytest.mark.slow
def test_a_warned_job_makes_room_and_every_view_says_why(pool):
    (pool.work / "pool.toml").write_text(POLICY)
    pool.run("config", "apply", "pool.toml")
    assert "does not admit" in pool.run("submit", "--qos", "closed", "--", "true", check=False).stderr
    script = "trap 'echo warned; exit 0' USR1; touch ready; while :; do sleep 0.05; done"
    with pool.connect_sync() as client:
        options = {"qos": "filler", "group": "lab", "time": "1h", "signal": "USR1@5m", "output": "out"}
        client.submit(["sh", "-c", script], exclusive=True, cwd=pool.work, **options)
        wait_until(lambda: (pool.work / "ready").exists() and client.show(1)[0].started)
        client.submit(["sleep", "600"], qos="urgent", cwd=pool.work)
        wait_until(lambda: client.show(2)[0].state == "running")
        [victim] = client.show(1)
        assert (victim.state, victim.ending, victim.qos, victim.estimate_s) == ("pending", "preempted", "filler", 3600)
        client.hold(1)
        client.remove(2)
    assert (pool.work / "out").read_text() == "warned\n"

    said = "preempted for 2.0 of "
    [requeued] = pool.rows("history", 1, "--type", "requeued")
    assert said in pool.run("why", 1).stdout
    assert "as the QOS urgent preempts filler" in pool.run("history", 1).stdout
    [preempting] = pool.rows("history", 1, "--type", "preempting")
    assert "room is kept for it" in pool.run("why", 2, "--at", preempting["position"]).stdout
    assert said in requeued["reason"]

    [usage] = (row for row in pool.rows("usage", "--by", "group") if row["group"])
    assert usage["charged_hours"] == pytest.approx(usage["cpu_hours"] / 2, rel=0.01, abs=1e-6)
    assert usage["balance_hours"] == pytest.approx(100 - usage["charged_hours"], abs=1 / 3600)  # it counts seconds
    assert "of 100 h this month" in pool.run("priority", "--groups").stdout
    assert "EXPECTED" in pool.run("priority", 1).stdout
    pool.run("verify")


@pytest.mark.parametrize("transfer", ["NO", pytest.param("YES", marks=pytest.mark.slow)])
def test_a_job_goes_on_from_its_checkpoints(pool, transfer):
    (pool.work / "pool.toml").write_text('retry_delay = "0s"')
    pool.run("config", "apply", "pool.toml")
    (script := pool.work / "count").write_text(
        "#!/bin/sh\necho >>steps\nwc -l <steps\n[ $(wc -l <steps) = 3 ] || exit 85"
    )
    script.chmod(0o755)
    lines = "executable = count", "checkpoint_exit_code = 85", f"should_transfer_files = {transfer}", "output = out"
    (pool.work / "job.sub").write_text("\n".join((*lines, "queue")))
    pool.run("submit", "--wait", "job.sub")
    assert (pool.work / "out").read_text().split() == ["1", "2", "3"]
    assert (pool.work / "steps").read_text() == "\n" * 3
    assert [row["details"]["why"]["code"] for row in pool.rows("history", 1, "--type", "requeued")] == [
        "checkpointed"
    ] * 2
    assert not list(pool.work.glob(".jobtrail-checkpoint*"))
