"""A home, a deployment and profiles that the release made, opened by today's code."""

import re

from tests.released.guarded_cluster import GuardedCluster, stop
from tests.released.release import released
from tests.support.processes import with_last_argument_in
from tests.support.shims import Shell
from tests.support.superset import losses
from tests.support.waiting import wait_until

GREET = ("--env", "GREETING=hello", "--output", "greeting", "--", "printenv", "GREETING")
LISTINGS = ("show 1 2", "history 1 2", "user list", "config show", "reservation list")


def test_a_home_opens_whole(new_pool):
    pool, old = new_pool, released(new_pool)
    (policy := pool.work / "policy.toml").write_text("[limits]\nmatlab = 2\n")
    old.up("--cpus", 2, "--config", policy)
    ana = {"JOBTRAIL_PROFILE": str(old.add_user("ana"))}
    old.run("node", "enrol", "n2", "--out", node := pool.work / "n2.json")
    old.run("submit", "--wait", "--key", "once", "--", "true")
    old.run("submit", "--hold", *GREET)
    old.run("reservation", "create", "repair", "--start", "2d", "--duration", "1h")
    old.run("edit", 2, "--time", "1m")
    old.run("submit", "--time", "5m", "--", "sh", "-c", '[ "$JOBTRAIL_ATTEMPT" = 2 ] || exec sleep 300')
    wait_until(lambda: old.rows("show", 3)[0]["started"])
    then = [old.rows(*line.split()) for line in LISTINGS]
    old.down()

    pool.up("--cpus", 2)
    assert list(losses(then, [pool.rows(*line.split()) for line in LISTINGS])) == []
    assert pool.run("submit", "--key", "once", "--", "true").stdout == "1\n"
    pool.run("release", 2)
    pool.run("wait", 2, 3, "--timeout", "60s")
    assert (pool.work / "greeting").read_text() == "hello\n"
    assert pool.run("submit", "--hold", "--", "true", env=ana).stdout == "4\n"
    assert pool.rows("show", 4)[0]["owner"] == "ana"
    pool.start_worker("n2", env={"JOBTRAIL_PROFILE": str(node)})
    pool.run("verify")


def test_a_users_log_goes_on_where_the_releases_follower_left_it(new_pool):
    pool, old = new_pool, released(new_pool)
    Shell(old.up("--cpus", 1))("condor_submit", input="executable = /bin/true\nlog = job.log\nhold = true\nqueue\n")
    [follower] = wait_until(lambda: with_last_argument_in(pool.home / "htcondor"))
    follower.kill()
    old.down()

    shell = Shell(pool.up("--cpus", 1))
    assert shell("condor_release 1 > /dev/null && condor_wait -wait 60 job.log").stdout == "All jobs done.\n"
    assert re.findall(r"^(\d{3}) \(", (pool.work / "job.log").read_text(), re.MULTILINE) == ["000", "013", "001", "005"]


def test_a_deployment_opens_without_being_deployed_again(tmp_path):
    with GuardedCluster(tmp_path, size=1) as pool:
        old = released(pool).up("--node", "n1")
        services = old.serve("controller", "projector")
        old.run("submit", *GREET)
        stop(services[0])
        old.run("submit", "--spool", "--", "true")
        stop(services[1])

        pool.upgrade_server(1)
        pool.serve("controller", "projector")
        wait_until(lambda: pool.run("status", check=False).returncode == 0, 60)
        pool.start("worker", "--name", "n1", env={"JOBTRAIL_PROFILE": str(pool.home / "enrolled" / "n1.json")})
        with pool.connect_sync() as client:
            wait_until(lambda: len(client.show(state="completed")) == 2, 60)
        assert (pool.work / "greeting").read_text() == "hello\n"
        pool.run("verify")
