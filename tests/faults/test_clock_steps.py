"""A real pool whose wall clocks libfaketime steps."""

import time

import pytest

from tests.faults.clocks import Clock
from tests.support.harness import dead
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

DAY_S = 86_400
either_way = pytest.mark.parametrize("days", [1, -1])


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "offset")


def days_out(pool):
    """Of each skewed part, by the first word of its name."""
    [status] = pool.rows("status")
    return {part.split()[0]: round(skew_s / DAY_S) for part, skew_s in status["clocks"].items()}


def days_ahead(pool):
    """The pool's time."""
    with pool.connect_sync() as client:
        return round((client.clocks().time_us / 1e6 - time.time()) / DAY_S)


def states(pool):
    return {row["name"]: row["state"] for row in pool.rows("queue")}


def submit_jobs_that_a_step_would_harm(pool):
    pool.run("submit", "--name", "limited", "--time", "2h", "--clean-env", "--", "/bin/sleep", 300)
    pool.run("submit", "--name", "deferred", "--begin", "+3h", "--", "true")
    wait_until(lambda: states(pool)["limited"] == "running")


def assert_unharmed(pool):
    pool.run("submit", "--wait", "--clean-env", "--", "/bin/true")
    assert states(pool) == {"limited": "running", "deferred": "pending"}
    assert len(pool.rows("history", 1, "--type", "matched")) == 1


@either_way
def test_a_step_on_the_leader_harms_nothing_even_if_it_restarts_meanwhile(new_pool, clock, days):
    pool = new_pool
    pool.run("up", "--detach", "--no-worker", env=clock.env)
    pool.start_worker("n1", "--cpus", 4)
    submit_jobs_that_a_step_would_harm(pool)
    with clock.stepped(days * DAY_S):
        wait_until(lambda: days_out(pool).get("leading") == days)
        assert_unharmed(pool)
        pool.kill("controller")
        assert_unharmed(pool)
        with dead(pool, "controller"):  # as after a restart of its machine, when only the worker knows the time
            (pool.home / "controller" / "clock").unlink()
        assert_unharmed(pool)
        assert days_ahead(pool) == 0
    wait_until(lambda: not days_out(pool))
    assert_unharmed(pool)


@either_way
def test_a_step_on_a_worker_and_a_client_harms_nothing(idle_pool, clock, days):
    pool = idle_pool
    pool.start_worker("n1", "--cpus", 4, env=clock.env)
    submit_jobs_that_a_step_would_harm(pool)
    with clock.stepped(days * DAY_S):
        wait_until(lambda: days_out(pool) == {"node": days})
        assert "clock skew: the node n1 is 1d" in pool.run("status").stderr
        pool.run("submit", "--wait", "--time", "1h", "--clean-env", "--", "/bin/true", env=clock.env)
        assert_unharmed(pool)


def test_a_log_in_the_future_works_and_has_a_way_back(new_pool, clock, tmp_path):
    pool = new_pool
    with clock.stepped(DAY_S):
        pool.run("up", "--detach", "--no-worker", env=clock.env)
        pool.run("submit", "--name", "deferred", "--begin", "+3h", "--", "true", env=clock.env)
        pool.run("backup", saved := tmp_path / "backup")
        pool.down()
    pool.up("--cpus", 4)
    pool.run("submit", "--name", "limited", "--time", "2h", "--clean-env", "--", "/bin/sleep", 300)
    wait_until(lambda: states(pool)["limited"] == "running")
    assert (days_ahead(pool), days_out(pool)["leading"]) == (1, -1)

    pool.run("clock", "set", "--reason", "it was a day ahead")
    assert (days_ahead(pool), days_out(pool)) == (0, {})
    pool.kill("controller")
    pool.run("submit", "--wait", "--", "true")
    assert states(pool) == {"limited": "running", "deferred": "pending"}
    assert "it was a day ahead" in pool.run("history", "--type", "clock_set").stdout
    assert "Sound" in pool.run("verify").stdout

    pool.down()
    pool.home.rename(tmp_path / "old-home")
    pool.run("restore", saved)
    pool.up("--cpus", 4).run("submit", "--wait", "--", "true")
    pool.run("clock", "set")
    assert (days_ahead(pool), states(pool)) == (0, {"deferred": "pending"})


def test_neither_a_restart_nor_a_restore_makes_a_wrong_clock_the_pools(new_pool, clock, tmp_path):
    pool = new_pool
    pool.run("up", "--detach", "--cpus", 4, env=clock.env)
    pool.run("submit", "--name", "deferred", "--begin", "+3h", "--", "true")
    pool.run("backup", saved := tmp_path / "backup")
    with clock.stepped(DAY_S):
        wait_until(lambda: days_out(pool))
        pool.down()
        pool.run("up", "--detach", "--cpus", 4, env=clock.env)
        assert (days_ahead(pool), states(pool)) == (0, {"deferred": "pending"})
        pool.down()
        pool.home.rename(tmp_path / "old-home")
        pool.run("restore", saved, env=clock.env)
    assert (days_ahead(pool.up("--cpus", 4)), states(pool)) == (0, {"deferred": "pending"})


def test_the_time_passes_while_a_pool_is_down(new_pool, clock):
    pool = new_pool.up("--cpus", 4)
    pool.run("submit", "--begin", "+3h", "--clean-env", "--", "/bin/true")
    pool.down()
    with clock.stepped(DAY_S):
        pool.run("up", "--detach", "--cpus", 4, env=clock.env)
        pool.run("wait", 1)
        assert (days_ahead(pool), days_out(pool)) == (1, {"machine": -1})
