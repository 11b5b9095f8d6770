"""HTCondor's commands on a real pool. The expected texts are those of HTCondor 23.9."""

import json
import re

import pytest

from jobtrail.services.worker import containers
from tests.support import nextflow_condor
from tests.support.htcondor import SLEEPER, Condor
from tests.support.shims import Shell
from tests.support.waiting import wait_until

DATE = r"[ \d]\d/\d[ \d] \d\d:\d\d"


@pytest.fixture(scope="module")
def users(shared_pool):
    return {name: shared_pool.add_user(name) for name in ("alice", "bob")}


@pytest.fixture
def condor(shared_pool, capsys, monkeypatch, tmp_path):
    with Condor(shared_pool, capsys, monkeypatch, tmp_path) as condor:
        yield condor


def undated(text):
    return re.sub(DATE, "12/25 17:13", text).split("\n")


def test_the_queue_is_listed_as_htcondor_lists_it(condor, users):
    condor.act_as(users["alice"])
    idle = condor.submit(SLEEPER, "requirements=false")
    held = condor.submit(SLEEPER + "hold = true\n", "-queue 3")
    totals = "jobs; 0 completed, 0 removed, 1 idle, 0 running, 3 held, 0 suspended"
    lines = undated(condor("condor_q"))
    assert re.fullmatch(r"\n\n-- Schedd: \S+ : <127.0.0.1:\d+\?... @ \d\d/\d\d/\d\d [\d:]{8}", "\n".join(lines[:3]))
    assert lines[3:] == [
        "OWNER BATCH_NAME    SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS",
        f"alice ID: {idle:<7} 12/25 17:13      _      _      1      _      1 {idle}.0",
        f"alice ID: {held:<7} 12/25 17:13      _      _      _      3      3 {held}.0-2",
        "",
        f"Total for query: 4 {totals} ",
        f"Total for alice: 4 {totals} ",
        f"Total for all users: 4 {totals}",
        "",
        "",
    ]
    assert undated(condor("condor_q -nobatch -name any"))[3:6] == [
        " ID      OWNER            SUBMITTED     RUN_TIME ST PRI SIZE CMD",
        f"{idle:4}.0   alice          12/25 17:13   0+00:00:00 I  0    0.0 sleep 300",
        f"{held:4}.0   alice          12/25 17:13   0+00:00:00 H  0    0.0 sleep 300",
    ]
    assert undated(condor("condor_q -hold -limit 1"))[3:6] == [
        " ID      OWNER          HELD_SINCE  HOLD_REASON",
        f"{held:4}.0   alice          12/25 17:13 submitted on hold at user's request",
        "",
    ]
    assert undated(condor("condor_q 999"))[3:6] == [
        "OWNER BATCH_NAME      SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS",
        "",
        "Total for query: 0 jobs; 0 completed, 0 removed, 0 idle, 0 running, 0 held, 0 suspended ",
    ]
    condor(f"condor_rm {held}.0")
    assert undated(condor(f"condor_q {held}"))[4].endswith(f"17:13      1      _      _      2      3 {held}.1-2")

    condor.act_as(users["bob"])
    assert condor("condor_q -af Owner") == ""
    for everybody in ("-allusers", "alice nobody", f"999 {idle} {held} {held}.1 {held}.7", f"alice {idle}"):
        assert condor(f"condor_q {everybody} -af ProcId") == "0\n1\n2\n"


def test_ads_are_printed_in_every_form(condor):
    job = condor.submit(SLEEPER + '+X = 1.5\n+E = X + 1\n+L = {1, "a"}\n+T = "\\033[2J"\nhold = true\n', "-queue 2")
    for options, expected in {
        "-af X E L Nope X/0 Cmd": '1.5 2.5 { 1,"a" } undefined error /bin/sleep\n',
        "-af:jr JobStatus Cmd E": f'{job}.1 5 "/bin/sleep" X + 1\n',
        "-af:jl, E Args": f"ID = {job}.1, E = 2.5, Args = 300\n",
        "-autoformat:tV X Cmd": '1.5\t"/bin/sleep"\n',
        "-af:ng X E": "\n1.5\n2.5\n",
        "-af:h ProcId Cmd": "ProcId Cmd       \n1      /bin/sleep\n",
        "-af T": "\\x1b[2J\n",
        r"-format '%03d%% ' ProcId -format %s Nope -format '%.2f\n' E": "001% 2.50\n",
        "-af ProcId -format %.1f E": "1 2.5\n",
        "-long -attributes E,Cmd": 'Cmd = "/bin/sleep"\nE = X + 1\n\n',
    }.items():
        assert condor(f"condor_q -const 'ProcId > 0' {options}") == expected
    first, second = json.loads(condor("condor_q -json"))
    assert (first["ProcId"], second["ProcId"], first["L"], first["E"]) == (0, 1, [1, "a"], "/Expr(X + 1)/")
    assert "\nHoldReasonCode = 15\n" in condor("condor_q -l")
    assert condor("condor_q -long 999.0") == condor("condor_q -json 999") == ""


