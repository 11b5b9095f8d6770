"""Mending a step and going on, on a real pool."""

import math
import sys
from pathlib import Path

import pytest

import jobtrail
from jobtrail.client.dags import waiting_for
from jobtrail.client.dependencies import parse_after
from jobtrail.client.files import draft_file
from jobtrail.client.submitting import Submitter
from jobtrail.events.spec import SpecChange
from jobtrail.jobfiles.model import JobFile
from tests.support.dags import dag, step
from tests.support.slurm import Slurm
from tests.support.waiting import wait_until

QUIET = {"output": "/dev/null"}


@pytest.fixture
def slurm(shared_pool, capsys, monkeypatch):
    return Slurm(shared_pool, capsys, monkeypatch)


@pytest.fixture
def client(shared_pool, monkeypatch):
    monkeypatch.chdir(shared_pool.work)
    with shared_pool.connect_sync() as client:
        yield client


def script(name, *lines):
    Path(name).write_text("\n".join(("#!/bin/sh", *lines, "")))
    Path(name).chmod(0o755)
    return name


def test_a_mended_script_is_reread_with_its_changed_directives_and_the_next_step_runs(client, shared_pool):
    first = client.submit(script("typo.sh", "#SBATCH --mem 100M -t 5", "ehco hi"), time="9m")
    child = client.submit(["true"], after=first, **QUIET)
    assert client.wait(child).held_by_system == 1
    script("typo.sh", "#SBATCH --mem 200M -t 5", "echo hi")
    assert b"ehco" in client.script(first)

    stale = client.resubmit(first)
    assert "typo.sh has changed" in stale.notes[0]
    assert not client.wait(stale.submissions).ok
    before = client.history(stale.submissions)[-1].position
    [mended] = client.resubmit(stale.submissions, reread=True).submissions
    assert client.wait([mended, child]).ok
    [row], [original] = client.show(mended), client.show(first)
    assert (client.logs(mended), row.memory_mib, row.time_limit_s) == ("hi\n", 200, 540)
    assert (original.resubmitted_as, original.has_since_succeeded) == (row.id, True)
    assert client.summary(first, at=before)[0].since_succeeded == 0
    assert client.summary(first, at="now")[0].since_succeeded == 1
    assert "has since succeeded" in shared_pool.run("wait", first.id, check=False).stderr


def test_a_reread_names_the_directives_that_it_cannot_apply(client):
    client.remove(job := client.submit(script("wide.sh", "#SBATCH -a 0-1 -n 1", "true"), hold=True))
    script("wide.sh", "#SBATCH -a 0-5 -n 2 --export=ALL,A=1 -t 3", "true")
    outcome = client.resubmit(job, reread=True, hold=True)
    assert outcome.notes[0].endswith("of: its nodes, tasks and resources, its array, its environment")
    assert [(row.cpus, row.time_limit_s) for row in client.show(outcome.submissions)] == [(1, 180)] * 2


def test_an_array_says_which_of_its_failures_have_since_succeeded(client):
    array = client.submit(["sh", "-c", "[ -e fixed-{index} ]"], array=range(1, 8, 2), **QUIET)
    client.wait(array)
    Path("fixed-3").touch()
    client.wait(client.resubmit(f"{array.id}.1-5").submissions)
    later = [(row.resubmitted_as is not None, row.has_since_succeeded) for row in client.show(array)]
    assert later == [(True, False), (True, True), (True, False), (False, False)]
    assert [client.wait(jobs).since_succeeded for jobs in (array, f"{array.id}.5-7")] == [1, 0]


def test_only_its_owner_and_admins_read_a_script(slurm, shared_pool):
    job = slurm.submit("--hold", "echo secret")
    assert slurm(f"scontrol write batch_script {job} -").endswith("echo secret")
    denied = slurm.run(f"scontrol write batch_script {job} -", shared_pool.add_user("ana"))
    assert (denied.code, denied.out) == (1, "")


def test_a_completed_job_runs_again_only_when_that_is_asked_for(client):
    job = client.submit(["true"], **QUIET)
    client.wait(job)
    with pytest.raises(jobtrail.Refused, match="add --state completed"):
        client.resubmit(job)
    assert client.wait(client.resubmit(job, state="completed").submissions).ok


