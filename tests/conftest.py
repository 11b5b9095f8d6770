import os
import signal

import pytest

from tests.support.pool import IS_WARM, Bus, LocalPool
from tests.support.rig import Rig


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_pool(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("JOBTRAIL_") and name != "JOBTRAIL_NATS_SERVER"]:
            patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each of thousands of processes compiles us anew
        patch.setenv("JOBTRAIL_HOME", str(tmp_path_factory.mktemp("no-pool")))
        patch.setenv("JOBTRAIL_WARM", "600" if IS_WARM else "0")
        patch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("run")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _children_hear_signals():
    """Under `nohup` or `&` some are ignored. A child inherits that, but not a handler."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def new_pool(tmp_path_factory):
    """A pool that has not been started."""
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        yield pool
        print(pool.logs())  # shown if the test has failed


@pytest.fixture
def pool(new_pool):
    return new_pool.up("--cpus", 8)


@pytest.fixture
def idle_pool(new_pool):
    """A pool with no worker, where jobs stay pending."""
    return new_pool.up("--no-worker")


@pytest.fixture(scope="module")
def shared_pool(tmp_path_factory):
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        yield pool.up("--cpus", 8)


@pytest.fixture
def bus(tmp_path_factory):
    with Bus(tmp_path_factory.mktemp("bus")) as bus:
        yield bus


@pytest.fixture
def rig():
    """The pure core. Whatever a test does to it, the invariants hold and a replay gives the same state."""
    rig = Rig()
    yield rig
    rig.check()
    assert rig.replayed() == rig.state
