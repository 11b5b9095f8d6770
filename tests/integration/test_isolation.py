"""What a job is given and held to on a real worker that has no cgroups."""

import os
import resource
import stat
import sys
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

import jobtrail
from jobtrail.events.commands import Submit
from jobtrail.events.spec import JobSpec
from tests.support.pool import LocalPool
from tests.support.waiting import wait_until

CORES = os.sched_getaffinity(0)


@pytest.fixture(scope="module")
def pool():
    with tempfile.TemporaryDirectory() as folder, LocalPool(folder) as pool:  # pytest's own are closed to other users
        (scratch := Path(folder, "scratch")).mkdir()
        for shared in (Path(folder), pool.work, scratch):
            shared.chmod(0o1777)
        pool.scratch = scratch
        pool.up("--no-worker").start_worker("n1", "--cpus", min(2, len(CORES)), "--scratch", scratch)
        yield pool


@pytest.fixture(scope="module", params=["own account", "another account"])
def client(request, pool):
    """A shepherd spawns a job of its own account, and forks for another's."""
    if request.param == "another account" and os.geteuid() != 0:
        pytest.skip("needs root")
    profile = pool.profile_path if request.param == "own account" else pool.add_user("ana", "--unix-user", "nobody")
    with jobtrail.connect_sync(profile) as client:
        yield client


def submit(client, pool, script, **options):
    return client.submit(["sh", "-c", script], cwd=pool.work, **options)


def printed(client, submission):
    assert client.wait(submission).ok, client.why(submission)
    return [Path(job.stdout).read_text().strip() for job in client.show(submission)]


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_jobs_that_run_together_have_cores_of_their_own(client, pool):
    script = (
        "m=met.{submission}; echo >> $m; until [ $(wc -l < $m) = 2 ]; do sleep 0.02; done; "
        "grep Cpus_allowed_list /proc/self/status | cut -f2"
    )
    seen = printed(client, submission := submit(client, pool, script, count=2))
    assert len(CORES & set(map(int, seen))) == 2
    started = {event.job: event.details["cores"] for event in client.history(submission, type="started")}
    assert [started[job] for job in sorted(started)] == seen
    assert printed(client, submit(client, pool, "nproc", cpus=2, env={"OMP_NUM_THREADS": ""})) == ["2"]


def test_the_umask_holds_for_the_jobs_files_and_for_its_output(client, pool):
    modes = []
    for mask in (0o002, 0o077):
        own = os.umask(mask)
        try:
            submission = submit(client, pool, "touch made.$JOBTRAIL_JOB_ID; stat -c %a made.$JOBTRAIL_JOB_ID")
        finally:
            os.umask(own)
        modes += [
            *printed(client, submission),
            f"{stat.S_IMODE(Path(client.show(submission)[0].stdout).stat().st_mode):o}",
        ]
    assert modes == ["664", "664", "600", "600"]


def test_a_umask_that_binds_the_owner_spares_the_jobs_script_and_its_temporary_folder(client, pool):
    line = "umask; stat -c %a $TMPDIR"
    (script := pool.work / "masked.sh").write_text(f"#!/bin/sh\n#SBATCH --chdir={pool.work}\n{line}\n")
    own = os.umask(0o177)
    try:
        submissions = submit(client, pool, line), int(pool.run("submit", script).stdout)
    finally:
        os.umask(own)
    assert [printed(client, each) for each in submissions] == [["0177\n700"]] * 2


def test_soft_limits_go_along_as_asked(client, pool):
    own, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (777, hard))
    try:
        submissions = [
            submit(client, pool, "ulimit -n", propagate=which) for which in (None, "NOFILE", "stack", "none")
        ]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (own, hard))
    assert [printed(client, each)[0] for each in submissions] == ["777", "777", str(own), str(own)]


async def test_a_limit_above_the_nodes_is_lowered_with_a_note_unless_the_policy_keeps_it_out(pool):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    job = JobSpec(("sh", "-c", "ulimit -n"), str(pool.work), soft_limits={"nofile": -1})
    async with pool.connect() as client:
        for output, policy in (("lowered", {}), ("kept-out", {"propagate_except": ["nofile"]})):
            await client.apply_config(policy)
            [number] = (await client._link.send(Submit(replace(job, output=output)))).submissions
            assert (await client.wait(number)).ok
        lowered, kept_out = [(await client.history(n, type="started"))[0] for n in (number - 1, number)]
        await client.apply_config({})
    assert [int((pool.work / name).read_text()) for name in ("lowered", "kept-out")] == [hard, soft]
    assert lowered.reason == f"limits lowered to the node's own: nofile from unlimited to {hard:,}"
    assert (lowered.details["lowered_limits"], kept_out.reason) == ({"nofile": hard}, "")


