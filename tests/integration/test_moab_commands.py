"""Moab's and PBS's commands on a real pool. Most run in this process, which is far quicker than through a shim."""

import re
import shlex
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from jobtrail.compat.moab import qstat, times
from tests.support.pool import wait_until
from tests.support.shims import Shell, run_command


@pytest.fixture
def client(shared_pool):
    with shared_pool.connect_sync() as client:
        yield client
        client.remove(all_users=True)
        for row in client.reservations():
            client.delete_reservation(row.id)
        wait_until(lambda: not client.queue())


@pytest.fixture
def node(client):
    return client.nodes()[0].name


@pytest.fixture
def run(shared_pool, client, tmp_path, monkeypatch, capsys):
    """Gives stdout if the exit code is 0 as expected, and stderr if it is another."""
    monkeypatch.setenv("JOBTRAIL_HOME", str(shared_pool.home))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    Path("sleep.sh").write_text("#!/bin/sh\nexec sleep 300\n")

    def run(line, code=0):
        command, *arguments = shlex.split(line)
        actual, (stdout, stderr) = run_command(shared_pool, command, arguments), capsys.readouterr()
        assert actual == code, f"`{line}`:\n{stdout}{stderr}"
        return stderr if code else stdout

    return run


def states(listing):
    return {line.split()[0]: line.split()[4] for line in listing.splitlines()[2:]}


def started(run, options=""):
    job = run(f"qsub {options} sleep.sh").strip()
    wait_until(lambda: states(run(f"qstat {job}")) == {job: "R"})
    return job


def test_a_script_on_stdin_runs_with_its_variables_and_can_submit_another(shared_pool, client, node):
    script = """#PBS -N outer -l nodes=1:ppn=2 -v GREETING=hi -W block=true
        echo "$PBS_JOBID $PBS_JOBNAME $GREETING ${SECRET:-unset} $PWD" $(cat "$PBS_NODEFILE")
        cd "${TMPDIR:?}" && ls
        cd "$PBS_O_WORKDIR"
        echo 'echo $MOAB_JOBNAME $MOAB_PROCCOUNT $PWD' | msub -K -o inner.out >&2
        exit 3"""
    work, env = shared_pool.work, {"HOME": "/", "SECRET": "x", "SHELL": "/bin/bash"}
    done = Shell(shared_pool)("qsub", input=script, check=False, env=env)
    job = int(done.stdout)
    assert done.returncode == 3
    assert (work / f"outer.o{job}").read_text() == f"{job} outer hi unset / {node} {node}\n"
    assert (work / f"outer.e{job}").read_text() == f"\n{job + 1}\nJob {job + 1} completed\n"
    assert (work / "inner.out").read_text() == f"STDIN 1 {work}\n"


def test_the_command_line_overrides_the_script_entry_by_entry(run, client):
    Path("job.pbs").write_text("#PBS -N old -l walltime=60,mem=1gb\n#MINE -N mine\ntrue\n")
    [row] = client.show(run("qsub -h -N new -l walltime=120 job.pbs").strip())
    assert (row.name, row.time_limit_s, row.memory_mib, row.state) == ("new", 120, 1024, "held")
    assert run("msub -z -h -C '#MINE' job.pbs") == ""
    assert [(row.name, row.memory_mib) for row in client.show("last")] == [("mine", None)]


def test_an_array_is_one_line_or_many_and_each_job_has_its_file(run, client):
    Path("job.pbs").write_text('#!/bin/sh\n#PBS -t 1-3 -h -j oe -o out\necho "$PBS_JOBID $PBS_ARRAYID"\n')
    array = run("qsub job.pbs").strip()
    job = array.removesuffix("[]")
    assert states(run("qstat")) == {f"{job}[]": "H"}
    run(f"qdel -t 1 {array}")
    run(f"qrls {job}[2].head")
    client.wait(f"{job}.2", timeout=30)
    assert states(run(f"qstat -t {array}")) == {f"{job}[1]": "C", f"{job}[2]": "C", f"{job}[3]": "H"}
    assert states(run(f"qstat {job}[3]")) == {f"{job}[3]": "H"}
    assert f"3 : {job}[3] : UserHold" in run(f"checkjob {job}")
    assert Path("out-2").read_text() == f"{job}[2] 2\n"


