"""What `sstat`, `seff` and `sacct` say of a job's use."""

import re
import shlex
import sys

import pytest

from tests.support.slurm import Slurm
from tests.support.waiting import wait_until

BUSY = """
import os, time
kept = b"x" * (100 << 20)
while time.process_time() < 1: pass
while not os.path.exists("end"): time.sleep(0.05)
raise SystemExit(3)
"""


@pytest.fixture
def slurm(shared_pool, capsys, monkeypatch):
    return Slurm(shared_pool, capsys, monkeypatch)


def report(slurm, job):
    return dict(line.split(": ", 1) for line in slurm(f"seff {job}").splitlines())


@pytest.mark.slow
def test_use_is_told_while_a_job_runs_and_when_it_has_ended(slurm):
    array = slurm.submit("-c 2 --mem 1G --array 4", f"exec {shlex.quote(sys.executable)} -c {shlex.quote(BUSY)}")
    job, node = f"{array}_4", slurm("sinfo -h -o %N")
    wait_until(lambda: slurm(f"sstat -nP -o AveCPU -j {job}.batch") >= "00:00:01")

    usual = dict(zip(*(line.split("|") for line in slurm(f"sstat -a -P {array}").splitlines()), strict=True))
    peak_kib, now_kib = (int(usual[name].removesuffix("K")) for name in ("MaxRSS", "AveRSS"))
    assert 100 << 10 <= now_kib <= peak_kib < 200 << 10
    assert usual["TRESUsageInTot"] == f"cpu={usual['AveCPU']},mem={now_kib}K"
    assert (usual["MaxRSSNode"], usual["TRESUsageInMaxTask"], usual["MaxVMSize"]) == (node, "cpu=0,mem=0", "")
    assert slurm.run(f"sstat -j {job} --format jobid,ntasks,maxpages%9") == (
        0,
        f"JobID          NTasks  MaxPages \n------------ -------- --------- \n{job + '.batch':12} {1:8} {'':9} \n",
        "",
    )
    assert re.fullmatch(r"00:0[1-9]\.\d{3}\|1\d{5}K", slurm(f"sacct -nP -o TotalCPU,MaxRSS -j {job}"))
    assert (report(slurm, job)["State"], "misleading" in report(slurm, job)["WARNING"]) == ("RUNNING", True)

    (slurm.pool.work / "end").touch()
    wait_until(lambda: not slurm(f"squeue -h -j {job}"))
    with slurm.pool.connect_sync() as client:
        [row] = client.show(f"{array}.4")
    told = report(slurm, array)
    assert list(told) == [
        "Job ID", "Array Job ID", "Cluster", "User/Group", "State", "Nodes", "Cores per node", "CPU Utilized",
        "CPU Efficiency", "Job Wall-clock time", "Memory Utilized", "Memory Efficiency",
    ]  # fmt: skip
    assert (told["Array Job ID"], told["State"], told["Cores per node"]) == (job, "FAILED (exit code 3)", "2")
    assert 0 < row.cpu_efficiency < 0.55  # one thread on two CPUs
    assert told["CPU Efficiency"].startswith(f"{row.cpu_efficiency:.2%} of 00:")
    assert re.fullmatch(r"1\d\d\.\d\d MB", told["Memory Utilized"])
    assert re.fullmatch(r"1\d\.\d\d% of 1\.00 GB \(1\.00 GB/node\)", told["Memory Efficiency"])
    assert slurm.run(f"sstat -n -j {job}") == (0, "", f"sstat: error: No steps running for job {job}\n")
