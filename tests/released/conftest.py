import pytest

from tests.released import release
from tests.released.guarded_cluster import GuardedCluster
from tests.support.pool import LocalPool


@pytest.fixture(scope="session", autouse=True)
def _installed():
    assert (release.VENV / "installed").exists(), "the release is not installed; run `make test-released`"


@pytest.fixture(scope="module", params=["today's worker", "the release's worker"])
def mixed_pool(request, tmp_path_factory):
    """Today's bus, controller and projector, with one node `n1`."""
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        pool.up("--no-worker")
        profile = pool.work.parent / "n1.json"
        pool.run("node", "enrol", "n1", "--out", profile)
        host = pool if request.param == "today's worker" else release.released(pool)
        host.start_worker("n1", "--cpus", 32, "--memory", "8G", env={"JOBTRAIL_PROFILE": str(profile)})
        yield pool
        print(pool.logs())


@pytest.fixture
def cluster(tmp_path_factory):
    """Three servers that are yet to be deployed."""
    with GuardedCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster
        print(cluster.logs())