@pytest.mark.slow
def test_qstat_has_the_use_of_a_running_job_and_none_for_a_waiting_one(run):
    active, held = started(run), run("qsub -h sleep.sh").strip()
    wait_until(lambda: re.search(r"used.cput = 00:00:00\n +resources_used.mem = [1-9]\d*kb", run(f"qstat -f {active}")))
    assert "resources_used" not in run(f"qstat -f {held}")


def test_each_kind_of_waiting_shows_in_qstat_showq_and_checkjob(run, node):
    active = started(run, "-l nodes=1:ppn=8,walltime=2:00:00 -N 'two words'")
    options = "-l walltime=90", "-h", f"-W depend=afterok:{active}", "-a 209901010000"
    idle, held, dependent, deferred = (run(f"qsub {each} sleep.sh").strip() for each in options)
    assert states(run("qstat")) == {active: "R", idle: "Q", held: "H", dependent: "H", deferred: "W"}
    assert re.search(rf"(?m)^{active} .* 8 +-- +02:00:00 R +[0-9:]+   {node}/0-7$", run("qstat -rn1"))
    assert run("qstat -q").splitlines()[5].split() == ["batch", *["--"] * 4, "1", "4", "--", "E", "R"]
    assert run("qstat -Q").splitlines()[2].split()[:9] == ["batch", "0", "5", "yes", "yes", "1", "1", "2", "1"]
    assert run("qstat -u nobody") == ""
    assert {"job_state = H", f"depend = afterok:{active}"} < {*map(str.strip, run(f"qstat -f {dependent}").split("\n"))}

    listing = run("showq")
    sections = [re.findall(r"(?m)^(\d+) {3,}\S+ +([A-Za-z]+) +\d", part) for part in re.split(r" jobs-+\n", listing)]
    blocked = [(held, "UserHold"), (dependent, "Hold"), (deferred, "Deferred")]
    assert sections[1:] == [[(active, "Running")], [(idle, "Idle")], blocked]
    assert "8 of 8 processors in use by local jobs (100.00%)" in listing
    assert "Total jobs:  5" in listing
    assert "Total jobs:  0" in run("showq -w class=other")
    assert f"Allocated Nodes:\n[{node}:8]" in run(f"checkjob {active}")
    assert re.search(r"(?s)State: Idle.*00:00:00 of 00:01:30.*NOTE: .*first in line", run(f"checkjob -v {idle}"))


def test_a_held_job_runs_on_and_one_that_has_ended_is_known_for_a_while(run, client, monkeypatch):
    job = started(run)
    run(f"qhold {job}")
    assert [(row.state, row.holds) for row in client.show(job)] == [("running", ["user"])]
    run(f"qrls {job}")
    assert client.show(job)[0].holds == []
    assert run(f"canceljob {job}") == f"\njob '{job}' cancelled\n"
    client.wait(job, timeout=30)
    assert (states(run(f"qstat {job}")), run("qstat")) == ({job: "C"}, "")
    assert re.search(rf"(?m)^{job} .* Removed .* CNCLD$", run("showq -c"))
    assert "Request invalid for state of job" in run(f"qhold {job}", 170)
    monkeypatch.setattr(qstat, "_KEPT", timedelta())
    monkeypatch.setattr("tests.support.shims.IS_WARM", False)  # only this process knows of that
    assert "Unknown Job Id" in run(f"qstat {job}", 153)
    assert states(run(f"qstat -x {job}")) == {job: "C"}