def test_a_finished_job_is_requeued_under_its_id_and_the_past_keeps_its_first_end(slurm, client):
    job = slurm.submit("-o /dev/null", 'echo "${SLURM_RESTART_COUNT:-0}" >> restarts; [ -n "$SLURM_RESTART_COUNT" ]')
    client.wait(job)
    [first_end], then = client.show(job), client.history(job)[-1].position
    slurm(f"scontrol requeuehold {job}")
    assert slurm(f"squeue -h -o %T -j {job}") == "PENDING"
    slurm(f"scontrol release {job}")
    assert client.wait(job).ok
    slurm(f"scontrol requeue {job}")
    assert client.wait(job).ok
    assert (Path("restarts").read_text().split(), client.show(job)[0].attempts) == (["0", "1", "2"], 3)
    assert client.show(job, at=then) == [first_end]
    assert (client.queue(job, state="completed", at=then), client.why(job, at=then).state) == ([], "failed")
    assert any(line.startswith("queued again by") for line in client.why(job).details)


def test_slurms_start_alternatives_and_throttle(slurm, client):
    array = slurm.submit("-a 1-4%1 -o /dev/null")
    child = slurm.submit(f"-d afterok:{array}?after:{array}_3 -o /dev/null", "true")
    assert slurm(f"squeue -h -o %E -j {child}") == f"afterok:{array}(unfulfilled)?after:{array}_3(unfulfilled)"
    slurm(f"scontrol update JobId={array} ArrayTaskThrottle=3")
    assert client.wait(child).ok
    assert [(row.state, row.throttle) for row in client.show(array)] == [("running", 3)] * 3 + [("pending", 3)]
    client.remove(array)


def test_a_task_has_an_id_of_its_own_in_32_bits_and_its_steps_are_on_record(slurm, client):
    srun = f"{sys.executable} -m jobtrail.compat srun"
    array = slurm.submit("-a 3,900 -o task-%j.out", f'{srun} -J inner sh -c "exit 4"; echo $SLURM_JOB_ID')
    client.wait(array)
    ids = [int(client.logs(job).split()[-1]) for job in client.show(array)]
    assert (ids[1] - ids[0], max(ids) < 2**31) == (897, True)
    for at in (None, "now"):
        [job] = client.show(ids[1], at=at)
        assert (job.id, Path(job.stdout).name) == (f"{array}.900", f"task-{ids[1]}.out")
    assert client.show(client.submit(["true"], after=ids[0], **QUIET))[0].after == [f"ok:{array}.3"]
    [step] = client.history(ids[0], type="completed")[0].details["steps"]
    assert (step["name"], step["exit_code"]) == ("inner", 4)


def test_a_files_notes_stay_with_its_job(client):
    job = client.submit(script("noted.sh", "#SBATCH --ntasks-per-core=1 --no-kill", "true"), hold=True)
    [row] = client.show(job)
    assert row.notes
    assert {*row.notes} <= {*job.notes}
    assert f"noted: {row.notes[0]}" in client.why(job).details


def test_the_pools_notes_stay_with_a_shims_job_and_off_its_stderr(slurm, client):
    done = slurm.run("sbatch --parsable --hold -A nobody --wrap true")
    assert done.err == ""
    assert client.show(done.out.strip())[0].notes == ["the pool has no groups, so nobody is only a label"]


def test_a_sweeps_columns_fill_variables_names_folders_and_requests(client):
    rows = [{"who": "a", "n": 2, "mb": 100}, {"who": "b", "n": 1, "mb": ""}, {"who": "c", "n": 2, "mb": 100}]
    for row in rows:
        Path(row["who"]).mkdir()
    asked = {"cpus": "{n}", "memory": "{mb}", "name": "job-{who}", "cwd": "{who}", "env": {"WHO": "{who}!"}}
    sweep = client.submit(["sh", "-c", 'echo "$WHO" "${PWD##*/}"'], each=rows, **asked)
    assert client.wait(sweep).ok
    shown = [(row.name, row.cpus, row.memory_mib) for row in client.show(sweep)]
    assert shown == [("job-a", 2, 100), ("job-b", 1, None), ("job-c", 2, 100)]
    assert client.logs(sweep) == "a! a\nb! b\nc! c\n"
    with pytest.raises(jobtrail.Invalid, match="row 1 of the sweep: --cpus cannot be 'a'"):
        client.submit(["true"], each=rows, cpus="{who}")


