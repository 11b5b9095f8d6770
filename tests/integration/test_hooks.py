"""A site's prolog, epilog and health check, on real workers."""

import psutil
import pytest

from tests.support.harness import lines
from tests.support.pool import LocalPool
from tests.support.processes import is_alive
from tests.support.waiting import wait_until

HOOK = """
cd "$(dirname "$0")"
[ $JOBTRAIL_HOOK = health_check ] ||
    echo $SLURM_SCRIPT_CONTEXT $SLURM_JOB_ID "$SLURM_JOB_NAME" $SLURM_JOB_EXIT_CODE2 >> calls
[ ! -e $JOBTRAIL_HOOK.sh ] || . ./$JOBTRAIL_HOOK.sh
"""


class Site:
    """A node whose hooks do what a test tells them."""

    def __init__(self, pool, client):
        self.pool, self.client, self.calls = pool, client, pool.work / "calls"
        (hook := pool.work / "my hook").write_text(HOOK)
        hook.chmod(0o755)
        self._options = ["--prolog", hook, "--epilog", hook, "--health-check", hook, "--health-interval", "1s"]

    def start(self, *options):
        self.worker = self.pool.start_worker("n1", "--cpus", 1, *self._options, *options)

    def tell(self, hook, script):
        (draft := self.pool.work / "draft").write_text(script)
        draft.replace(self.pool.work / f"{hook}.sh")

    def submit(self, script, **options):
        return self.client.submit(["sh", "-c", script], cwd=self.pool.work, **options)

    def node(self, state):
        return wait_until(lambda: (node := self.client.nodes()[0]).state == state and node)

    def lines(self):
        return self.calls.read_text().splitlines() if self.calls.exists() else []


@pytest.fixture(scope="module")
def running_site(tmp_path_factory):
    with LocalPool(tmp_path_factory.mktemp("hooks")) as pool, pool.up("--no-worker").connect_sync() as client:
        (site := Site(pool, client)).start()
        yield site
        pool.run("verify")


@pytest.fixture
def site(running_site):
    for file in (*running_site.pool.work.glob("*.sh"), running_site.calls, running_site.pool.work / "go"):
        file.unlink(missing_ok=True)
    running_site.client.resume("n1")
    return running_site


WAIT = "until [ -e go ]; do sleep 0.02; done"


def test_they_run_around_the_job_with_slurms_variables_and_leave_no_zombie(site):
    site.tell("epilog", "(sleep 0.1 & echo $! > orphan)")
    job = site.submit("echo job >> calls; exit 3", name="$(touch x); y")
    site.client.wait(job)
    assert site.lines() == [f"prolog_slurmd {job.id} $(touch x); y", "job", f"epilog_slurmd {job.id} $(touch x); y 3:0"]
    orphan = int((site.pool.work / "orphan").read_text())
    wait_until(lambda: orphan not in [child.pid for child in psutil.Process(site.worker.pid).children()])


def test_a_failed_prolog_drains_the_node_and_the_job_runs_once_it_is_mended(site):
    site.tell("prolog", "seq 100000; printf 'no \\377scratch' >&2; exit 2")
    job = site.submit("echo job >> calls", requeue=False)
    assert site.node("drained").reason.endswith("exit code 2: 99999; 100000; no \ufffdscratch")
    assert [line.split()[0] for line in site.lines()] == ["prolog_slurmd", "epilog_slurmd"]
    site.tell("prolog", "")
    site.client.resume("n1")
    assert site.client.wait(job).ok


def test_a_job_that_is_removed_during_its_prolog_lets_that_finish_and_gets_its_epilog(site):
    site.tell("prolog", f"{WAIT}; echo done >> calls")
    job = site.submit("sleep 600")
    wait_until(site.lines)
    assert site.client.why(job).details[0].endswith("or waiting for the site's prolog")
    site.client.remove(job)
    assert site.client.show(job)[0].state == "stopping"
    (site.pool.work / "go").touch()
    site.client.wait(job)
    assert [line.split()[0] for line in site.lines()] == ["prolog_slurmd", "done", "epilog_slurmd"]


def test_the_health_check_takes_the_node_out_and_brings_it_back(site):
    site.tell("health_check", "echo 'ERROR:  nhc:  Health check failed:  check_fs_mount'; exit 1")
    assert site.node("drained").reason.endswith("exit code 1: ERROR: nhc: Health check failed: check_fs_mount")
    job = site.submit("true")
    assert site.client.why(job).blockers[0]["code"] == "no_node_up"
    site.tell("health_check", "")
    assert site.client.wait(job).ok
    assert site.client.history(type="node_resumed")[-1].reason == "its health check passes again"


@pytest.mark.slow
def test_an_epilog_is_owed_across_a_killed_worker_and_has_a_deadline(site):
    job = site.submit(WAIT)
    wait_until(lambda: site.client.show(job)[0].phase == "run")
    site.worker.kill()
    site.worker.wait()
    site.tell("epilog", "echo $$ > pid; echo unmounting; exec sleep 600")
    site.start("--hook-timeout", "3s")
    (site.pool.work / "go").touch()
    assert site.client.wait(job).ok
    assert site.node("drained").reason == "drained, as its epilog passed its deadline: unmounting"
    assert site.client.history(job, type="phase_entered")[-1].details == {"phase": "epilog"}
    wait_until(lambda: not psutil.pid_exists(int((site.pool.work / "pid").read_text())))


@pytest.mark.parametrize(("name", "cause"), [("absent", "there is no program 'absent'"), ("/", "is not an executable")])
def test_a_hook_that_cannot_run_is_refused_at_the_start(site, name, cause):
    done = site.pool.run("worker", "--name", "n2", "--epilog", name, check=False)
    assert (done.returncode, "--epilog" in done.stderr, cause in done.stderr) == (2, True, True)
    assert done.stderr.endswith(". See `jobtrail worker --help`.\n")


@pytest.mark.slow
def test_a_hook_dies_with_its_worker_but_what_a_finished_one_has_left_lives_on(site):
    site.tell("health_check", "[ -e daemon ] || { sleep 100 & echo $! > daemon; }")
    [daemon] = wait_until(lambda: lines(site.pool.work / "daemon"))
    site.tell("prolog", "echo $$ > hung; sleep 100")
    job = site.submit("true")
    [hook] = wait_until(lambda: lines(site.pool.work / "hung"))
    site.worker.kill()
    wait_until(lambda: not is_alive(int(hook)))
    assert is_alive(int(daemon))
    psutil.Process(int(daemon)).kill()
    site.tell("prolog", "")
    site.start()
    assert site.client.wait(job).ok