def test_other_users_jobs_and_admins_holds_are_out_of_reach(run, client, shared_pool, monkeypatch, node):
    admins = run("qsub -h sleep.sh").strip()
    with monkeypatch.context() as as_ana:
        as_ana.setenv("JOBTRAIL_PROFILE", profile := str(shared_pool.add_user("ana")))
        anas = run("qsub -h sleep.sh").strip()
    run(f"qhold -h o {anas}")
    run(f"qhold {anas}")
    monkeypatch.setenv("JOBTRAIL_PROFILE", profile)
    assert "Unauthorized Request" in run(f"qdel {admins}", 159)
    assert "admin" in run(f"mrsvctl -c -h {node}", 1)
    run(f"qrls {anas}")
    assert client.show(anas)[0].holds == ["admin"]
    run("qdel all")
    assert [row.id for row in client.queue()] == [f"{admins}.0"]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("qstat 99999", 153, "qstat: Unknown Job Id Error 99999"),
        ("qstat nowhere", 172, "qstat: Unknown queue destination nowhere"),
        ("qstat -B", 2, "qstat: option -B is not supported"),
        ("qdel 99999.head", 153, "qdel: Unknown Job Id Error 99999.head"),
        ("qdel 1x", 1, "qdel: illegally formed job identifier: 1x"),
        ("qhold", 2, "qhold: no job is named"),
        ("qsub missing.sh", 1, "qsub: missing.sh: cannot read it"),
        ("qsub -I -X", 2, "qsub: -X is not supported"),
        ("qsub -W depend=afterok:99999 sleep.sh", 1, "qsub: submit error (there is no submission 99999"),
        ("msub -l nodes=n1+2 sleep.sh", 1, "ERROR:    the command line: nodes: name a host"),
        ("checkjob 99999", 1, "ERROR:    invalid job specified (99999)"),
        ("canceljob 99999", 1, "ERROR:    invalid job specified (99999)"),
        ("showq -w qos=high", 1, "ERROR:    -w qos=high is not supported"),
        ("showres gone", 1, "ERROR:    cannot locate reservation 'gone'"),
        ("mschedctl -k", 1, "ERROR:    option -k is not supported"),
        ("mrsvctl -c -h elsewhere", 1, "ERROR:    no host matches 'elsewhere'"),
        ("mrsvctl -c -t ALL -a CLASS==batch", 1, "ERROR:    -a CLASS==batch is not supported"),
        ("mrsvctl -c -t ALL -s tomorrow", 1, "ERROR:    'tomorrow' is not a time"),
        ("mrsvctl -c", 1, "ERROR:    say what to reserve"),
        ("mrsvctl -r", 1, "ERROR:    no reservation is named"),
        ("mrsvctl -r -h n1 ALL", 1, "ERROR:    option -h does not go with -r"),
    ],
)
def test_refusals(run, client, line, code, message):
    assert run(line, code).startswith(message)
    assert (client.queue(), client.reservations()) == ([], [])


def test_a_reservation_is_made_changed_and_released(run, client, node):
    job = started(run, "-l walltime=300")
    assert "conflicts with the job" in run(f"mrsvctl -c -E -h {node}", 1)
    made = run(f"mrsvctl -c -h '{node[0]}.*' -a USER==ben+ -R PROCS=2 -t 2 -s +1:00:00 -d 300")
    assert made == "NOTE:     reservation ben created\n"
    assert run("mrsvctl -c -t ALL -a USER==ben -s 12:00_1/2/99") == "NOTE:     reservation ben-2 created\n"
    listing = run("showres")
    assert re.search(rf"(?m)^{job} +Job R +\S+ +\S+ +00:05:00 +1/1 ", listing)
    assert re.search(r"(?m)^ben +User - +\S+ +\S+ +00:05:00 +1/4 ", listing)
    assert re.search(r"(?m)^ben-2 +User - +\S+ +INFINITY +INFINITY +1/8 +Fri Jan  2 12:00:00$", listing)
    assert "3 reservations located" in listing
    assert "1 reservation located" in run("showres -o ben")
    assert (run("showres -n").count(f"\n{node} "), run("showres -n -g").count(f"\n{node} ")) == (1, 3)

    [before] = client.reservations("ben")
    run("mrsvctl -m -a USER+=cy:dee,USER-=ben -d +=1:00 ben")
    run("mrsvctl -m starttime+=1:00:00:00 -m reqtaskcount-=1 ben")
    [after] = client.reservations("ben")
    assert (after.start - before.start, after.end - after.start) == (timedelta(days=1), timedelta(minutes=6))
    assert {"ACL: USER==cy:dee", f"Nodes: {node}:1"} < {*map(str.strip, run("mrsvctl -q ben").split("\n"))}
    assert run("mrsvctl -r ben") == "reservation ben successfully released\n"
    assert run("mrsvctl -l 'be*'") == "ben-2\n"


def test_spans_and_moments_are_moabs():
    spans = [times.span(seconds) for seconds in (-259, 6429, 40_000, 218_417, None)]
    assert spans == ["-00:04:19", "1:47:09", "11:06:40", "2:12:40:17", "INFINITY"]
    now = datetime(2030, 5, 6, 7).astimezone()
    moments = [f"{times.moment(text, now).astimezone():%F %T}" for text in ("15", "1:02:03_7/8", "_12/24/31", "+90")]
    assert moments == ["2030-05-06 15:00:00", "2030-07-08 01:02:03", "2031-12-24 00:00:00", "2030-05-06 07:01:30"]