def test_a_job_that_was_submitted_on_hold_is_held_already_and_keeps_its_reason(condor):
    n = condor.submit(SLEEPER, "hold=true -queue 1")
    assert condor.run(f"condor_hold {n}.0") == (1, "", f"\nJob {n}.0 already held\n")
    assert condor(f"condor_q {n} -af JobStatus HoldReasonCode") == "5 15\n"


def test_hold_release_and_rm_answer_as_htcondor_does(condor, users):
    condor.act_as(users["alice"])
    n = condor.submit(SLEEPER, "requirements=false -queue 3")
    for user, line, code, expected in [
        ("alice", f"condor_hold {n}.0", 0, f"Job {n}.0 held"),
        ("alice", f"condor_hold {n}.0", 1, f"Job {n}.0 already held"),
        ("bob", f"condor_release {n}.0", 1, f"Permission denied to release job {n}.0"),
        ("alice", f"condor_release {n}.0", 0, f"Job {n}.0 released"),
        ("alice", f"condor_release {n}.0", 1, f"Job {n}.0 not held to be released"),
        ("alice", f"condor_hold {n}", 0, f"All jobs in cluster {n} have been held"),
        ("alice", "condor_release alice", 0, 'All jobs of user "alice" have been released'),
        (None, "condor_hold -all -reason 'admin says no'", 0, "All jobs have been held"),
        ("alice", "condor_release -c ProcId==1", 0, "All jobs matching constraint (ProcId==1) have been released"),
        ("alice", "condor_release -c false", 1, "Couldn't find/release all jobs matching constraint (false)"),
        ("alice", "condor_release 999", 1, "Couldn't find/release all jobs in cluster 999"),
        ("alice", "condor_rm abc", 1, 'Couldn\'t find/remove all jobs of user "abc"'),
        ("bob", f"condor_rm {n}.0", 1, f"Permission denied to remove job {n}.0"),
        ("alice", f"condor_rm -forcex {n}.0", 1, f"Job {n}.0 not in `X' state to be forcibly removed"),
        ("alice", f"condor_rm -name any {n}.1", 0, f"Job {n}.1 marked for removal"),
        ("alice", f"condor_rm {n}.1", 1, f"Job {n}.1 not found"),
        ("alice", f"condor_rm {n} -reason 'disk is full'", 0, f"All jobs in cluster {n} have been marked for removal"),
        ("alice", "condor_hold 999.0", 1, "Job 999.0 not found"),
    ]:
        condor.act_as(users.get(user))
        assert condor.run(line) == ((1, "", f"\n{expected}\n") if code else (0, f"{expected}\n", "")), line

    no = f"admin says no (by user {condor.admin})"
    assert condor(f"condor_history {n} -af:j, JobStatus RemoveReason LastHoldReason").splitlines() == [
        f"{n}.2, 3, disk is full (by user alice), {no}",
        f"{n}.0, 3, disk is full (by user alice), {no}",
        f"{n}.1, 3, via condor_rm (by user alice), {no}",
    ]
    assert undated(condor(f"condor_history {n} -forwards -limit 1")) == [
        " ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD            ",
        f"{n:4}.1  alice          12/25 17:13              X              /bin/sleep 300 ",
        "",
    ]
    assert condor(f"condor_history -since {n}.0 -af ProcId") == "2\n"


def test_a_running_job_is_a_claimed_slot_and_is_held_at_once(condor):
    n = condor.submit(SLEEPER + "request_cpus = 3\n")
    wait_until(lambda: condor("condor_q -af JobStatus") == "2\n")
    assert condor("condor_status -af State Cpus JobId") == f"Unclaimed 5 undefined\nClaimed 3 {n}.0\n"
    assert condor("condor_status").splitlines()[-1].split() == ["Total", "2", "0", "1", "1", *"00000"]
    assert condor("condor_status -compact").splitlines()[2].split()[2:4] == ["1", "8"]
    assert condor("condor_status -avail no-such-machine") == ""
    assert condor("condor_userprio -constraint 'ResourcesUsed > 0' -af Name ResourcesUsed") == f"{condor.admin} 3\n"
    condor(f"condor_hold {n}.0")
    assert condor("condor_q -af JobStatus HoldReason") == f"5 via condor_hold (by user {condor.admin})\n"


