"""The dashboard, served by `jobtrail web` on a real pool."""

import getpass
import html
import re
import shlex
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlencode, urlsplit

import markupsafe
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import jobtrail
from tests.support.dashboard import Chromium, Site, rows, text
from tests.support.pool import LocalPool, wait_until

MARKUP = '<img src=x onerror="document.title=1">'
FAILS_ON_BAD = ["sh", "-c", '[ "$JOBTRAIL_NODE" != bad ] || exit 127']


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        yield Site(pool.up("--cpus", 4))


@pytest.fixture(scope="module")
def client(site):
    with site.pool.connect_sync() as client:
        client.apply_config({"groups": {"physics": {"quota": 3}}})
        yield client


def test_only_the_token_admits_and_only_to_read(site):
    listening = [each.laddr for each in psutil.Process(site.server.pid).net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", site.port)]
    for path in ("/", "/metrics", "/static/live.js", "/?token=", "/?token=%C3%A9", f"/?token={site.token[:-1]}"):
        refused = site.request(path, {})
        assert (refused.status, refused.getheader("set-cookie")) == (401, None)
    first = site.request(f"/queue?token={site.token}", {})
    assert first.status == 200
    assert site.token not in first.text
    assert "HttpOnly" in first.getheader("set-cookie")
    assert site.request("/", {"Cookie": first.getheader("set-cookie").split(";")[0]}).status == 200
    assert site.request("/queue", method="POST").status == 405
    assert site.request("/healthz", {}).text == "ok\n"


def test_users_text_stays_text(site, client):
    job = client.submit(["echo", MARKUP], name=MARKUP, hold=True, reason=f"{MARKUP}\u202e").id
    client.create_reservation("later", start="+2d", duration="1h", users="ana", reason=MARKUP)
    for page in (*map(site.page, ("/", "/queue", f"/jobs/{job}", "/audit")), site.page("/audit", 400, since=MARKUP)):
        assert "&lt;img src=x" in page
        assert "<img src=x" not in page
        assert "\u202e" not in page
        assert not re.search('(src|href)="(?!/[^/]|/")', page)


def test_the_queue_is_folded_filtered_and_paged(site, client):
    job = client.submit(["true"], count=100_000, hold=True, cpus=3).id
    assert site.column(0, "/queue", where="RequestCpus == 3") == [f"{job}.0-99999"]
    removed = [f"{job}.{index}" for index in range(0, 300, 2)]
    client.remove(removed)
    assert site.column(0, "/queue", jobs=job, state="removed") == removed
    assert len(site.column(0, "/queue", jobs=job, state="held")) == 150
    for part in ("400-499", "500-599"):
        client.edit(f"{job}.{part}", name="alike", priority=int(part[0]))
    assert site.column(0, "/queue", jobs=f"{job}.400-600") == [f"{job}.400-599", f"{job}.600"]
    assert "priority = 5" in site.column(5, "/audit", jobs=job, type="edited")[0]
    assert site.column(3, "/audit", jobs=job, type="removed") == [f"{job}.0 {job}.2 {job}.4 … all 150 jobs"]


def test_a_job_has_its_timeline_now_and_at_any_moment(site, client):
    job = f"{client.submit(['sleep', '600'], time='1h', cwd=site.pool.work).id}.0"
    wait_until(lambda: client.history(job, type="started"))
    assert re.fullmatch(r"\d+s", *site.column(8, "/queue", jobs=job))
    client.hold(job, reason="bad input")
    wait_until(lambda: client.show(job, state="held"))
    client.release(job)
    wait_until(lambda: client.show(job)[0].attempts == 2)
    client.remove(job, reason="not needed")
    wait_until(lambda: client.show(job, state="removed"))

    def lanes(page):
        return [name.split(" on ")[0] for name in re.findall('<svg height="32" role="img" aria-label="(.*?)"', page)]

    now = site.page(f"/jobs/{job}")
    assert lanes(now) == ["waiting", "attempt 1", "user hold", "attempt 2"]
    assert client.why(job).summary in text(now)
    [hold] = client.history(job, type="held")
    for moment in (hold.position, hold.time.isoformat()):
        then = site.page(f"/jobs/{job}", at=moment)
        assert lanes(then) == ["waiting", "attempt 1", "user hold"]
        assert "not needed" not in then
        assert f'href="/nodes?{urlencode({"at": moment})}"' in then
    assert len(rows(site.page("/audit", cause=hold.cause, type="held"), "events")) == 1


@pytest.fixture(scope="module")
def ben(site):
    with jobtrail.connect_sync(site.pool.add_user("ben", "--unix-user", "nobody")) as ben:
        yield ben


def undo(site, page):
    [command] = re.findall('<pre class="command">(.*?)</pre>', page)
    site.pool.run(*shlex.split(html.unescape(command))[1:])


def test_a_cause_lists_every_job_that_it_hit_by_owner_and_its_undoing_works(site, client, ben):
    later = {"begin": "+9d", "name": "hit", "cwd": "/"}
    jobs = [who.submit(["true"], count=2, **later).id for who in (client, ben, client, ben)]
    client.remove(jobs, reason="a slip")
    [link] = re.findall('href="([^"]*)">… all 8 jobs', site.page("/audit", jobs=" ".join(map(str, jobs))))
    page, me = site.page(html.unescape(link)), client.show(jobs[0])[0].owner
    hit = sorted(zip((me, "ben") * 2, jobs, strict=True))
    assert rows(page, "hits") == [f"{owner} hit removed 2 {job}.0-1" for owner, job in hit]
    assert all(words in text(page) for words in ("4 of ben", f"4 of {me}", "a slip"))

    undo(site, site.page(f"{link}&user=ben"))
    assert [bool(row.resubmitted_as) for row in client.show([f"{job}.0" for job in jobs])] == [False, True] * 2
    undo(site, page)
    assert all(row.resubmitted_as for row in client.show(jobs))

    [cause] = {row.cause for row in client.history(jobs, type="removed")}
    assert "had yet to happen" in site.page("/audit", cause=cause, at=client.history(jobs[0])[0].position)


def test_a_hold_of_many_ranges_is_listed_in_full_and_can_be_undone(site, client):
    job = client.submit(["true"], count=300, begin="+9d").id
    client.hold(job, where="ProcId % 2 == 0")
    page = site.page("/audit", cause=client.history(f"{job}.0", type="held")[0].cause)
    assert re.findall(rf"\b{job}\.(\d+)", " ".join(rows(page, "hits"))) == list(map(str, range(0, 300, 2)))
    undo(site, page)
    assert client.summary(job)[0].states == {"pending": 300}
    client.remove(job)


def test_a_job_that_has_ended_is_found_by_its_id(site, client):
    job = client.submit(["true"], hold=True, name="gone").id
    client.remove(job)
    assert site.column(2, "/queue", jobs=job) == ["removed"]
    assert "Search the jobs that have ended too" in site.page("/queue", where=f"ClusterId == {job}")
    went = [site.request(f"/go?{urlencode({'to': to})}").getheader("location") for to in (f"{job}.0", "2:0", "//a?b")]
    assert went == [f"/jobs/{job}.0", "/audit?cause=2%3A0", "/jobs/%2F%2Fa%3Fb"]
    lost = site.page("//elsewhere.invalid/page", 404, at="0s")
    assert "Back to the overview" in lost
    assert 'href="//' not in lost


def test_the_overview_gives_the_reason_of_a_hold_and_not_of_the_failures_beside_it(site, client):
    job = client.submit(["false"], count=5, hold=True, name="mixed", time="1h", cwd=site.pool.work).id
    client.edit(
        f"{job}.4", argv=[sys.executable, "-c", "import time; kept = b'x' * 10**8; time.sleep(600)"], memory="30M"
    )
    client.release(job)
    assert client.wait(job, timeout=60).states == {"held": 1, "failed": 4}
    [line] = re.findall("(?s)mixed</a>(.*?)</li>", site.page("/"))
    assert "memory" in line
    assert "exit code" not in line
    client.remove(job)


def test_any_event_includes_a_refusal_and_one_date_is_its_whole_day(site, client, ben):
    with pytest.raises(jobtrail.Refused):
        ben.drain("any")
    day = f"{client.history(type='refused')[-1].time.astimezone():%F}"
    assert "refused" in site.column(2, "/audit", actor="ben", since=day, until=day)


@pytest.mark.slow
def test_the_audit_is_the_history_backwards_however_crowded(site, client):
    job = client.submit(["true"], count=4000, hold=True).id
    for priority in range(1, 101):
        client.edit(f"{job}.1", priority=priority)
    for remainder in range(3):  # more than a page of the history
        client.remove(job, where=f"ProcId % 4 == {remainder}", reason="long " * 120)
    assert site.column(1, "/audit", jobs=job) == list(dict.fromkeys(row.position for row in client.history(job)))[::-1]


@pytest.mark.parametrize(
    "path", ["/", "/queue", "/shares", "/usage", "/preemptions", "/nodes", "/reservations", "/audit", "/health"]
)
def test_every_page_goes_back_to_the_empty_pool(site, client, path):
    assert "physics" in site.page("/shares")
    page = site.page(path, at="1:0")
    assert "As it was at" in page
    assert "physics" not in page


def test_links_keep_the_moment_that_a_duration_meant(site):
    link = html.unescape(re.search('href="(/nodes.*?)"', site.page("/queue", at="0s"))[1])
    assert datetime.fromisoformat(parse_qs(urlsplit(link).query)["at"][0]) <= datetime.now(UTC)


def test_the_overview_goes_on_without_a_controller(site, client):
    client.submit(["true"], name="still-listed", hold=True)
    controller = psutil.Process(site.pool.pids()["controller"])
    controller.suspend()
    try:
        page, health = site.page("/"), site.page("/health")
    finally:
        controller.resume()
    assert "No controller leads" in page
    assert "still-listed" in page
    assert "Leader none" in text(health)
    wait_until(lambda: "No controller leads" not in site.page("/"))


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/?at=soon", 400, "neither a time nor a position"),
        ("/audit?at=2001-01-01", 400, "log begins later"),
        ("/audit?at=2099-01-01&path=1&self=1", 400, "in the future"),
        ("/nodes?at=999999:0", 400, "no position 999999:0"),
        ("/audit?at=1:300", 400, "no position 1:300"),
        ("/audit?cause=999999:0", 400, "no position 999999:0"),
        ("/audit?actor=nobody", 404, "no user 'nobody'"),
        ("/nodes?skip=-1", 400, "whole number"),
        ("/no/such/page", 404, "no page /no/such/page"),
        ("/audit?since=1h&until=2h", 400, "later than"),
        ("/queue?where=1%2B", 400, "where"),
        ("/queue?state=asleep", 400, "not a state"),
        ("/audit?type=nothing", 400, "no event type"),
        ("/reservations?from=9999-12-31", 400, "not a day"),
        ("/usage?period=year", 400, "choose among hour, day"),
        ("/usage?user=nobody", 404, "no user 'nobody'"),
        ("/preemptions?since=soon", 400, "not a time"),
        ("/dags/999", 404, "no submission 999"),
        ("/jobs/999", 404, "no submission 999"),
    ],
)
def test_bad_input_is_named(site, path, status, message):
    assert message in text(re.search('<p class="problem".*</p>', site.page(path, status))[0])


