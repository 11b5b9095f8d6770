"""A deployed pool's archiver, and erasure on three servers."""

import json

import pytest

from tests.support.cluster import Cluster
from tests.support.live_files import files_holding
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SECRET = "hunter2hunter2"


def serve(cluster, part, archive):
    """As on a machine of its own: with its profile, and a home that is not the deployment's."""
    env = {
        "JOBTRAIL_PROFILE": str(cluster.home / f"bus/{part}.json"),
        "JOBTRAIL_HOME": str(cluster.work.parent / part),
        "JOBTRAIL_ARCHIVE": str(archive),
    }
    return cluster.start("serve", part, env=env)


def test_status_says_what_keeps_a_pool_from_archiving_until_it_archives(tmp_path):
    shared, elsewhere = tmp_path / "shared", tmp_path / "elsewhere"
    with Cluster(tmp_path, size=1) as cluster:
        cluster.up()
        serve(cluster, "controller", shared)
        serve(cluster, "projector", elsewhere)
        (policy := cluster.work / "policy.toml").write_text('archive_after = "1s"\n')
        wait_until(lambda: cluster.run("config", "apply", policy, check=False).returncode == 0)
        with cluster.connect_sync() as client:

            def problem(code):
                return next((each for each in client.health().problems if each["code"] == code), None)

            wait_until(lambda: problem("archiver_missing"))
            advice = "run `jobtrail serve archiver`"
            status = wait_until(lambda: advice in (done := cluster.run("status", check=False)).stderr and done)
            assert status.returncode == 0

            misplaced = serve(cluster, "archiver", tmp_path / "unshared")
            assert "the controller cannot read the archive" in wait_until(lambda: problem("archiver_failing"))["cause"]
            assert not problem("archiver_missing")
            misplaced.terminate()
            assert misplaced.wait() == 0

            serve(cluster, "archiver", shared)
            assert wait_until(lambda: client.history(type="archived"))[0].actor == "rule:archive"
            assert wait_until(lambda: problem("archive_unreadable"))["part"] == "projector"
            elsewhere.symlink_to(shared)
            wait_until(lambda: not problem("archive_unreadable") and not problem("archiver_failing"))


@pytest.mark.timeout(240)
def test_an_erasure_waits_for_all_three_servers_and_leaves_no_file_with_the_text(tmp_path):
    shared = tmp_path / "shared"
    with Cluster(tmp_path) as cluster:
        cluster.env["JOBTRAIL_ARCHIVE"] = str(shared)
        cluster.up()
        serve(cluster, "controller", shared)
        serve(cluster, "projector", shared)
        with cluster.connect_sync() as client:
            for spool in (False, True):
                client.submit(
                    ["true", f"{SECRET}-argument"], env={"A": f"{SECRET}-{spool}"}, clean_env=True, spool=spool
                )
            wait_until(lambda: len(client.queue()) == 2)
            client.remove(["1", "2"])
            wait_until(lambda: sum("_js_" in path.parts for path in files_holding(tmp_path, SECRET)) == 3 * 3)

            cluster.servers[3].terminate()
            cluster.servers[3].wait()
            wait_until(lambda: {each.state for each in client.health().servers} == {"up", "down"})
            refused = cluster.run("redact", 1, check=False)
            assert refused.returncode == 1 and "server jobtrail-3 is away" in refused.stderr
            cluster.start_server(3)
            wait_until(lambda: {each.state for each in client.health().servers} == {"up"})

            wait_until(lambda: "archiver_missing" in str(client.health().problems))
            serve(cluster, "archiver", shared)
            wait_until(lambda: "archiver_missing" not in str(client.health().problems))
            no_archive = {"JOBTRAIL_ARCHIVE": str(tmp_path / "unmounted")}
            assert "Erased from the pool's files: 2." in cluster.run("redact", 2, env=no_archive).stdout
            assert {row.actor for row in client.history(type="erased")} == {"rule:archive"}
            assert files_holding(tmp_path, SECRET) == []
            assert client.submit(["true"]).id == 3
        assert json.loads(cluster.run("verify", "--json").stdout)["findings"] == []