def test_better_analyze_names_the_condition_that_no_machine_meets(condor):
    n = condor.submit(SLEEPER + 'requirements = Memory > 1 && Arch == "VAX"\n')
    text = condor(f"condor_q -better-analyze {n}.0")
    assert re.search(r'\[0\] +1  Memory > 1\n\[1\] +0  Arch == "VAX"\n', text)
    assert "Of 1 machines,\n      1 are rejected by your job's requirements\n" in text
    assert f"{n}.0 is pending: " in text


@pytest.mark.skipif(bool(containers.find_runtime()), reason="the pool's node runs containers")
def test_analyze_does_not_count_a_machine_without_apptainer_for_a_container_job(condor):
    n = condor.submit(SLEEPER + "container_image = docker://debian\n")
    text = condor(f"condor_q -analyze {n}.0")
    assert "1 are rejected by your job's requirements\n" in text
    assert "0 are able to run your job\n" in text


def test_an_admin_sees_everybodys_jobs_and_a_user_edits_only_their_own(condor, users):
    condor.act_as(users["alice"])
    n = condor.submit(SLEEPER + "hold = true\n")
    condor.act_as(users["bob"])
    assert condor.run("condor_qedit -constraint true Note 1")[0] == condor.run(f"condor_qedit {n} Note 1")[0] == 1
    condor.act_as(None)
    assert condor("condor_q -af Owner Note") == "alice undefined\n"


def test_qedit_changes_what_the_pool_acts_on(condor, tmp_path):
    n = condor.submit(SLEEPER + "hold = true\nrequest_memory = 100\n", "-queue 2")
    condor(f"condor_qedit {n} 'RequestMemory=RequestMemory * (ProcId + 2)' RequestDisk 2048 MaxRuntime 60")
    assert condor("condor_q -af RequestMemory RequestDisk TimeLimit MaxRuntime") == "200 2048 60 60\n300 2048 60 60\n"
    assert condor(f"condor_qedit -dry-run {n} JobPrio 9") == 'Can Set attribute "JobPrio" for 2 matching jobs.\n'
    assert "Env: it cannot be changed" in condor.run(f"condor_qedit {n} JobPrio 9 Env '\"A=1\"'")[2]
    assert condor("condor_q -af JobPrio") == "0\n0\n"
    (tmp_path / "edits").write_text('{"PeriodicRemove": "/Expr(ProcId == 1)/", "Out": "{index}.txt"}')
    condor(f"condor_qedit -jobids {n}.0,{n}.1 -edits edits JobMaterializeLimit=1")
    assert condor(f"condor_q {n}.0 -af:r PeriodicRemove Out") == 'ProcId == 1 "{index}.txt"\n'


@pytest.mark.parametrize("form", ["long", "json", "jsonl", "xml", "new"])
def test_ads_are_read_back_from_every_form(condor, tmp_path, form):
    condor.submit(SLEEPER + 'hold = true\n+T = "<é]\\"&"\n+E = ProcId < 1\n+L = {1.5, true}\n', "-queue 2")
    (tmp_path / "ads").write_text(condor(f"condor_q -long:{form}"))
    for options in ("-af:jr T E L QDate", "-constraint E -af:j T"):
        assert condor(f"condor_q -jobads ads {options}") == condor(f"condor_q {options}") != ""
    assert condor("condor_q -jobads ads -nobatch").split("\n")[3:7] == condor("condor_q -nobatch").split("\n")[3:7]


def test_each_attempt_is_an_epoch_and_the_log_tells_of_the_job(condor):
    n = condor.submit("executable = /bin/false\nmax_retries = 1\nlog = job.log\n")
    ending = json.loads("{" + condor("condor_wait -echo:json job.log").rpartition("{")[2].rpartition("All jobs")[0])
    assert (ending["MyType"], ending["Cluster"], ending["ReturnValue"]) == ("JobTerminatedEvent", n, 1)
    assert condor(f"condor_history -epochs {n} -af RunInstanceID JobStatus ExitCode") == "1 4 1\n0 1 1\n"
    assert condor("condor_history -userlog job.log -af:j JobStatus ExitCode") == f"{n}.0 4 1\n"
    assert condor(f"condor_userprio {condor.admin}@site -af 'AccumulatedUsage > 0'") == "true\n"
    assert condor("condor_userprio -activefrom 1 1 2999 -af Name") == ""