def test_a_job_file_in_a_list_says_that_its_directives_are_not_read(client):
    with pytest.warns(UserWarning, match="directives are not read"):
        job = client.submit([f"./{script('x.sbatch', '#SBATCH -c 3', 'true')}"], hold=True)
    assert "directives are not read" in job.notes[0]
    assert [client.show(each)[0].cpus for each in (job, client.submit("x.sbatch", hold=True))] == [1, 3]


@pytest.mark.parametrize(
    "options",
    [
        *({name: math.nan} for name in ("cpus", "memory", "time", "begin", "priority", "count", "gpus", "retries")),
        *({"memory": math.inf}, {"time": math.inf}, {"cpus": 1.5}, {"name": 3}, {"array": []}, {"array": [-1]}),
        *({"array": 5}, {"env": ["A=1"]}, {"each": 3}, {"cwd": 3}, {"resource": {"a": None}}, {"after": 1.5}),
    ],
    ids=str,
)
def test_a_value_of_the_wrong_kind_is_invalid(client, options):
    with pytest.raises(jobtrail.Invalid):
        client.submit(["true"], **options)


def test_rows_are_readable_in_a_notebook(client):
    rows = client.show(client.submit(["true"], array=[4, 9], name="<b>", hold=True))
    assert repr(rows[0]).startswith(f"JobRow(id='{rows[0].id}', state='held', ")
    assert len(repr(rows)) < 400
    for page in (rows._repr_html_(), rows[0]._repr_html_()):
        assert ("&lt;b&gt;" in page, "<b>" in page) == (True, False)


async def test_a_dag_goes_on_in_place_or_as_a_new_submission(shared_pool, tmp_path):
    def passes_if(name):
        return {"argv": ("/bin/sh", "-c", f"echo {name} >> {tmp_path}/ran; [ -e {tmp_path}/{name} ]")}

    steps = [step(name, *"abc"[:at][-1:], **passes_if(name)) for at, name in enumerate("abc")]
    flow = draft_file(JobFile(dag(*steps, path=str(tmp_path / "flow.dag")), {}, False, []), QUIET)
    async with shared_pool.connect() as client:
        submit = Submitter(client._link).submit
        (tmp_path / "a").touch()
        first = await submit(flow)
        assert (await client.wait(first)).dag_exit_code == 1
        story = await client.why(first)
        assert ("which has failed" in story.summary, story.details[0].split(" on ")[0]) == (
            True,
            f"{first.id}.1 (step b) failed",
        )
        then = (await client.history(first))[-1].position

        (tmp_path / "b").touch()
        assert (await client.resubmit(f"{first.id}.1", priority=5)).submissions == (first.id,)
        await client.wait(first)
        rows = [(row.step, row.state, row.own_priority) for row in await client.show(first)]
        assert rows == [("a", "completed", 0), ("b", "completed", 5), ("c", "failed", 0)]
        assert await client.why(first, at=then) == story

        (tmp_path / "c").touch()
        second = await submit(flow)
        assert (second.count, (await client.wait(second)).ok) == (1, True)
        with pytest.raises(jobtrail.Refused, match=f"submitted again, as {second.id}"):
            await client.resubmit(first)

        gate = await client.submit(["true"], hold=True, **QUIET)
        third = await submit(flow._replace(command=waiting_for(flow.command, parse_after(gate), SpecChange())))
        assert (await client.why(f"{third.id}.0")).blockers[0]["steps"] == ["(start)"]
        await client.release(gate)
        assert (await client.wait(third)).ok
    assert (tmp_path / "ran").read_text().split() == list("abbccabc")


def test_the_log_and_the_views_of_all_that_verify(shared_pool, client):
    wait_until(lambda: not client.queue(state="running,stopping"))
    assert "Sound" in shared_pool.run("verify").stdout
