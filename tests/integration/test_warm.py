"""The warm process is private, up to date, and cannot be told from a cold call. `make test-warm` shows more of that."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import jobtrail
from jobtrail.warm.submit_files import may_need_the_caller
from tests.support.pool import INSTALLED, LocalPool, wait_until, waiting_child
from tests.support.processes import is_alive
from tests.support.terminal import Terminal

slow = pytest.mark.slow
PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


class Caller:
    """A user of the pool with a home, and so with warm processes, of their own."""

    def __init__(self, pool, folder):
        self.pool, self.own = pool, LocalPool(folder)
        self.work, self.sockets = self.own.work, folder / f"jobtrail-warm-{os.geteuid()}"
        self.env = self.own.env
        self.env |= {"JOBTRAIL_PROFILE": str(pool.profile_path), "XDG_RUNTIME_DIR": str(folder), "JOBTRAIL_WARM": "600"}
        self.env["PATH"] = f"{pool.work}/shims:{self.env['PATH']}"

    def __call__(self, line, **variables):
        argv = ["bash", "-c", line]
        done = subprocess.run(argv, env=self.env | variables, cwd=self.work, text=True, timeout=60, **PIPES)
        return done.returncode, done.stdout, done.stderr

    def warm_up(self, *argv):
        self.server = self.own.warm_up(*argv or ["squeue"])
        return self

    def waiting_child(self):
        return wait_until(lambda: waiting_child(self.server))

    def warmly(self, line, **variables):
        child = self.waiting_child()
        result = self(line, **variables)
        wait_until(lambda: not child.is_running())
        return result

    def follow(self, **how):
        """A warm call that goes on until it is ended, and the child that runs it."""
        child, argv = self.waiting_child(), ["sbatch", "--hold", "--wait", "--parsable", "--wrap=true"]
        how.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        call = subprocess.Popen(argv, env=self.env, cwd=self.work, **PIPES, **how)
        call.job = int(call.stdout.readline())
        assert child.cwd() == str(self.work)
        wait_until(lambda: _catches(call.pid, signal.SIGTSTP))
        return call, child


def _catches(pid, number):
    mask = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(mask, 16) >> (number - 1) & 1


def open_targets(pid):
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # it has been closed since
            targets.append(str(link.readlink()))
    return targets


@pytest.fixture(scope="module")
def pool(shared_pool):
    shared_pool.run("shims", "shims")
    return shared_pool


@pytest.fixture
def caller(pool, tmp_path):
    caller = Caller(pool, tmp_path)
    with caller.own:
        yield caller


@pytest.fixture(scope="module")
def warm(pool, tmp_path_factory):
    caller = Caller(pool, tmp_path_factory.mktemp("warm"))
    with caller.own:
        yield caller.warm_up()


def test_a_job_gets_the_state_of_the_call_that_submits_it(warm):
    (warm.work / "inner").mkdir()
    script = "<(echo '#!/bin/sh'; echo 'umask; pwd; echo $FIRST/$SECOND')"
    assert warm.warmly(f"umask 027; FIRST=1 sbatch -QW -o one {script}") == (0, "", "")
    assert warm.warmly(f"umask 002; cd inner; SECOND=2 sbatch -QW -o ../two < {script}") == (0, "", "")
    assert (warm.work / "one").read_text() == f"0027\n{warm.work}\n1/\n"
    assert (warm.work / "two").read_text() == f"0002\n{warm.work}/inner\n/2\n"


@slow
@pytest.mark.parametrize(
    "line",
    [
        "jobtrail queue --bogus",
        "jobtrail queue --help",
        "jobtrail submit --dry-run --json -- echo \N{SNOWMAN} $'\\xff'",
        "jobtrail show 999999",
        "sbatch -QW -o /dev/null --wrap 'exit 7'",
        "sinfo >/dev/full",
        "jobtrail submit --dry-run --count 50000 -- true | head -1; echo ${PIPESTATUS[0]}",
        "TZ=XYZ-5 jobtrail submit --dry-run --json --begin 2099-01-01T00:00 -- true",
        "JOBTRAIL_PROFILE=/dev/null condor_q",
    ],
)
def test_output_and_exit_code_are_a_cold_calls(warm, line):
    assert warm.warmly(line) == warm(line, JOBTRAIL_WARM="0")


@slow
def test_a_terminal_gives_its_width_and_its_input(warm):
    job = warm.warmly(f"jobtrail submit --hold --name {'n' * 40} -- true")[1].strip()
    child = warm.waiting_child()
    with Terminal(["jobtrail", "queue", job], size=(24, 72), env=warm.env) as terminal:
        terminal.expect(" n{11}\N{HORIZONTAL ELLIPSIS} ")
    wait_until(lambda: not child.is_running())
    with Terminal(["sbatch", "--hold"], env=warm.env, cwd=warm.work) as terminal:
        terminal.type("#!/bin/sh\n\x04\x04")
        terminal.expect("Submitted batch job")


@slow
def test_other_limits_are_not_served(caller):
    caller.warm_up()
    child, line = caller.waiting_child(), "ulimit -Sn 321; sbatch -QW -o out --wrap 'ulimit -Sn'; cat out"
    assert caller(line) == (0, "321\n", "")
    assert child.is_running()
    caller.warm_up("bash", "-c", "ulimit -Sn 321; squeue")
    assert caller.warmly(line) == (0, "321\n", "")


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)])
def test_a_signal_ends_the_call_and_frees_its_pipes(warm, number, code):
    call, child = warm.follow()
    call.send_signal(number)
    assert (call.communicate(timeout=30), call.returncode) == ((b"", b""), code)
    wait_until(lambda: not is_alive(child.pid))


def test_ctrl_z_stops_the_child_and_an_ignored_ctrl_c_stays_ignored(warm):
    call, child = warm.follow(process_group=0, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    call.send_signal(signal.SIGINT)
    call.send_signal(signal.SIGTSTP)
    wait_until(lambda: child.status() == psutil.Process(call.pid).status() == psutil.STATUS_STOPPED)
    call.send_signal(signal.SIGCONT)
    assert warm(f"scontrol release {call.job}")[0] == 0
    assert (call.communicate(timeout=30), call.returncode) == ((b"", b""), 0)


def test_a_call_whose_child_dies_is_not_run_again(warm):
    call, child = warm.follow()
    child.kill()
    said, complaint = call.communicate(timeout=30)
    assert (call.returncode, said, b"may have been applied" in complaint) == (1, b"", True)
    with warm.pool.connect_sync() as client:
        assert client.summary("last")[0].submission == call.job


@slow
def test_a_call_outlives_the_warm_process_and_the_next_starts_another(caller):
    call, _ = caller.warm_up().follow()
    waiting = caller.waiting_child()
    caller.server.kill()
    wait_until(lambda: not is_alive(waiting.pid))
    assert caller(f"scontrol release {call.job}") == (0, "", "")
    assert (call.communicate(timeout=30), call.returncode) == ((b"", b""), 0)
    caller.warm_up()


@slow
def test_a_stopped_warm_process_gets_no_call_and_no_pipe(caller):
    child = caller.warm_up().waiting_child()
    child.suspend()
    try:
        job = int(caller("sbatch --hold --parsable --wrap true")[1])
    finally:
        child.resume()
    wait_until(lambda: not child.is_running())
    assert int(caller.warmly("sbatch --hold --parsable --wrap true")[1]) == job + 1


@slow
def test_the_call_that_starts_it_lends_it_nothing(caller):
    assert caller("squeue -h -j 1 -t F 5>&1 9>extra >/dev/null | cat", SECRET="x")[0] == 0
    [server] = wait_until(caller.own.warm_leaders)
    wait_until(server.children)
    held = open_targets(server.pid)
    assert not [target for target in held if target.startswith(("pipe:", str(caller.work)))]
    assert (server.cwd(), "SECRET" in server.environ()) == ("/", False)


@slow
def test_it_leaves_when_idle_and_leaves_no_file(caller):
    caller("squeue", JOBTRAIL_WARM="1")
    assert caller.own.warm()
    wait_until(lambda: not caller.own.warm())
    assert not caller.sockets.exists()


@slow
def test_down_ends_those_of_its_home_alone(caller, warm):
    caller.warm_up().warm_up(INSTALLED, "queue")
    assert len(caller.own.warm_leaders()) == 2
    assert "No pool is running" in caller("unset JOBTRAIL_PROFILE; jobtrail down")[1]
    assert (caller.own.warm(), caller.sockets.exists(), is_alive(warm.server.pid)) == ([], False, True)


@slow
@pytest.mark.parametrize(
    "line",
    [
        "JOBTRAIL_WARM=0 squeue",
        "JOBTRAIL_WARM=off jobtrail queue",
        "JOBTRAIL_JOB_ID=1.0 squeue",
        "PBS_JOBID=1 squeue",
        "jobtrail node list",
        "salloc --version",
    ],
)
def test_some_calls_neither_use_nor_start_one(warm, caller, line):
    child = warm.waiting_child()
    assert (warm(line)[0], caller(line)[0]) == (0, 0)
    assert (child.is_running(), caller.own.warm()) == (True, [])


@slow
def test_a_job_that_hides_what_it_is_starts_none(caller):
    kept = " ".join(f"{name}=${name}" for name in ("PATH", "JOBTRAIL_HOME", "JOBTRAIL_PROFILE", "XDG_RUNTIME_DIR"))
    line = f"""sbatch -QW -o out --wrap 'exec env -i {kept} sh -c "squeue && ls $XDG_RUNTIME_DIR"'"""
    assert caller(line, JOBTRAIL_WARM="0")[0] == 0
    assert "JOBID" in (told := (caller.work / "out").read_text())
    assert caller.sockets.name not in told


@slow
def test_a_folder_that_others_can_enter_is_not_used(caller):
    child = caller.warm_up().waiting_child()
    assert caller.sockets.stat().st_mode & 0o777 == 0o700
    caller.sockets.chmod(0o755)
    assert (caller("squeue")[0], child.is_running()) == (0, True)


@slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second account")
def test_each_side_turns_another_account_away(caller):
    def as_nobody(action):
        os.seteuid(65534)
        try:
            action()
        finally:
            os.seteuid(0)

    [path] = caller.warm_up().sockets.glob("*.socket")
    path.chmod(0o666)
    handle, folder = os.open(path, os.O_PATH), os.open(caller.sockets, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as stranger:
        as_nobody(lambda: stranger.connect(f"/proc/self/fd/{handle}"))
        assert stranger.recv(1) == b""

    path.unlink()
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.bind(f"/proc/self/fd/{folder}/{path.name}")
        as_nobody(stranger.listen)
        with subprocess.Popen(["squeue"], env=caller.env, **PIPES) as call, stranger.accept()[0] as connection:
            connection.settimeout(1)  # a caller that trusted it would wait longer for its greeting
            assert (connection.recv(1), b"JOBID" in call.communicate()[0]) == (b"", True)
    os.close(handle)
    os.close(folder)


@slow
def test_another_copy_and_an_edited_source_are_not_served(caller, tmp_path):
    shutil.copytree(Path(jobtrail.__file__).parent, tmp_path / "copy/jobtrail")
    usual = caller.warm_up(INSTALLED, "queue").waiting_child()
    caller.env["PYTHONPATH"] = str(tmp_path / "copy")
    assert caller(f"{sys.executable} -P -m jobtrail shims shims")[0] == 0
    caller.warm_up(caller.work / "shims/squeue")
    source = tmp_path / "copy/jobtrail/compat/slurm/command.py"
    source.write_text(source.read_text().replace('VERSION = "', 'VERSION = "edited '))
    assert caller("shims/squeue --version")[1].startswith("slurm edited")
    wait_until(lambda: not is_alive(caller.server.pid))
    caller.warm_up(caller.work / "shims/squeue")
    assert caller.warmly("shims/squeue --version")[1].startswith("slurm edited")
    assert usual.is_running()

    (newer := tmp_path / "newer").write_text(source.read_text().replace("edited", "replaced"))
    newer.replace(source)  # as git and installers do, with no write in its folder
    assert caller("shims/squeue --version")[1].startswith("slurm replaced")
    wait_until(lambda: not is_alive(caller.server.pid))
    caller.warm_up(caller.work / "shims/squeue")

    shutil.rmtree(tmp_path / "copy")
    assert caller("shims/squeue --version")[1].startswith("slurm 2")


@slow
def test_the_profile_is_read_for_each_call(warm):
    profile = warm.work / "profile.json"
    for name in ("ann", "bob"):
        shutil.copy(warm.pool.add_user(name), profile)
        assert (
            f"held by {name}"
            in warm.warmly("jobtrail queue $(sbatch -H --parsable --wrap true)", JOBTRAIL_PROFILE=str(profile))[1]
        )


@pytest.mark.parametrize(
    ("line", "text", "stays_cold"),
    [
        ("condor_submit file", "requirements = a ||\\\n b\nqueue", False),
        ("condor_submit file", "queue x from ls |", True),
        ("condor_submit file", "include command : ls", True),
        ("condor_submit -i file", "", True),
        ("condor_submit -terse", "", True),
        ("jobtrail submit file", "include : other", True),
        ("jobtrail submit -- cat file", "include : other", False),
        ("qsub -N name file", "#PBS -l nodes=1\ncc -Iinclude a.c", False),
        ("qsub -VI file", "", True),
        ("qsub file", "#PBS -N a -I", True),
        ("qsub file", "#PBS-I", True),
        ("qsub file", "#PBS -N a \\\n  -q b -I", True),
        ("msub -W interactive=true file", "", True),
        ("qsub -o file", "", True),
        ("qsub /dev/stdin file", "", True),
    ],
)
def test_a_submit_that_may_need_the_terminal_stays_cold(tmp_path, monkeypatch, line, text, stays_cold):
    monkeypatch.chdir(tmp_path)
    Path("file").write_text(text)
    assert may_need_the_caller(line.split()) == stays_cold


@pytest.mark.parametrize("command", [["jobtrail", "run", "--"], pytest.param(["srun"], marks=slow)])
def test_a_session_has_the_callers_streams_and_signals(warm, command):
    script = "trap 'cat; exit 9' TERM; echo ready; while :; do sleep 0.05; done 2>/dev/null"
    child, pipes = warm.waiting_child(), PIPES | {"stdin": subprocess.PIPE}
    with subprocess.Popen([*command, "sh", "-c", script], env=warm.env, cwd=warm.work, **pipes) as call:
        assert (call.stdout.readline(), child.cwd()) == (b"ready\n", str(warm.work))
        call.terminate()
        assert (call.communicate(b"typed", 30)[0], call.returncode) == (b"typed", 9)
