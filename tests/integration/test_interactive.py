"""`run`, `exec` and `logs` through a job's node, on a real pool."""

import asyncio
import hashlib
import io
import os
import random
import shlex
import signal
import subprocess
import termios
import threading
from contextlib import contextmanager
from functools import partial
from unittest.mock import Mock

import psutil
import pytest

import jobtrail
from jobtrail.client import sessions
from jobtrail.events import subjects
from jobtrail.events.profile import find_profile
from jobtrail.events.transport.bus import connected
from jobtrail.streams.channel import RESET, Channel
from jobtrail.streams.messages import Kind, Launch, Message
from jobtrail.terminal import console
from tests.support.cluster import Cluster
from tests.support.harness import closed_gate
from tests.support.pool import JOBTRAIL, assert_denied
from tests.support.processes import is_alive, read_each
from tests.support.terminal import Terminal
from tests.support.waiting import PATIENCE_S, wait_until, wait_until_async


@pytest.fixture(scope="module")
def client(shared_pool):
    with shared_pool.connect_sync() as client:
        yield client


@contextmanager
def started(pool, *args):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*JOBTRAIL, *args], cwd=pool.work, env=pool.env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def running(client, script, **options):
    job = client.submit(["sh", "-c", script], **options)
    wait_until(lambda: client.show(job)[0].started)
    return job


def test_input_output_and_the_exit_code_pass_through(shared_pool, client):
    done = shared_pool.run("run", "--", "sh", "-c", "tr a-z A-Z; echo oh >&2; exit 7", input="hello", check=False)
    assert (done.stdout, done.stderr, done.returncode) == ("HELLO", "oh\n", 7)
    [job] = client.show("last")
    assert (job.state, job.exit_code, job.interactive, list(shared_pool.work.glob("*.out"))) == ("failed", 7, True, [])
    with pytest.raises(jobtrail.Refused, match="interactive"):
        client.resubmit("last")


def test_the_node_tells_a_client_that_the_end_is_on_record(client, monkeypatch):
    monkeypatch.setattr(sessions, "_NODES_WORD_S", PATIENCE_S)
    monkeypatch.setattr(sessions._Session, "_final_run", Mock(side_effect=AssertionError("it asked the projector")))
    ending = client.run(["sh", "-c", "exit 3"])
    assert (ending.exit_code, client.show(ending.job)[0].state) == (3, "failed")


def test_a_script_with_no_first_line_is_found_on_the_path_and_run(client, tmp_path):
    (tmp_path / "a" / "bare").mkdir(parents=True)
    (tmp_path / "bare").write_text('exit "$1"')
    (tmp_path / "bare").chmod(0o755)
    assert client.run(["bare", 5], env={"PATH": f"{tmp_path}/a:{tmp_path}:/bin"}).exit_code == 5


@pytest.mark.parametrize(
    ("argv", "options", "code", "reason"),
    [
        (["sh", "-c", "kill -USR1 $$"], {}, 128 + signal.SIGUSR1, ""),
        (["no-such-program"], {}, 127, "no-such-program: No such file or directory"),
        (["sh", "-c", "sleep 100 & exit 0"], {}, 0, ""),
        pytest.param(["sleep", 100], {"time": 1}, 143, "failed: time limit of 1s reached", marks=pytest.mark.slow),
    ],
)
def test_how_a_command_ended(client, argv, options, code, reason):
    ending = client.run(argv, **options)
    assert (ending.exit_code, ending.reason.removeprefix(f"job {ending.job} ")) == (code, reason)


def test_a_job_that_cannot_start_says_why_and_is_removed(client):
    with pytest.raises(jobtrail.Error, match="cannot enter the working folder '/no/such/folder'"):
        client.run(["true"], cwd="/no/such/folder")
    assert client.show("last")[0].state == "removed"


def test_bytes_of_any_kind_pass_both_ways_at_once(client):
    content, back = random.Random(1).randbytes(5_000_000), io.BytesIO()
    assert client.run(["cat"], stdin=content, stdout=back).exit_code == 0
    assert back.getvalue() == content