def test_the_calendar_places_a_reservation(site, client):
    client.create_reservation("upgrade", start="2090-01-08T00:00", duration="7d", users="ana")
    assert re.search('x="50.0%" y="5" width="50.0%"', site.page("/reservations", **{"from": "2090-01-01"}))
    client.modify_reservation("upgrade", users="")
    assert "nobody overridden users ana -> none" in text(site.page("/reservations"))


def test_the_calendar_has_a_rule_past_its_depth_with_its_terms_and_deleted_instances(site, client):
    policy = client.config()
    rule = {"start": "22:00", "end": "23:00", "timezone": "Asia/Tokyo", "depth": 3, "users": ["ana"]}
    client.apply_config(policy | {"reservations": {"nights": rule | {"hosts": "n1", "flags": ["ignore_state"]}}})
    client.delete_reservation("nights.2")
    page = site.page("/reservations")
    looks = re.findall(r'<svg class="bar (\w+)"[^>]*>\s*<title>(?:nights|by the rule)', page)
    assert looks[1:3] == ["deleted", "booked"]
    assert looks[3:] in (["foreseen"] * 10, ["foreseen"] * 11, ["foreseen"] * 12)
    assert "nights each day from 22:00 to 23:00 Asia/Tokyo 3 n1" in rows(page, "rules")[0]
    assert any(row.startswith("nights.2 deleted") for row in rows(page, "reservations"))
    far = site.page("/reservations", **{"from": f"{datetime.now(UTC) + timedelta(days=400):%F}"})
    assert far.count('class="bar foreseen"') >= 14
    client.apply_config(policy)