def test_each_job_has_a_private_temporary_folder_that_ends_with_it(client, pool):
    script = "echo $TMPDIR $(stat -c %a $TMPDIR); [ {index} = 0 ] || { cd $TMPDIR; mkdir d; touch d/f; chmod 0 d .; }"
    (first, mode), (second, _) = map(str.split, printed(client, submit(client, pool, script, count=2)))
    assert (Path(first).parent, mode, first != second) == (pool.scratch, "700", True)
    assert list(pool.scratch.iterdir()) == []
    assert printed(client, submit(client, pool, "echo $TMPDIR", env={"TMPDIR": "/chosen"})) == ["/chosen"]


@pytest.mark.slow
def test_a_temporary_folder_is_removed_however_deep_it_is(client, pool):
    submission = submit(client, pool, f"mkdir -p $TMPDIR/{'d/' * 1100}")
    assert client.wait(submission).ok
    assert (client.show(submission)[0].reason, list(pool.scratch.iterdir())) == ("", [])


def test_a_job_that_fills_its_folder_is_held_even_if_the_file_is_deleted(client, pool):
    script = "cd $TMPDIR; exec 3> f; [ {index} = 0 ] || rm f; head -c 9M /dev/urandom >&3; exec sleep 600"
    submission = submit(client, pool, script, disk="5M", count=2)
    assert client.wait(submission).held_by_system == 2
    for job in client.show(submission):
        assert job.ending == "out_of_disk"
        assert "MiB, with a request of 5 MiB of disk; `jobtrail edit --disk` gives it more" in job.reason
    assert list(pool.scratch.iterdir()) == []
    client.remove(submission)


def test_use_is_seen_while_a_job_runs_and_efficiency_when_it_has_ended(pool):
    program = "import time, signal\nkept = b'x' * (60 << 20)\nwhile time.process_time() < 0.3: pass\nsignal.pause()"
    with pool.connect_sync() as client:
        submission = client.submit([sys.executable, "-c", program], cwd=pool.work, memory="200M", hold=True)
        assert ["cpu_s", "-"] in map(str.split, pool.run("show", submission.id).stdout.splitlines())
        client.release(submission)

        def measured():
            [job] = client.show(submission)
            return job.use and job.use.memory_mib >= 60 and job.use.cpu_s >= 0.28 and job

        job = wait_until(measured)
        assert (job.cpu_s, job.peak_memory_mib, job.use.gpu_percent) == (job.use.cpu_s, job.use.peak_memory_mib, None)
        assert [each.id for each in client.queue(where="MemoryUsage >= 60")] == [job.id]
        events = client.history(submission)
        assert [event.type for event in events][-2:] == ["matched", "started"]
        assert client.show(submission, at=events[-1].position)[0].use is None
        client.remove(submission)
        client.wait(submission)
        [job] = client.show(submission)
    assert job.use is None
    assert 0 < job.cpu_efficiency < 1
    assert 0.3 <= job.memory_efficiency < 0.5


def test_the_node_says_what_it_does_not_enforce(pool):
    [node] = pool.rows("node", "list")
    controls = {"cpus": "affinity", "memory": "watch", "processes": "none", "devices": "none", "disk": "watch"}
    assert node["controls"] == controls
    assert " processes,devices " in pool.run("node", "list").stdout
    pool.run("verify")


def test_each_of_a_stream_of_short_jobs_has_a_fresh_scratch_folder_and_none_is_left(client, pool):
    script = (
        'echo "$TMPDIR" $(stat -c %a "$TMPDIR") $(ls -A "$TMPDIR"); '
        'case {index} in *3) chmod 777 "$TMPDIR";; *7) touch "$TMPDIR/left";; esac'
    )
    seen = [line.split() for line in printed(client, submit(client, pool, script, count=30))]
    assert (len({folder for folder, *_ in seen}), [rest for _, *rest in seen]) == (30, [["700"]] * 30)
    wait_until(lambda: not any(pool.scratch.iterdir()))