def test_it_says_why_it_waits_and_an_interrupt_removes_the_job(shared_pool, client):
    with closed_gate(gate := shared_pool.work / "gate"):
        blocker = running(client, f"flock -s {gate} true", cpus=8, output="/dev/null")
        with started(shared_pool, "run", "--", "true") as process:
            assert process.stderr.readline().endswith(b"is pending: waiting for 1 CPU\n")
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE_S) == 130
        assert client.show("last")[0].state == "removed"
    assert not any("resubmit" in line for line in client.why("last").details)
    client.wait(blocker)


def test_signals_reach_the_command_even_while_it_reads_no_input(shared_pool):
    script = "trap 'echo usr1' USR1; trap 'exit 9' INT; echo ready; while :; do sleep 0.05; done 2>/dev/null"
    with open("/dev/zero", "rb") as endless:  # noqa: PTH123
        process = subprocess.Popen(
            [*JOBTRAIL, "run", "--", "sh", "-c", script], env=shared_pool.env, stdin=endless, stdout=subprocess.PIPE
        )
    with process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == b"usr1\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_S) == 9


@pytest.mark.slow
def test_a_second_term_removes_a_job_that_sits_out_the_first(shared_pool, client):
    script = "trap 'echo term; trap - TERM' TERM; echo ready; while :; do sleep 0.05; done 2>/dev/null"
    with started(shared_pool, "run", "--", "sh", "-c", script) as process:
        for answer in (b"ready\n", b"term\n"):
            assert process.stdout.readline() == answer
            process.terminate()
        wait_until(lambda: process.terminate() or process.poll() is not None)
        assert process.returncode in (128 + signal.SIGTERM, -signal.SIGTERM)  # one more may come as it leaves
    client.wait("last")
    assert client.show("last")[0].state == "removed"


@pytest.mark.parametrize(("apart_s", "ends"), [(0.001, False), (0.6, True)])
def test_a_copy_of_a_term_is_not_a_second_one(monkeypatch, apart_s, ends):
    own, task, times = console.OwnConsole(print), Mock(), iter([7, 7 + apart_s])
    monkeypatch.setattr(console, "time", Mock(monotonic=lambda: next(times)))
    own._peer = Mock()
    for _ in range(2):
        own._on_signal(signal.SIGTERM, task)
    assert (own._peer.send.call_count, task.cancel.called) == (1, ends)


@pytest.mark.slow
def test_a_closed_pipe_ends_the_command_as_it_would_here(shared_pool):
    with started(shared_pool, "run", "--", "yes") as process:
        assert process.stdout.read(2) == b"y\n"
        process.stdout.close()
        assert (process.wait(PATIENCE_S), process.stderr.read()) == (128 + signal.SIGPIPE, b"")


def test_a_terminal_takes_ctrl_c_and_follows_the_window(shared_pool):
    argv = [*JOBTRAIL, "run", "--pty", "--env", "PS1=ready>", "--", "bash", "--norc"]
    with Terminal(argv, (30, 100), env=shared_pool.env) as terminal:
        terminal.expect("ready>")
        terminal.type("stty size\r")
        terminal.expect("30 100")
        terminal.resize(40, 120)
        terminal.type("until [ $(stty size | tr -d ' ') = 40120 ]; do :; done; sh -c 'echo now$$; exec sleep 100'\r")
        terminal.expect(r"now\d")
        terminal.type("\x03")
        terminal.expect("ready>")
        terminal.type("exit\r")
        assert terminal.process.wait(PATIENCE_S) == 130
        assert termios.tcgetattr(terminal.fd) == terminal.modes_before


@pytest.mark.slow
def test_in_the_background_it_runs_on_and_reads_the_terminal_once_in_the_foreground(shared_pool):
    run = shlex.join([*JOBTRAIL, "run", "--", "sh", "-c", "echo began; read word; echo got $word"])
    script = f"{run} & read go; echo resuming; fg >/dev/null"
    with Terminal(["bash", "--norc", "-mc", script], env=shared_pool.env) as terminal:
        terminal.expect("began")
        terminal.type("first\r")
        terminal.expect("resuming")
        terminal.type("second\r")
        terminal.expect("got second")
        assert terminal.process.wait(PATIENCE_S) == 0


