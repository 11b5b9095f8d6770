"""The release's shims on today's pool: run by its Python, and by today's, as after an upgrade in place."""

import re
import shlex
import sys

import pytest

from tests.released.release import PYTHON, released
from tests.support.shims import Shell
from tests.support.waiting import wait_until

HOG = f"{shlex.quote(sys.executable)} -c \"import time; held = b'x' * 300_000_000; time.sleep(300)\""


@pytest.fixture(params=["the release's code", "today's code"])
def shell(request, mixed_pool):
    shell = Shell(released(mixed_pool))
    for shim in (mixed_pool.work.parent / "shims").iterdir() if request.param == "today's code" else ():
        text = shim.read_text()
        assert str(PYTHON) in text
        shim.write_text(text.replace(str(PYTHON), sys.executable))
    with mixed_pool.connect_sync() as client:
        shell.client = client
        yield shell
        client.remove(all=True)  # or the follower of a user's log would stay


def started(shell, job):
    wait_until(lambda: shell.client.show(job)[0].started)
    return job


def test_slurm(shell):
    def sbatch(script, options=""):
        return shell(f"sbatch --parsable {options} --wrap {shlex.quote(script)}").stdout.strip()

    endings = {
        (steps := sbatch("srun printenv SLURM_PROCID", "--ntasks 2")): "COMPLETED|0:0",
        (failed := sbatch("exit 3")): "FAILED|3:0",
        sbatch("kill -KILL $$"): "FAILED|0:9",
        (late := sbatch("exec sleep 300")): "TIMEOUT|0:15",
        sbatch(f"exec {HOG}", "--mem 50M"): "OUT_OF_MEMORY",
        (cancelled := sbatch("exec sleep 300")): "CANCELLED|0:15",
    }
    stranded = sbatch("true", f"--dependency afterok:{failed}")
    shell.client.edit(started(shell, late), time="1s")  # Slurm's shortest is a minute
    shell(f"scancel {started(shell, cancelled)}")
    shell.client.wait([*endings, stranded], timeout=60)

    told = shell(f"sacct -nP -o State,ExitCode -j {','.join(endings)}").stdout
    # Which signal ends a job that is out of memory depends on the node.
    assert re.sub(r" by \w+|(?<=MEMORY).+", "", told).splitlines() == list(endings.values())
    assert shell(f"squeue -h -o '%T %r' -j {stranded}").stdout == "PENDING DependencyNeverSatisfied\n"
    assert "JobState=TIMEOUT" in shell(f"scontrol show job {late}").stdout
    assert shell("sinfo -h -N -o %N").stdout == "n1\n"
    assert sorted((shell.pool.work / f"slurm-{steps}.out").read_text().split()) == ["0", "1"]


def test_htcondor(shell, tmp_path):
    def submit(name, script, extra=""):
        (program := tmp_path / f"{name}.sh").write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        text = f"executable = {program}\ninitialdir = {tmp_path}\nlog = {tmp_path}/{name}.log\n{extra}\nqueue\n"
        return shell("condor_submit -terse", input=text).stdout.partition(".")[0]

    def codes(name):
        return " ".join(re.findall(r"^(\d{3}) \(", (tmp_path / f"{name}.log").read_text(), re.MULTILINE))

    (tmp_path / "in").write_text("data\n")
    submit("copies", "cp in out", "transfer_input_files = in\ntransfer_output_files = out")
    fails = submit("fails", "exit 3")
    hog = submit("hog", f"exec {HOG}", "request_memory = 50")
    no_output = submit("no-output", "true", "transfer_output_files = absent")
    sleeps = started(shell, submit("sleeps", "exec sleep 300"))
    shell(f"condor_hold {sleeps}")
    wait_until(lambda: codes("sleeps").endswith("012"))
    shell(f"condor_release {sleeps}")
    wait_until(lambda: codes("sleeps").endswith("001"))
    shell(f"condor_rm {sleeps}")

    for name in ("copies", "fails", "sleeps"):
        assert shell(f"condor_wait -wait 60 {tmp_path}/{name}.log").stdout == "All jobs done.\n"
    wait_until(lambda: codes("hog").endswith("012") and codes("no-output").endswith("012"))
    assert (codes("copies"), codes("sleeps")) == ("000 001 005", "000 001 004 012 013 001 009")
    assert (tmp_path / "out").read_text() == "data\n"
    assert "Normal termination (return value 3)" in (tmp_path / "fails.log").read_text()
    assert shell(f"condor_history {fails} -af ExitCode").stdout == "3\n"
    assert shell(f"condor_q {hog} -af JobStatus HoldReasonCode").stdout == "5 34\n"
    assert "absent" in shell(f"condor_q {no_output} -af HoldReason").stdout
    assert "n1" in shell("condor_status -af Machine").stdout


def test_pbs_and_moab(shell, tmp_path):
    def number(line, script):
        return re.search(r"\d+", shell(f"{line} -d {tmp_path} -j oe -o {tmp_path}", input=script).stdout)[0]

    failed, held = number("qsub", "exit 3\n"), number("msub -h", f"cat $PBS_NODEFILE > {tmp_path}/nodes\n")
    cancelled = started(shell, number("qsub", "exec sleep 300\n"))
    assert held in shell("showq -b").stdout
    shell(f"qrls {held} && qdel {cancelled}")
    assert shell.client.wait([failed, held, cancelled], timeout=60).states == {
        "completed": 1,
        "failed": 1,
        "removed": 1,
    }
    assert "exit_status = 3" in shell(f"qstat -f {failed}").stdout
    assert "Completed" in shell(f"checkjob {held}").stdout
    assert (tmp_path / "nodes").read_text() == "n1\n"
