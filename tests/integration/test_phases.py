"""Launches that hang, outputs that do not come back, and restarts, on a real worker."""

import os
import tempfile
from pathlib import Path

import pytest

from jobtrail.events.versions import VERSION
from tests.support.pool import LocalPool
from tests.support.shims import Shell
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def pool():
    with tempfile.TemporaryDirectory() as folder, LocalPool(folder) as pool:  # pytest's own are closed to other users
        for shared in (Path(folder), pool.work):
            shared.chmod(0o1777)
        pool.scratch = Path(folder, "scratch")
        pool.scratch.mkdir()
        pool.scratch.chmod(0o1777)
        pool.env["TMPDIR"] = str(pool.scratch)
        pool.up("--cpus", 4)
        with pool.connect_sync() as client:
            client.apply_config({"launch_timeout": "4s", "transfer_timeout": "4s"})
        yield pool


@pytest.fixture(scope="module")
def shell(pool):
    return Shell(pool)


@pytest.fixture(scope="module", params=["own account", "another account"])
def as_user(request, pool):
    """The environment of a user. A shepherd launches in a thread as itself, and in a child as another."""
    if request.param == "own account":
        return {}
    if os.geteuid() != 0:
        pytest.skip("needs root")
    return {"JOBTRAIL_PROFILE": str(pool.add_user("ana", "--unix-user", "nobody"))}


def settled(pool, number):
    with pool.connect_sync() as client:
        client.wait(number)
        assert client.nodes()[0].cpus_used == 0
        wait_until(lambda: not list(pool.scratch.glob("jobtrail-*")))
        return client.show(number)[0]


@pytest.mark.slow
def test_a_launch_that_hangs_gives_its_cpu_back(pool, shell, as_user):
    line = "f=$(mktemp -u -p .); mkfifo -m 666 $f; sbatch --parsable -o $f --wrap true"
    job = settled(pool, shell(line, env=as_user).stdout.strip())
    assert (job.state, job.ending, job.attempts) == ("held", "launch_failed", 1)
    assert "opening its files took more than 4s" in job.reason


def test_a_job_whose_output_is_missing_runs_once(pool, shell, as_user):
    text = "shell = echo ran\noutput = ran.$(Cluster)\ntransfer_output_files = absent\nmax_retries = 2\nqueue\n"
    number = shell("condor_submit -terse -", input=text, env=as_user).stdout.partition(".")[0]
    job = settled(pool, number)
    assert (job.state, job.ending, job.exit_code, job.attempts) == ("held", "stage_out_failed", 0, 1)
    assert shell(f"condor_q -allusers {number} -af HoldReasonCode; cat ran.{number}").stdout == "12\nran\n"


@pytest.mark.slow
def test_a_stage_out_that_hangs_is_seen_and_ended(pool, shell):
    # The list of the files that were there before is read to find the new ones.
    text = "shell = rm ../before; mkfifo ../before\nshould_transfer_files = YES\nqueue\n"
    number = shell("condor_submit -terse -", input=text).stdout.partition(".")[0]
    job = settled(pool, number)
    assert (job.ending, "bringing its outputs back took more than 4s" in job.reason) == ("stage_out_failed", True)
    with pool.connect_sync() as client:
        entered = client.history(number, type="phase_entered")[-1]
        assert entered.details == {"phase": "stage_out"}
        assert client.show(number, at=entered.position)[0].phase == "stage_out"
        assert (
            "it is in the phase stage_out: bringing its outputs back" in client.why(number, at=entered.position).details
        )
        [blocker] = client.why(number).blockers
        assert (blocker["code"], blocker["kind"], blocker["why"]) == ("held", "system", "stage_out_failed")
    pool.run("verify")


@pytest.mark.slow
def test_a_stop_that_just_misses_the_end_leaves_the_stage_out_its_whole_time(pool, shell):
    text = "shell = echo kept > made; rm ../before; mkfifo ../before; echo $PWD > {}/at\nshould_transfer_files = YES\n"
    with pool.connect_sync() as client:
        client.apply_config({"kill_grace": "1s"})
        number = shell("condor_submit -terse -", input=text.format(pool.work) + "queue\n").stdout.partition(".")[0]
        scratch = Path(wait_until(lambda: (at := pool.work / "at").exists() and at.read_text().strip()))
        with (scratch.parent / "before").open("w"):  # opens once the stage-out reads it, and holds that up
            client.hold(number)
            clock = client.submit(["sleep", "7"], output="/dev/null")  # past the 5 s that a removal leaves
            assert client.wait(clock).ok
        assert settled(pool, number).state == "completed"
        client.apply_config({"launch_timeout": "4s", "transfer_timeout": "4s"})
    assert (pool.work / "made").read_text() == "kept\n"


@pytest.mark.parametrize(("mode", "kept"), [("truncate", "1\n"), ("append", "old\n0\n1\n")])
def test_a_restarted_slurm_job_and_its_steps_begin_their_output_anew(shell, mode, kept):
    shell("echo old > job.out; echo old > step.out")
    script = (
        "n=${SLURM_RESTART_COUNT:-0}; echo $n; srun -o step.out echo $n; "
        "[ $n = 1 ] || { scontrol requeue $SLURM_JOB_ID; sleep 100; }"
    )
    shell(f"sbatch --wait -o job.out -e /dev/null --open-mode={mode} --wrap '{script}'")
    assert shell("cat job.out step.out").stdout == 2 * kept


def test_why_names_every_blocker_now_and_in_the_past(pool):
    with pool.connect_sync() as client:
        parent = client.submit(["true"], hold=True)
        child = client.submit(["true"], hold=True, begin="1d", cpus=99, after=f"ok:{parent.id}")
        now = client.why(child)
        assert [blocker["code"] for blocker in now.blockers] == ["held", "dependency", "no_suitable_node", "begin_time"]
        assert all(f"also, {blocker['text']}" in now.details for blocker in now.blockers[1:])
        moment = client.history(child)[-1].position
        client.remove([parent, child])
        assert client.why(child, at=moment).blockers == now.blockers
        assert (client.why(child).blockers, client.show(child)[0].ending) == ([], "removed")


def test_each_part_says_its_version(pool):
    [status], [node] = pool.rows("status"), pool.rows("node", "list")
    ours = {part.partition(" on ")[0]: version for part, version in status["versions"].items() if part != "bus"}
    assert ours == dict.fromkeys(("leading controller", "projector", "this command"), VERSION)
    assert (status["worker_versions"], node["version"]) == ({VERSION: 1}, VERSION)
    assert f"{VERSION}: leading controller" in pool.run("status").stdout