def test_a_quota_is_shown_as_the_policy_has_it_and_as_it_is_in_effect(site, client):
    policy = client.config()
    client.apply_config({"groups": {"physics": {"quota": 30}, "biology": {"quota": 10}}})
    page = text(site.page("/shares"))
    client.apply_config(policy)
    assert "Used Effective quota In the policy" in page
    assert "physics 0 3 30 0" in page


def test_a_dag_is_a_graph_now_and_at_any_moment(site, client):
    work = site.pool.work
    (work / "step.sub").write_text("executable = /bin/$(program)\nqueue\n")
    programs = {"a": "true", "b": "false", "<i>": "true", "d": "true"}
    lines = (f'JOB {name} step.sub DIR {work}\nVARS {name} program="{it}"\n' for name, it in programs.items())
    (work / "flow.dag").write_text("".join(lines) + "PARENT a CHILD b <i>\nPARENT b <i> CHILD d\n")
    dag = client.submit(work / "flow.dag", time="1h").id
    client.wait(dag, timeout=60)

    def boxes(page):
        found = re.findall(r'(?s)<svg class="box (\w+)" x="(\d+)".*?class="title".*?>(.*?)<', page)
        columns = sorted({int(x) for _, x, _ in found})
        return {name: (columns.index(int(x)), state) for state, x, name in found}

    assert site.request(f"/go?to={dag}").getheader("location") == f"/dags/{dag}"
    page = site.page(f"/dags/{dag}")
    assert boxes(page) == {
        "a": (0, "completed"),
        "b": (1, "failed"),
        "&lt;i&gt;": (1, "completed"),
        "d": (2, "removed"),
    }
    assert (page.count('class="arrow"'), "<i>" in page) == (4, False)
    assert [row.split()[0] for row in rows(site.page(f"/dags/{dag}", state="failed"), "steps")] == ["b"]
    then = site.page(f"/dags/{dag}", at=client.history(dag, type="matched")[0].position)
    assert [state for _, state in boxes(then).values()] == ["running", "pending", "pending", "pending"]
    assert "not a whole DAG" in site.page(f"/dags/{dag}.0", 404)