def test_the_pool_is_shown_as_slots_and_as_daemons(condor, tmp_path):
    n = condor.submit(SLEEPER + "request_cpus = 2\n")
    condor.submit(SLEEPER + "requirements = false\n")
    wait_until(lambda: condor(f"condor_q {n} -af JobStatus") == "2\n")
    assert condor("condor_status -sort Cpus -limit 1 -af Cpus") == "2\n"
    assert condor("condor_status -schedd").splitlines()[2].split()[2:] == ["1", "1", "0"]
    assert condor("condor_status -subsystem submitter -af Name IdleJobs") == f"{condor.admin} 1\n"
    assert condor.admin in condor("condor_status -claimed").splitlines()[2]
    assert condor(f"condor_userprio -getreslist {condor.admin}").endswith("Number of Resources Used: 1\n")
    (tmp_path / "slots").write_text(condor("condor_status -long"))
    (tmp_path / "job").write_text("RequestCpus = 3\n")
    assert condor("condor_status -ads slots -target job -const 'Cpus >= TARGET.RequestCpus' -af Cpus") == "6\n"
    assert condor("condor_q -analyze:sum,rev").splitlines()[-1].split()[-3:] == ["2", "1", "50.00"]
    assert condor("condor_q -analyze:summary -slotads slots").splitlines()[-2].split()[1:3] == ["1/0", "2"]


def test_notes_are_kept_with_the_job_and_not_printed(condor, tmp_path, shared_pool):
    (tmp_path / "job.sub").write_text(SLEEPER + "hold = true\noutput = out.txt # results\n")
    code, stdout, stderr = condor.run("condor_submit -spool job.sub -append 'queue 2' -verbose")
    assert (code, stderr) == (0, "")
    job, _ = re.findall(r"^\*\* Proc (\S+):$", stdout, re.MULTILINE)
    shown = shared_pool.run("show", job).stdout
    assert "a comment needs a line of its own" in shown
    assert "nothing is spooled" in shown


def test_leave_in_queue_keeps_a_finished_job_listed_until_it_is_removed(condor):
    n = condor.submit("executable = /bin/true\nleave_in_queue = true\n", "-queue 2")
    gone = condor.submit("executable = /bin/true\nleave_in_queue = ExitCode != 0\n")
    wait_until(lambda: condor(f"condor_q {n}.0 {n}.1 {gone}.0 -af:jr JobStatus") == f"{n}.0 4\n{n}.1 4\n")
    assert condor(f"condor_rm {n}.0") == f"Job {n}.0 marked for removal\n"
    assert condor(f"condor_rm -forcex {n}.0") == f"Job {n}.0 removed locally (remote state unknown)\n"
    assert condor("condor_q -af:j ExitCode") == f"{n}.1 0\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("condor_submit missing.sub", "ERROR: Failed to open command file (missing.sub) (No such file or directory)"),
        ("condor_submit -bogus job.sub", "-bogus is not supported"),
        ("condor_submit log=nowhere/job.log job.sub", "cannot write the log"),
        ("condor_submit -maxjobs 2 job.sub", "makes 3 jobs"),
        ("condor_q -jobads job.sub", "job.sub does not hold ads in the long form: line 1"),
        ("condor_q -long:yaml", "there is no form 'yaml'"),
        ("condor_q -print-format job.sub", "job.sub, line 1: "),
        ("condor_q -analyze:all", "-analyze has no 'all'"),
        ("condor_history -epochs:d", "nothing is deleted"),
        ("condor_status -merge job.sub", "job.sub does not hold ads"),
        ("condor_userprio -activefrom 13 1 2025", "needs a month"),
        ("condor_qedit Note=1", "name some jobs"),
        ("condor_qedit 1 Note", "expression required after attribute Note"),
        ("condor_qedit 1 Note 'a b'", "illegal value for : Note"),
        ("condor_qedit 1 Note '\"caf\udce9\"'", "is not valid UTF-8"),
        ("condor_submit -append arguments=caf\udce9 job.sub", "is not valid UTF-8"),
        ("condor_q -constraint 'Owner =='", "-constraint: "),
        ("condor_q -af", "-af needs EXPR"),
        ("condor_q -af:z Owner", "no modifier 'z'"),
        ("condor_q -format %s%s Owner", "at most one"),
        ("condor_history -limit many", "whole number"),
        ("condor_rm", "You did not specify any jobs"),
        ("condor_rm -all 1", "can't mix -all"),
        ("condor_userprio -setprio alice 1", "-setprio is not supported"),
        ("condor_userprio -setfactor alice nan", "needs a number above 0"),
        ("condor_userprio -setceil alice 1.5", "needs a number of CPUs"),
        ("condor_wait missing.log", "Couldn't open missing.log"),
        ("condor_wait job.sub", "does not mention any jobs"),
    ],
)
def test_bad_input_is_refused_with_its_cause(condor, tmp_path, line, cause):
    (tmp_path / "job.sub").write_text(SLEEPER + "queue 3\n")
    code, stdout, stderr = condor.run(line)
    assert (code, stdout) == (1, "")
    assert cause in stderr
    assert condor("condor_q -allusers -af ClusterId") == ""


