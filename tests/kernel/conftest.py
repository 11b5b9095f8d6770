import time
from functools import partial

import pytest

import jobtrail
from tests.kernel import guest
from tests.kernel.pool import ADMIN_PROFILE, PROFILE, Job, install

collect_ignore_glob = [] if guest.is_this_machine() else ["*"]


@pytest.fixture(scope="session")
def pool():
    install()
    with jobtrail.connect_sync(ADMIN_PROFILE, timeout=guest.PATIENCE_S) as admin:
        admin.apply_config({"kill_grace": "1s"})  # some jobs ignore TERM
    with jobtrail.connect_sync(PROFILE, timeout=guest.PATIENCE_S) as pool:
        yield pool


@pytest.fixture
def submit(pool):
    """Starts a bash script as a job. After each test no job may have left a process or a cgroup."""
    earlier = set(guest.attempts_cgroups())  # for which another test has failed
    yield partial(Job, pool)
    if pool.queue():
        pool.remove(all=True)
    guest.wait_until(lambda: not pool.nodes()[0].jobs)
    assert set(guest.attempts_cgroups()) <= earlier
    assert guest.shell("pgrep --list-full --uid ana || [ $? = 1 ]") == ""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    item.began_s = getattr(item, "began_s", call.start)
    if report.failed:
        since = time.strftime("%F %T", time.localtime(item.began_s))
        report.sections.append(("journal", guest.shell(f"journalctl --since '{since}' --lines 200 --no-hostname")))
    return report
