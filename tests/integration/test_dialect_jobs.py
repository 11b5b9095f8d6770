"""What the jobs of Slurm, PBS and HTCondor find on a real node, and how they end there."""

import pytest

from tests.support.harness import lines
from tests.support.shims import Shell
from tests.support.slurm import Slurm
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def shell(shared_pool):
    return Shell(shared_pool)


@pytest.fixture
def run(shell, capsys, monkeypatch):
    monkeypatch.setenv("PATH", shell.env["PATH"])
    return Slurm(shell.pool, capsys, monkeypatch)


@pytest.fixture
def client(shared_pool):
    with shared_pool.connect_sync() as client:
        yield client


@pytest.mark.slow
def test_a_resubmitted_array_has_its_own_variables(run, client):
    names = "CPUS_PER_TASK ARRAY_TASK_COUNT ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_STEP"
    script = f"echo {' '.join(f'$SLURM_{name}' for name in names.split())}; exit $((SLURM_ARRAY_TASK_ID - 2))"
    job = run.submit("-a 2,4,7 -c1", script)
    client.wait(job)
    [again] = client.resubmit(job, cpus=2).submissions
    client.wait(again)
    assert [lines(run.pool.work / f"slurm-{number}_7.out") for number in (job, again)] == [["1 3 2 7 1"], ["2 2 4 7 3"]]


def test_a_job_that_must_not_start_twice_fails_with_its_node(run, client, monkeypatch):
    (run.pool.work / "long.pbs").write_text("#!/bin/sh\n#PBS -r n\necho started; exec sleep 300\n")
    of_pbs = run("qsub -o pbs.out long.pbs")
    monkeypatch.setenv("SBATCH_NO_REQUEUE", "")
    job = run.submit("-H -o slurm.out", "echo started; exec sleep 300")
    for flag in "10":
        run(f"scontrol update JobId={job} Requeue={flag}")
        assert f"Requeue={flag} " in run(f"scontrol show job {job}")
    run(f"scontrol release {job}")
    wait_until(lambda: lines(run.pool.work / "slurm.out") and lines(run.pool.work / "pbs.out"))
    assert "Rerunable = False" in run(f"qstat -f {of_pbs}")
    assert f"Requested operation is presently disabled for job {job}" in run.run(f"scontrol requeue {job}").err

    node = run("sinfo -h -o %n")
    run(f"scontrol update NodeName={node} State=DOWN Reason=fan")
    assert client.wait([job, of_pbs]).states == {"failed": 2}
    run(f"scontrol update NodeName={node} State=RESUME")
    assert run(f"squeue -h -t NF -j {job} -o '%T %r'") == "NODE_FAIL NodeDown"


def test_a_job_reads_its_ads_and_its_request_grows(run, client):
    (run.pool.work / "ads.sub").write_text(
        "shell = grep -h '^RequestDisk ' $_CONDOR_JOB_AD; grep '^Cpus ' $_CONDOR_MACHINE_AD; [ $OMP_NUM_THREADS = 2 ]\n"
        "request_cpus = NumJobStarts + 1\nrequest_disk = 2048 * RequestCpus\nmax_retries = 1\noutput = ads.out\nqueue"
    )
    client.apply_config({"retry_delay": "0s"})
    assert client.wait(run("condor_submit -terse ads.sub").partition(".")[0]).ok
    assert lines(run.pool.work / "ads.out")[-2:] == ["RequestDisk = 4096", "Cpus = 2"]


@pytest.mark.slow
def test_a_job_over_its_disk_in_each_dialect(run, client):
    fill = "head -c 3000000 /dev/zero > $TMPDIR/full; exec sleep 300"
    (run.pool.work / "fill.pbs").write_text(f"#!/bin/sh\n#PBS -l file=1mb\n{fill}\n")
    (run.pool.work / "fill.sub").write_text(f"shell = {fill}\nrequest_disk = 1M\nqueue")
    of_slurm, of_pbs = run.submit("--tmp=1", fill), run("qsub fill.pbs")
    of_htcondor = run("condor_submit -terse fill.sub").partition(".")[0]
    wait_until(lambda: [row.ending for row in client.show([of_slurm, of_pbs, of_htcondor])] == ["out_of_disk"] * 3)
    assert run(f"sacct -nP -o State -j {of_slurm}") == "FAILED"
    assert run(f"squeue -h -j {of_pbs} -o '%t %r'") == "PD OutOfDisk"
    assert "job_state = H" in run(f"qstat -f {of_pbs}")
    assert run(f"condor_q {of_htcondor} -af JobStatus HoldReasonCode") == "5 34"
    client.remove([of_pbs, of_htcondor])


@pytest.mark.slow
def test_a_job_that_a_step_submits_has_nothing_of_the_outer_job(run, client):
    inner = "sbatch -W -o inner.out --wrap 'env | grep -E ^SLURM_\\(NTASKS\\|MEM\\|STEP\\|CPUS\\|ARRAY\\)'"
    assert client.wait(run.submit("-n1 -c2 --mem=500 -a 1", f"srun {inner}")).ok
    assert lines(run.pool.work / "inner.out") == ["SLURM_CPUS_ON_NODE=1"]
