"""Files that go through the store, on a pool whose one node has another file system."""

import asyncio
import hashlib
import os
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest

import jobtrail
from jobtrail.events import subjects
from jobtrail.events.ids import AttemptId, JobId
from jobtrail.events.profile import ServiceProfile, find_profile
from jobtrail.events.staged_files import CHUNK_BYTES, Chunk, Get, ListReturns, Returns
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.file_stream import FileStream
from jobtrail.services.runtime.home import Home
from jobtrail.staging.store import FileStore
from tests.support.live_files import contents
from tests.support.pool import LocalPool, wait_until
from tests.support.processes import kill_each, processes_where

WORKER = "far", "--cpus", 4, "--filesystem", "cloud"


@pytest.fixture(scope="module")
def far_pool(tmp_path_factory):
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        pool.up("--no-worker")
        pool.worker = pool.start_worker(*WORKER)
        yield pool
        kill_each(couriers(pool))


@pytest.fixture
def client(far_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JOBTRAIL_HOME", str(far_pool.home))
    with far_pool.connect_sync() as client:
        yield client


def couriers(pool):
    return processes_where(
        lambda it: "jobtrail.client.courier" in it.cmdline() and it.environ().get("JOBTRAIL_HOME") == str(pool.home)
    )


def shell(client, line, **options):
    """Gives the submission's first job, once all have settled."""
    submission = client.submit(["sh", "-c", line], **{"output": "log"} | options)
    client.wait(submission, timeout=60)
    return client.show(submission)[0]


def files(folder):
    return {str(path.relative_to(folder)): content.decode() for path, content in contents(folder)}


def on_the_stream(pool, work):
    async def connect_and_work():
        profile = msgspec.json.decode(Home(pool.home).service_profile("controller").read_bytes(), type=ServiceProfile)
        async with connected(profile.log) as bus:
            return await work(FileStream(bus))

    return asyncio.run(connect_and_work())


def apply(pool, policy):
    (file := pool.work / "policy.toml").write_text(policy)
    pool.run("config", "apply", file)


def test_each_job_of_a_sweep_gets_its_inputs_and_has_delivered_when_it_ends(client, tmp_path):
    given = {
        "common/deep/c": "common\n",
        "in/a": "A\n",
        "in/b": "B\n",
        "job.sh": 'cat common/deep/c in/*>"$1"; echo $PWD',
    }
    for name, text in given.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    submission = client.submit(
        ["./job.sh", "out/{x}"],
        each=[{"x": "a"}, {"x": "b"}],
        stage_in=["common/", "in/{x}"],
        stage_out="out/{x}",
        output="{x}.log",
        hold=True,
    )
    (tmp_path / "in/a").write_text("changed since\n")
    client.release(submission)
    assert client.wait(submission).ok
    found = files(tmp_path)
    assert (found["out/a"], found["out/b"]) == ("common\nA\n", "common\nB\n")
    assert found["a.log"] != found["b.log"] != f"{tmp_path}\n"
    [completed] = client.history(f"{submission.id}.0", type="completed")
    assert (completed.reason, completed.details["returned"]["files"]) == ("", 2)
    wait_until(lambda: not os.path.exists(found["a.log"].strip()))  # noqa: PTH110


def test_a_missing_output_holds_the_job_and_the_rest_comes_back(client, tmp_path):
    job = shell(client, "echo said; echo 1 > made; ln -s /etc/passwd link", stage_out=["made", "link", "missing"])
    assert (job.state, job.ending) == ("held", "stage_out_failed")
    assert "'link': it is a link that leaves the job's folder (and 1 more)" in job.reason
    assert files(tmp_path) == {"made": "1\n", "log": "said\n"}
    client.remove(job)


def test_inputs_that_are_missing_or_too_large_are_refused_at_submit(far_pool, client, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**40)
    for options, cause in (
        ({"stage_in": "nosuch"}, "cannot read the input 'nosuch': No such file.*starts at the job's folder, /"),
        ({"stage_in": "huge"}, "the limit of your staged files is 10,240 MiB"),
        ({"stage_in": "in.{id}", "count": 2}, "not known before the submit"),
        ({"stage_out": "x", "nodes": 2}, "several nodes"),
    ):
        with pytest.raises(jobtrail.Invalid, match=cause):
            client.submit(["true"], **options)
    assert client.queue() == []
    assert "'nosuch': No such" in far_pool.run("submit", "--dry-run", "--stage-in=nosuch", "true", check=False).stderr


def test_a_checkpoint_goes_to_the_next_attempt_and_the_log_grows(client, tmp_path):
    line = "echo $JOBTRAIL_ATTEMPT; echo x >> state; test $JOBTRAIL_ATTEMPT = 2 || exit 85"
    assert shell(client, line, stage_out="state", checkpoint_exit_code=85).state == "completed"
    assert files(tmp_path) == {"state": "x\nx\n", "log": "1\n2\n"}


def test_htcondors_commands_work_on_a_node_without_the_folder(client, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("a\n")
    (tmp_path / "job.sh").write_text(
        '#!/bin/sh\ncat a - > made; mkdir tmp; test "$PWD" = "$_CONDOR_SCRATCH_DIR"; >side'
    )
    (tmp_path / "job.sub").write_text(
        "executable = job.sh\ninput = data/a\nerror = err\ntransfer_input_files = data/\n"
        'transfer_output_remaps = "side = data/side.$(Process)"\nqueue\n'
    )
    before = files(tmp_path)
    assert client.wait(client.submit("job.sub")).ok
    assert files(tmp_path) == before | {"made": "a\na\n", "data/side.0": "", "err": ""}


def test_an_evicted_job_goes_on_with_its_folder_and_keeps_relative_paths(client, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("a\n")
    (tmp_path / "job.sub").write_text(
        f"shell = mkdir -p out; cat in/a >> out/b; test $JOBTRAIL_ATTEMPT = 2 || (touch {tmp_path}/up; sleep 60)\n"
        "transfer_input_files = in/a\ntransfer_output_files = out/b\npreserve_relative_paths = true\n"
        "when_to_transfer_output = ON_EXIT_OR_EVICT\nqueue\n"
    )
    submission = client.submit("job.sub")
    wait_until((tmp_path / "up").exists)
    client.requeue(submission)
    assert client.wait(submission).ok
    assert (tmp_path / "out/b").read_text() == "a\na\n"


def test_a_url_is_fetched_again_from_where_it_broke_off(client, tmp_path):
    content, ranges = random.Random(3).randbytes(3000), []

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            ranges.append(self.headers["Range"])
            start = int((self.headers["Range"] or "bytes=0-")[6:-1])
            self.send_response(404 if "gone" in self.path else 206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start : start + 2000])

    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        sound = shell(client, "cp a b", stage_in=f"{url}/a#sha256={hashlib.sha256(content).hexdigest()}", stage_out="b")
        assert (sound.state, ranges) == ("completed", [None, "bytes=2000-"])
        failed = [shell(client, "true", stage_in=f"{url}/{name}") for name in (f"a#sha256={64 * '0'}", "gone")]
        server.shutdown()
    assert (tmp_path / "b").read_bytes() == content
    assert "its SHA-256 is" in failed[0].reason
    assert "404" in failed[1].reason
    client.remove(failed)


def test_outputs_that_cannot_be_delivered_wait_for_fetch(far_pool, client, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    job = shell(client, f"rmdir {folder}; echo 1 > made; echo said", stage_out="made", cwd=folder)
    assert job.state == "completed"
    assert f"has no folder {folder}" in client.why(job.id).summary
    assert far_pool.run("fetch", job.id, check=False).returncode == 1
    folder.mkdir()
    assert far_pool.run("fetch", job.id).stdout.split() == [str(folder / "log"), str(folder / "made")]
    (folder / "made").write_text("worked on")
    (folder / "log").unlink()
    assert client.fetch(job.id)[0].files == [str(folder / "log")]
    client.fetch(job.id, to="elsewhere")
    assert files(tmp_path) == {
        "gone/made": "worked on",
        "gone/log": "said\n",
        "elsewhere/made": "1\n",
        "elsewhere/log": "said\n",
    }


def test_wait_fetches_what_has_not_come_back_or_says_why_it_cannot(far_pool, client, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    job = shell(client, f"rmdir {folder}; echo 1 > made", stage_out="made", cwd=folder, output="/dev/null")
    waited = far_pool.run("wait", job.id, check=False)
    assert waited.returncode == 1
    assert f"the outputs of job {job.id} stay in the file store: this machine has no folder" in waited.stderr
    folder.mkdir()
    assert client.wait(job).unfetched == {}
    assert files(folder) == {"made": "1\n"}
    (folder / "made").unlink()
    assert (client.wait(job).ok, files(folder)) == (True, {})


def test_a_dag_is_told_that_its_files_do_not_travel(client, tmp_path):
    (tmp_path / "step.sub").write_text("shell = cp step.sub made\ntransfer_input_files = step.sub\nqueue\n")
    (tmp_path / "flow.dag").write_text("JOB a step.sub\n")
    submission = client.submit("flow.dag")
    assert "a DAG runs only on nodes that have its folder" in submission.notes[0]
    assert "a DAG's jobs cannot stage files" in str(client.why(f"{submission.id}.0"))
    client.remove(submission)


def test_another_user_reaches_no_file_by_its_name(far_pool, client, tmp_path):
    job = shell(client, "echo secret > made", stage_out="made")
    [completed] = client.history(job.id, type="completed")
    manifest, attempt = completed.details["returned"]["manifest"], AttemptId(int(job.id.partition(".")[0]), 0, 1)

    async def as_other(request, expected):
        async with FileStore(find_profile(profile), 10).opened() as store:
            await store.ask(request, expected)

    profile = far_pool.add_user("bo")
    for request, expected in (
        (Get(manifest), Chunk),
        (Get(manifest, owner=job.owner), Chunk),
        (Get(manifest, attempt), Chunk),
        (ListReturns((JobId(attempt.submission, 0),), job.owner), Returns),
    ):
        with pytest.raises(jobtrail.Refused):
            asyncio.run(as_other(request, expected))


@pytest.mark.slow
def test_a_shared_input_is_stored_once_and_moves_once(far_pool, client, tmp_path):
    (tmp_path / "shared").write_bytes(content := random.Random(4).randbytes(3 * CHUNK_BYTES))
    before = on_the_stream(far_pool, FileStream.size_bytes)
    options = {"stage_in": "shared", "output": "/dev/null", "count": 10}
    check = ["sh", "-c", f"echo '{hashlib.sha256(content).hexdigest()}  shared' | sha256sum -c"]
    assert client.wait(client.submit(check, **options)).ok
    held = client.submit(check, hold=True, **options)
    assert on_the_stream(far_pool, FileStream.size_bytes) - before < 3.1 * CHUNK_BYTES
    assert far_pool.run("verify").returncode == 0

    async def lose_the_file(stream):
        async for subject in stream.subjects(subjects.chunk("*", "*")):
            if subject.endswith(f"-{CHUNK_BYTES}"):
                await stream.delete(subject)

    on_the_stream(far_pool, lose_the_file)
    verified = far_pool.run("verify", check=False)
    assert f"lacks inputs of jobs that have not ended: {held.id}" in verified.stdout + verified.stderr
    client.release(held)
    assert client.wait(held).ok  # from the node's cache


@pytest.mark.slow
def test_a_full_allowance_or_store_refuses_and_the_log_goes_on(far_pool, client, tmp_path):
    for number in range(3):
        (tmp_path / str(number)).write_bytes(random.Random(10 + number).randbytes(2 * CHUNK_BYTES))
    try:
        apply(far_pool, '[user_defaults]\nmax_stored = "3M"\n')
        first = client.submit(["true"], stage_in="0", hold=True)
        with pytest.raises(jobtrail.Refused, match=r"may have 3\.0 MiB of staged files"):
            client.submit(["true"], stage_in="1")
        client.remove(first)
        second = client.submit(["true"], stage_in="1", hold=True)
        apply(far_pool, 'file_store = "3M"\n')
        with pytest.raises(jobtrail.Refused, match="the file store is full") as refusal:
            client.submit(["true"], stage_in="2")
        assert refusal.value.code == "full"
        job = shell(client, "head -c 2M /dev/urandom > large", stage_out="large")
        assert (job.state, "the file store is full" in job.reason) == ("held", True)
        client.remove([second, job])
    finally:
        apply(far_pool, "")


def test_a_retried_jobs_log_has_each_attempt_once_though_several_fetch_it_at_once(far_pool, client, tmp_path):
    (folder := tmp_path / "work").mkdir()
    line = f"test -e {tmp_path}/tried && echo second || {{ touch {tmp_path}/tried; echo first; exit 1; }}"
    submission = client.submit(["sh", "-c", line], cwd=folder, stage_in=".", output="log", retries=1, hold=True)
    folder.rmdir()  # so that the courier leaves both logs in the store
    client.release(submission)
    wait_until(lambda: client.show(submission)[0].state == "completed")
    folder.mkdir()

    async def wait_and_fetch():
        async with far_pool.connect() as pool:
            await asyncio.gather(pool.wait(submission), pool.wait(submission), pool.fetch(submission))

    asyncio.run(wait_and_fetch())
    assert files(folder) == {"log": "first\nsecond\n"}


@pytest.mark.slow
def test_with_its_courier_gone_a_job_ends_and_the_next_courier_catches_up(far_pool, client, tmp_path):
    submission = client.submit(["sh", "-c", "echo 1 > late"], stage_out="late", output="/dev/null", hold=True)
    kill_each(wait_until(lambda: couriers(far_pool)))
    client.release(submission)
    wait_until(lambda: client.show(submission)[0].state == "completed")
    assert "`jobtrail fetch`" in client.why(submission).summary
    assert files(tmp_path) == {}
    shell(client, "true", stage_in=".")
    wait_until(lambda: files(tmp_path) == {"late": "1\n", "log": ""})
    wait_until(lambda: not couriers(far_pool))


@pytest.mark.slow
def test_files_move_through_the_death_of_the_controller_and_the_worker(far_pool, client, tmp_path):
    (tmp_path / "large").write_bytes(content := random.Random(5).randbytes(64 * CHUNK_BYTES))
    before = on_the_stream(far_pool, FileStream.size_bytes)
    line = f"touch {tmp_path}/up; until test -e {tmp_path}/go; do sleep 0.05; done; cp large back"
    submit = far_pool.start(
        "submit", "--wait", "--cwd", tmp_path, "--stage-in=large", "--stage-out=back", "sh", "-c", line
    )
    wait_until(lambda: on_the_stream(far_pool, FileStream.size_bytes) > before + CHUNK_BYTES)
    far_pool.kill("controller")
    wait_until((tmp_path / "up").exists, timeout=60)
    far_pool.worker.kill()
    far_pool.worker.wait()
    (tmp_path / "go").touch()
    far_pool.worker = far_pool.start_worker(*WORKER)
    assert submit.wait(60) == 0, submit.log.read_text()
    assert (tmp_path / "back").read_bytes() == content
    assert client.show("last")[0].attempts == 1
    assert on_the_stream(far_pool, FileStream.size_bytes) - before < 65 * CHUNK_BYTES


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_job_of_another_account_owns_its_sandbox_and_returns_nothing_of_roots(new_pool, tmp_path):
    pool = new_pool.up("--no-worker")
    pool.start_worker(*WORKER, "--any-user")
    env = {"JOBTRAIL_PROFILE": str(pool.add_user("ana", "--unix-user", "nobody"))}
    (pool.work / "a").write_text("a\n")
    line = "id -un >> a; stat -c %U a .; ln -s /etc/shadow out"
    done = pool.run(
        "submit", "--wait", "--output=log", "--stage-in=a", "--stage-out=a", "--stage-out=out", "sh", "-c", line,
        env=env, check=False,
    )  # fmt: skip
    kill_each(couriers(pool))
    assert "leaves the job's folder" in done.stderr
    assert files(pool.work) == {"a": "a\nnobody\n", "log": "nobody\nnobody\n"}