def test_a_jobs_page_has_its_node_its_phases_and_for_its_owner_alone_its_output(site, client, ben):
    script = f"echo '{MARKUP}' | tr i I; printf '\\033[31m%s\\033[0m' $((6 * 7))bad >&2"
    job = client.submit(["sh", "-c", script], cpus=2, memory="99M", error="err", time="1h", cwd=site.pool.work).id
    assert client.wait(job, timeout=60).ok
    page = site.page(f"/jobs/{job}")
    assert re.findall("<pre>(.*?)</pre>", page) == [markupsafe.escape(MARKUP.replace("i", "I")), "42bad"]
    assert rows(page, "attempt") == [f"{client.show(job)[0].node} 1 2 99M"]
    assert re.search(r"Attempt 1 prolog [\d.]+s run [\d.]+s", text(page))
    assert "42bad" not in site.page(f"/jobs/{job}", at="0s")
    # The dashboard's own profile is an admin's, and this names a file that it could read.
    theirs = ben.submit(["true"], output=str(site.pool.work / "err"), hold=True, cwd="/").id
    assert "Only ben can read it" in site.page(f"/jobs/{theirs}")


def test_a_preemption_a_budget_and_the_use_are_shown(site, client):
    policy = client.config()
    qos = {"filler": {"preemptible": True}, "urgent": {"preempts": True}}
    client.apply_config({"groups": {"lab": {"quota": 4, "budget_hours": 50}}, "qos": qos})
    options = {"cpus": 4, "time": "1h", "group": "lab", "cwd": site.pool.work}
    victim = client.submit(["sleep", "600"], qos="filler", **options).id
    [started] = wait_until(lambda: client.history(victim, type="started"))
    assert re.fullmatch(r"lab 0\.\d+ [34]\.\d+ 46\.00 50 a month .*", *rows(site.page("/shares"), "budgets"))
    claimant = client.submit(["true"], qos="urgent", **options).id
    assert client.wait(claimant, timeout=60).ok
    client.remove(victim)
    client.wait(victim, timeout=60)
    client.apply_config(policy)

    page, me = site.page("/preemptions"), client.show(victim)[0].owner
    assert rows(page, "pairs") == [f"{me} {me} the QOS urgent preempts filler 1"]
    assert f"{victim}.0 {me} {started.node} {claimant}.0 {me}" in rows(page, "preemptions")[0]
    for elsewhere in ({"at": started.position}, {"user": "ben"}):
        assert rows(site.page("/preemptions", **elsewhere), "preemptions") == []

    [used] = client.usage(by="group", group="lab")
    for period in ("hour", "day", "week", "month"):
        page = site.page("/usage", by="group", group="lab", period=period)
        drawn = re.findall(r"<rect[^>]*><title>lab, .*?: ([\d.]+)<", page)
        assert sum(map(float, drawn)) == pytest.approx(used.cpu_hours, abs=1e-4)
        assert drawn
        assert "<circle" in page
        assert rows(page, "totals")[0].split()[:4:3] == ["lab", str(used.attempts)]