@pytest.mark.slow
def test_logs_says_that_an_interactive_job_keeps_no_output(shared_pool, client):
    done = shared_pool.run("logs", client.run(["true"]).job, check=False)
    assert (done.returncode, "is interactive" in done.stderr) == (1, True)


def test_exec_runs_within_the_job_and_is_in_its_history(shared_pool, client, tmp_path):
    job = running(client, "touch $TMPDIR/mark; sleep 100", cwd=tmp_path, env={"OWN": "of the job"})
    script = 'cat; echo "$OWN in $PWD"; until [ -e $TMPDIR/mark ]; do :; done; exit 3'
    done = shared_pool.run("exec", job.id, "--", "sh", "-c", script, input="hi\n", check=False)
    assert (done.stdout, done.returncode) == (f"hi\nof the job in {tmp_path}\n", 3)
    [event] = client.history(job, type="exec")
    assert (event.details, client.show(job)[0].state) == ({"argv": ["sh", "-c", script]}, "running")

    threading.Thread(target=lambda: wait_until((tmp_path / "in").exists) and client.remove(job)).start()
    assert client.exec(job, ["sh", "-c", "touch in; sleep 100"]).exit_code == 128 + signal.SIGTERM
    client.wait(job)
    with pytest.raises(jobtrail.Refused, match="already removed"):
        client.exec(job, ["true"])


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_logs_follow_a_file_that_only_the_node_can_see(shared_pool, client, tmp_path):
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path]
    with closed_gate(gate := shared_pool.work / "gate") as open_gate:
        job = running(client, f"echo first; flock -s {gate} true; echo last", cwd=tmp_path)
        argv = [*hidden, *JOBTRAIL, "logs", "-f", str(job.id)]
        with subprocess.Popen(argv, env=shared_pool.env, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"first\n"
            open_gate()
            assert (process.stdout.read(), process.wait()) == (b"last\n", 0)
    assert [event.details for event in client.history(job, type="exec")] == [{"reads": "output"}]


async def test_no_other_user_can_read_or_write_a_jobs_streams(shared_pool):
    eve = find_profile(shared_pool.add_user("eve"))
    owner, output = find_profile(shared_pool.profile_path).user, io.BytesIO()
    source, sink = (os.fdopen(fd, mode, 0) for fd, mode in zip(os.pipe(), ("rb", "wb"), strict=True))
    async with shared_pool.connect() as pool, connected(eve) as raw:
        run = asyncio.create_task(pool.run(["sh", "-c", "echo up; cat"], stdin=source, stdout=output))
        await wait_until_async(output.getvalue)
        [job] = await pool.show("last")
        # All that names the streams is in the log, which every user can read.
        *_, session = [
            row.event["spec"].get("session") async for row in pool.events() if row.type == "submitted"
        ]  # fmt: skip
        node, attempt = f"node:{job.node}", f"{job.id.replace('.', '-')}-1"
        to_agent = subjects.stream(subjects.TO_AGENT, node, session, attempt, owner)
        to_caller = subjects.stream(subjects.TO_CALLER, owner, session, attempt, node)
        as_herself = subjects.stream(subjects.TO_CALLER, owner, session, attempt, "eve")
        wide = [f"{subjects.TO_AGENT}.>", f"{subjects.TO_CALLER}.>", f"{subjects.TO_CALLER}.*.*.*.*"]
        await assert_denied(eve, [to_agent, to_caller, as_herself], [to_agent, to_caller, *wide])

        # Under her own name the bus lets her send, and the node drops it: for that session, and for a new step.
        packets = [RESET]
        forged = Channel(packets.append, lambda: 0)
        forged.send(Message.of(Kind.LAUNCH, Launch(argv=("touch", "intruded"))))
        forged.send(Message(Kind.INPUT, b"forged\n"))
        for name in (session, "0" * 24):
            for packet in packets:
                await raw.publish(subjects.stream(subjects.TO_AGENT, node, name, attempt, "eve"), packet)
        await raw.flush()
        async with jobtrail.connect(shared_pool.work.parent / "eve.json") as hers:
            with pytest.raises(jobtrail.Refused, match="another user"):
                await hers.exec(job.id, ["true"])

        with source:
            with sink:
                sink.write(b"mine\n")
            assert ((await run).exit_code, output.getvalue()) == (0, b"up\nmine\n")


@pytest.mark.slow
def test_a_job_whose_client_dies_ends_for_that_cause_whether_it_runs_or_waits(pool):
    stubborn = "trap '' TERM HUP; echo $$; exec sleep 1000"
    with pool.connect_sync() as client, started(pool, "run", "--cpus", "8", "--", "sh", "-c", stubborn) as first:
        pid = int(first.stdout.readline())
        with started(pool, "run", "--cpus", "9", "--", "true") as second:
            second.stderr.readline()
            first.kill()
        client.wait(all=True, timeout=2 * PATIENCE_S)
        assert [(job.state, job.ending) for job in client.show(all=True)] == [("removed", "client_lost")] * 2
        assert "its client was silent" in client.why(1).summary
    assert not is_alive(pid)


def talk_through(process, harms):
    """Numbered lines go through `cat` all the while, and each comes back once, in order."""
    stopping, sent = threading.Event(), []

    def write():
        while not stopping.wait(0.002):
            sent.append(b"%d\n" % len(sent))
            process.stdin.write(sent[-1])
            process.stdin.flush()
        process.stdin.close()

    writer = threading.Thread(target=write)
    writer.start()
    output, got = process.stdout, []
    try:
        for harm in (lambda: None, *harms):
            harm()
            got += [output.readline() for _ in range(len(sent) + 20 - len(got))]
    finally:
        stopping.set()
        writer.join()
    assert (got + output.readlines(), process.wait(PATIENCE_S)) == (sent, 0)


@pytest.mark.slow
def test_a_session_outlasts_the_death_of_every_part_between_its_ends(pool):
    with started(pool, "run", "--", "cat") as process:
        talk_through(
            process, [lambda part=part: pool.kill(part) for part in ("controller", "bus", "worker", "projector")]
        )
    assert [(job["state"], job["attempts"]) for job in pool.rows("show", "1")] == [("completed", 1)]
    pool.run("verify")


@pytest.mark.slow
def test_a_session_rides_through_the_failover_of_each_server_and_of_the_controller(tmp_path):
    def restart_server(number):
        cluster.servers[number].kill()
        cluster.servers[number].wait()
        wait_until(lambda: cluster.run("hold", "--all", "--dry-run", check=False).returncode != 3)
        cluster.start_server(number)

    with Cluster(tmp_path) as cluster:
        [leader, _] = cluster.up().serve("controller", "projector")
        cluster.run("node", "enrol", "n1", "--out", "n1.json")
        cluster.serve("controller")
        cluster.start_worker("n1", env={"JOBTRAIL_PROFILE": str(cluster.work / "n1.json")})
        with started(cluster, "run", "--", "cat") as process:
            talk_through(process, [*(partial(restart_server, number) for number in (1, 2, 3)), leader.kill])
        wait_until(lambda: [job["state"] for job in cluster.rows("show", "1")] == ["completed"])


@pytest.mark.slow
def test_a_gibibyte_passes_intact_in_bounded_memory(pool):
    block, sent, got = random.Random(2).randbytes(1 << 20), hashlib.sha256(), hashlib.sha256()

    def write():
        for number in range(1024):
            sent.update(content := b"%8d" % number + block[8:])
            process.stdin.write(content)
        process.stdin.close()

    with started(pool, "run", "--", "cat") as process:
        threading.Thread(target=write, daemon=True).start()
        size, peaks = 0, {}
        while chunk := process.stdout.read(1 << 20):
            got.update(chunk)
            if (size := size + len(chunk)) >> 26 > len(peaks) < 15:  # at every 64 MiB but the last
                worker = psutil.Process(pool.pids()["worker"])
                parts = (psutil.Process(process.pid), worker, *worker.children(recursive=True))
                peaks[size] = max(read_each(parts, lambda part: part.memory_info().rss))
        assert (size, got.digest(), process.wait(PATIENCE_S)) == (1 << 30, sent.digest(), 0)
    assert max(peaks.values()) < size // 4  # what kept the bytes would be larger