def test_a_shell_script_submits_from_stdin_and_waits_on_the_log(condor, shared_pool):
    file = "executable = /bin/echo\narguments = $(word) $(Process)\noutput = out.$(Process)\nlog = job.log\nqueue 2\n"
    done = Shell(shared_pool)("condor_submit word=hello && condor_wait job.log && cat out.0 out.1", input=file)
    lines = r"Submitting job\(s\)\.\.\n2 job\(s\) submitted to cluster \d+\.\nAll jobs done\.\nhello 0\nhello 1\n"
    assert re.fullmatch(lines, done.stdout)


def test_nextflow_submits_follows_and_kills_its_tasks(condor, tmp_path):
    nextflow = nextflow_condor.Executor(condor)
    cluster_options = "accounting_group = lab", "stream_output = true"  # each of which gets a note
    ends = nextflow.submit("echo $OMP_NUM_THREADS > .exitcode", *nextflow_condor.RESOURCES, *cluster_options)
    assert re.fullmatch(r"\d+\.0", ends)
    wait_until(lambda: not nextflow.states())
    assert (tmp_path / ".exitcode").read_text() == "2\n"

    runs, waits, held = (nextflow.submit("sleep 300", line) for line in ("", "requirements = false", "hold = true"))
    wait_until(lambda: nextflow.states() == {runs: "RUNNING", waits: "PENDING", held: "HOLD"})
    nextflow.kill(runs, waits, held)
    assert set(nextflow.states().values()) <= {"ERROR"}


def test_a_waiting_job_runs_its_new_command_in_its_new_folder_on_its_new_input(condor, shared_pool, tmp_path):
    (folder := tmp_path / "other").mkdir()
    (folder / "in").write_text("fed\n")
    (folder / "tell").write_text('#!/bin/sh\nprintf "%s|" "$@"; cat\n')
    (folder / "tell").chmod(0o755)
    n = condor.submit(
        "executable = /bin/false\narguments = $(Process)\noutput = out.$(Process)\nhold = true\n", "-queue 2"
    )
    condor(f"""condor_qedit {n} Cmd '"tell"' Iwd '"{folder}"' In '"in"' JobNotification 3""")
    condor(f"""condor_qedit {n}.0 Arguments "\\"'a b' {{index}}\\"" """)
    assert "absolute path" in condor.run(f"""condor_qedit {n} Iwd '"other"'""")[2]
    condor(f"condor_release {n}")
    with shared_pool.connect_sync() as client:
        assert client.wait(n, timeout=30).ok
        assert client.show(n)[0].notify == ["fail", "hold"]
    assert [(folder / f"out.{index}").read_text() for index in (0, 1)] == ["a b|{index}|fed\n", "1|fed\n"]


def test_an_admin_sets_factors_and_ceilings_in_the_policy(condor, shared_pool, users):
    with shared_pool.connect_sync() as client:
        before = client.config()
        client.apply_config(before | {"groups": {"physics": {"quota": 1}}})
        try:
            said = condor("condor_userprio -setfactor alice@site 2.5")
            assert said == "The priority factor of alice@site was set to 2.500000\n"
            condor("condor_userprio -setfactor PHYSICS 4 -setceil alice 3 -setceiling bob 1 -setceil bob -1")
            assert "name alice alone" in condor.run("condor_userprio -setfactor physics.alice 2")[2]
            condor.act_as(users["bob"])
            assert "admin" in condor.run("condor_userprio -setfactor bob 0.1")[2]
            policy = client.config()
            assert policy["users"] == {"alice": {"priority_factor": 2.5, "max_cpus": 3}}
            assert policy["groups"]["physics"]["priority_factor"] == 4
        finally:
            client.apply_config(before)