def test_health_has_each_part_and_its_problems_are_on_the_overview(site, client):
    def services(page):
        return [row.split()[:4] for row in rows(page, "services")[:2]]

    # A page leaves out a part that is slow to answer.
    leader = wait_until(lambda: client.status().controller)
    expected = [[name, "1", "of", "1"] for name in ("controller", "projector")]
    wait_until(lambda: leader in (page := site.page("/health")) and services(page) == expected)
    policy = client.config()
    client.apply_config(policy | {"monitoring": {"controllers": 2}})
    wait_until(lambda: all("a standby is gone" in site.page(path) for path in ("/health", "/")))
    client.apply_config(policy)


def test_metrics_agree_with_the_pool(site, client):
    client.submit(["true"], count=7, hold=True)
    families = text_string_to_metric_families(site.page("/metrics"))
    values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert values["jobtrail_jobs", "held"] == sum(row.states.get("held", 0) for row in client.summary())
    assert (values["jobtrail_up",], values["jobtrail_cpus",], values["jobtrail_group_quota_cpus", "physics"]) == (
        1,
        4,
        3,
    )


@pytest.mark.slow
def test_a_running_jobs_use_is_in_the_metrics_and_on_its_page(site, client):
    def series():
        families = text_string_to_metric_families(site.page("/metrics"))
        samples = (each for family in families for each in family.samples)
        return {each.name: each.value for each in samples if each.labels.get("job_id") == job}

    script = "import time; kept = b'x' * (100 << 20); time.sleep(600)"
    job = f"{client.submit([sys.executable, '-c', script], memory='1G', time='1h', cwd=site.pool.work).id}.0"
    measured = wait_until(lambda: (found := series()).get("jobtrail_job_memory_bytes", 0) >= 100 << 20 and found)
    assert measured["jobtrail_job_memory_bytes"] <= measured["jobtrail_job_peak_memory_bytes"] < 200 << 20
    assert measured["jobtrail_job_cpu_seconds_total"] > 0
    assert not [name for name in measured if "gpu" in name]
    figures = r"CPU time [\d.]+s CPU efficiency \d+% of 1 CPU {}Peak memory 1\d\dM Memory efficiency 1\d% of 1G"
    wait_until(lambda: re.search("Use now " + figures.format(r"Memory 1\d\dM "), text(site.page(f"/jobs/{job}"))))
    [started] = client.history(job, type="started")
    assert "Live use is not kept for the past" in site.page(f"/jobs/{job}", at=started.position)

    client.remove(job)
    wait_until(lambda: client.show(job, state="removed"))
    assert series() == {}
    assert re.search("Use of its last attempt " + figures.format(""), text(site.page(f"/jobs/{job}")))


@pytest.mark.slow
def test_a_running_jobs_steps_are_on_its_page(site, client):
    srun = [sys.executable, "-m", "jobtrail.compat", "srun", "--job-name", "solver", "sleep", "600"]
    job = client.submit(srun, time="1h", cwd=site.pool.work).id
    page = wait_until(lambda: "Its steps" in (found := site.page(f"/jobs/{job}")) and found)
    assert rows(page, "steps")[0].startswith("0 solver running")
    client.remove(job)
    client.wait(job, timeout=60)


def test_the_nodes_page_says_what_is_not_enforced(site, client):
    [node] = client.nodes()
    [listed] = site.column(7, "/nodes")
    assert set(re.findall(r"\w+", listed)) == {name for name, how in node.controls.items() if how == "none"}
    assert "memory" in node.controls


def test_a_draining_node_does_not_make_use_exceed_capacity(site, client):
    [node] = client.nodes()
    job = client.submit(["sleep", "600"], time="1h", cwd=site.pool.work).id
    wait_until(lambda: client.show(job, state="running"))
    client.drain(node.name)
    assert re.findall(r"(?m)^jobtrail_cpus(?:_used)? (.*)", site.page("/metrics")) == ["1.0", "1.0"]
    client.resume(node.name)
    client.remove(job)


def test_a_taken_port_is_named(site):
    done = site.pool.run("web", "--port", site.port, check=False)
    assert (done.returncode, f"cannot listen on 127.0.0.1 port {site.port}" in done.stderr) == (1, True)


