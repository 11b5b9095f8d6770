"""One of three real workers lacks what the jobs need, and the pool has no configuration."""

import pytest

from tests.support.waiting import PATIENCE_S, wait_until

NEEDS_A_PACKAGE = ["sh", "-c", '[ "$JOBTRAIL_NODE" != bad ] || [ -e package ] || exit 127']


@pytest.mark.slow
def test_no_good_job_fails_and_the_node_is_out_until_it_is_resumed(idle_pool):
    for name in ("bad", "good1", "good2"):
        idle_pool.start_worker(name, "--cpus", 2)
    with idle_pool.connect_sync() as client:
        submission = client.submit(NEEDS_A_PACKAGE, count=60, retries=1, cwd=idle_pool.work, output="/dev/null")
        assert client.wait(submission, timeout=PATIENCE_S).states == {"completed": 60}
        wait_until(lambda: [node.state for node in client.nodes()] == ["quarantined", "up", "up"])
        victims = [row.job for row in client.history(submission, type="matched", node="bad")]
        assert 3 <= len(victims) == len(set(victims)) <= 12

        assert "failed here (exit code 127)" in idle_pool.run("node", "list", "bad").stdout
        story = idle_pool.run("history", "--type", "node_quarantined").stdout
        assert "rule:black-hole" in story
        assert "(exit code 127, then succeeded elsewhere)" in story
        attempts = idle_pool.run("show", victims[0]).stdout.splitlines()[-2:]
        assert (attempts[0].split()[:2], "exit code 127" in attempts[0]) == (["1", "bad"], True)

        (idle_pool.work / "package").touch()
        confined = client.submit(NEEDS_A_PACKAGE, requirements='Machine == "bad"', cwd=idle_pool.work)
        assert client.show(confined)[0].state == "pending"
        idle_pool.run("node", "resume", "bad")
        assert client.wait(confined, timeout=PATIENCE_S).ok
