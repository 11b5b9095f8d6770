"""The release's command line and dashboard on today's pool, beside today's."""

import re
import urllib.request

import pytest

from tests.released.release import json_lines, released
from tests.support.pool import LocalPool
from tests.support.superset import losses
from tests.support.waiting import wait_until

LISTINGS = (
    "show 1 2 3",
    "queue 3",
    "queue --summary 1 2 3",
    "history 1 2 3",
    "why 2",
    "usage",
    "node list",
    "user list",
    "reservation list",
    "config show",
    "submit --dry-run --array 1-2 --memory 1G --clean-env -- echo {index}",
)
ROUTES = ("/", "/queue", "/jobs/2.0", "/shares", "/nodes", "/reservations", "/audit", "/healthz", "/static/style.css")


@pytest.fixture(scope="module")
def used_pool(tmp_path_factory):
    """The release's CLI has left a job completed, one failed and one held."""
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        old = released(pool.up("--cpus", 2))
        old.run("submit", "--wait", "--", "echo", "hello")
        assert old.run("submit", "--wait", "--", "sh", "-c", "exit 3", check=False).returncode == 3
        old.run("submit", "--hold", "--", "true")
        old.run("reservation", "create", "repair", "--start", "2d", "--duration", "1h")
        yield pool


@pytest.mark.parametrize("line", LISTINGS)
def test_a_listing_has_all_the_fields_that_it_had(used_pool, line):
    command, *rest = line.split(" -- ")
    words = [*command.split(), "--json", *(["--", *rest[0].split()] if rest else [])]
    then, now = (json_lines(each.run(*words).stdout) for each in (released(used_pool), used_pool))
    assert then
    assert list(losses(then, now)) == []


def test_the_status_has_all_the_fields_that_it_had(used_pool):
    [then], [now] = released(used_pool).rows("status"), used_pool.rows("status")
    assert then.keys() <= now.keys()
    assert (then["controller"], then["troubles"]) == (now["controller"], [])


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("logs 1", 0),
        ("hold 3", 0),
        ("wait 2", 1),
        ("hold 1", 1),
        ("show 99", 1),
        ("hold", 2),
        ("wait 3 --timeout 1s", 124),
    ],
)
def test_exit_codes_are_as_they_were(used_pool, line, code):
    assert [each.run(*line.split(), check=False).returncode for each in (released(used_pool), used_pool)] == [code] * 2


def test_without_a_pool_the_exit_code_is_as_it_was(new_pool):
    assert [each.run("queue", check=False).returncode for each in (released(new_pool), new_pool)] == [3, 3]


def test_a_spooled_command_is_applied(pool):
    released(pool).run("submit", "--spool", "--", "true")
    with pool.connect_sync() as client:
        assert wait_until(lambda: client.show(state="completed"))


def metrics_of(pool):
    """Starts a dashboard, fetches every route, and gives the names of its metrics."""
    web = pool.start("web", "--port", 0, env={"JOBTRAIL_WEB_TOKEN": "secret"})
    address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", web.log.read_text()))[0]

    def get(route):
        request = urllib.request.Request(address + route, headers={"Authorization": "Bearer secret"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as page:
            return page.read().decode()

    assert all(map(get, ROUTES))
    return set(re.findall(r"^# TYPE (.+)", get("/metrics"), re.MULTILINE))


def test_both_dashboards_serve_every_route_and_no_metric_is_gone(used_pool):
    then, now = metrics_of(released(used_pool)), metrics_of(used_pool)
    assert then
    assert then <= now