@pytest.fixture(scope="module")
def quarantine(site):
    """The event by which the node `bad` was quarantined."""
    site.pool.start_worker("bad", "--cpus", 4)
    with site.pool.connect_sync() as client:
        client.submit(FAILS_ON_BAD, count=20, retries=1, time="1h", cwd=site.pool.work, output="/dev/null")
        return wait_until(lambda: client.history(type="node_quarantined"))[0]


def test_a_quarantine_shows_its_evidence(site, quarantine):
    witness = quarantine.details["evidence"][0]
    assert f"{witness['attempt'].replace('#', ' ')} exit code 127" in text(site.page("/nodes"))
    assert "bad is quarantined" in site.page("/")
    with site.pool.connect_sync() as client:
        client.drain("bad")
    assert f"{witness['attempt'].replace('#', ' ')} exit code 127" in text(site.page("/nodes"))
    assert re.search("bad is drain(ed|ing) and quarantined", site.page("/"))


def test_a_node_that_is_closed_to_one_user_is_on_the_overview(site, client, quarantine):
    client.resume("bad")
    with jobtrail.connect_sync(site.pool.add_user("ana", "--admin", "--unix-user", getpass.getuser())) as ana:
        on_bad = 'TARGET.Name == "bad"'
        assert ana.wait(ana.submit(["true"], requirements=on_bad, time="1h", cwd="/", output="/dev/null")).ok
    client.submit(FAILS_ON_BAD, count=20, retries=1, time="1h", cwd=site.pool.work, output="/dev/null")
    wait_until(lambda: client.nodes("bad")[0].closed_to)
    assert "bad is partly quarantined" in site.page("/")
    assert "bad partly quarantined" in text(site.page("/nodes"))


@pytest.fixture
def chromium(tmp_path):
    browser = Chromium(tmp_path)
    with browser.process:  # it ends when its pipe is closed
        yield browser


@pytest.mark.browser
def test_in_a_browser_the_page_is_live_goes_back_and_says_when_it_is_stale(idle_pool, chromium):
    site = Site(idle_pool)
    chromium.call("Page.navigate", url=site.url)
    chromium.shows("The queue is empty")
    assert chromium.value("location.search + document.cookie") == ""

    with idle_pool.connect_sync() as client:
        client.submit(["true"], name=MARKUP, hold=True)
        chromium.shows(MARKUP)
        assert chromium.value("document.querySelector('#view img') === null")
        assert chromium.value("document.querySelector('.meter .held').getBoundingClientRect().width") > 50
        client.remove(1)
        chromium.shows("The queue is empty")
        [hold] = client.history(1, type="held")

    chromium.value(f"document.forms.time.at.value = '{hold.position}'; document.querySelector('#time button').click()")
    chromium.shows("As it was at")
    chromium.value("document.querySelector('nav a:nth-child(2)').click()")
    chromium.shows("Each asks")
    chromium.shows(MARKUP)
    chromium.value("document.querySelector('.moment > a:last-child').click()")
    chromium.shows("There are no such jobs")

    # The slider keeps the focus from key to key.
    chromium.value("window.slider = document.querySelector('[type=range]'); slider.focus()")
    chromium.press("Home", 36)
    chromium.shows("As it was at")
    chromium.press("End", 35)
    wait_until(lambda: chromium.value("document.body.className") == "present")
    assert chromium.value("document.activeElement === slider && location.search") == ""

    chromium.call("Emulation.setDeviceMetricsOverride", width=390, height=800, deviceScaleFactor=1, mobile=False)
    chromium.call("Page.navigate", url=site.url.replace("/?", "/reservations?"))
    chromium.shows("Two weeks")
    chromium.value("window.box = document.forms.time.at; box.value = box.placeholder")
    assert chromium.value("box.scrollWidth <= box.clientWidth && document.documentElement.scrollWidth <= innerWidth")
    chromium.value("document.getElementById('calendar').scrollLeft = 120")
    with idle_pool.connect_sync() as client:
        client.create_reservation("upgrade", start="+1d", duration="1h")
    chromium.shows("upgrade")
    assert chromium.value("document.getElementById('calendar').scrollLeft") == 120

    idle_pool.down()
    chromium.shows("This page is out of date: no answer from the pool")
    assert chromium.value("document.querySelector('.freshness').innerText") == "out of date"
    assert site.request("/healthz", {}).status == 503
    assert "jobtrail_up 0.0" in site.page("/metrics")
