"""Dependencies and rules, as a user gives them."""

import pytest

import jobtrail
from jobtrail.client.submitting import draft
from tests.support.waiting import PATIENCE_S, wait_until


def submit(pool, *words):
    return pool.run("submit", *words).stdout.strip()


@pytest.mark.slow
def test_a_chain_stops_at_a_failure_and_follows_its_resubmission(shared_pool, tmp_path):
    def step(name, *options):
        script = f"[ -e input ] && echo {name} >> order"
        return submit(shared_pool, "--cwd", tmp_path, *options, "--", "sh", "-c", script)

    first = step("first")
    second = step("second", "--after", f"afterok:{first}")
    third = step("third", "--after", "ok:last", "--after", f"any:{first}")
    with shared_pool.connect_sync() as client:
        assert client.wait(second, timeout=PATIENCE_S).held_by_system == 1
        held, waiting = client.show([second, third])
        assert f"it waits for {first}.0, which failed" in held.reason
        assert (waiting.state, waiting.after) == ("pending", [f"ok:{second}", f"any:{first}"])
        (tmp_path / "input").touch()
        client.resubmit(first)
        assert client.wait(third, timeout=PATIENCE_S).ok
    assert (tmp_path / "order").read_text() == "first\nsecond\nthird\n"


def test_a_rule_holds_a_job_with_its_values_until_an_edit_drops_it(shared_pool):
    number = submit(
        shared_pool, "--on-exit-hold", "ExitCode == 3", "--periodic-remove", "false", "--", "sh", "-c", "exit 3"
    )
    with shared_pool.connect_sync() as client:
        [held] = wait_until(lambda: client.history(number, type="held"))
        assert (held.actor, held.reason) == ("rule:on_exit_hold", "`ExitCode == 3` is true, with ExitCode = 3")
        shared_pool.run("edit", number, "--on-exit-hold", "")
        client.release(number)
        assert client.wait(number, timeout=PATIENCE_S).states == {"failed": 1}
        assert client.show(number)[0].rules == {"periodic_remove": "false"}


def test_an_edit_sets_and_drops_what_happens_on_failure(shared_pool):
    def settings():
        [job] = client.show(submission)
        return job.retries, job.retry_memory_mib, job.max_fails, job.after

    with shared_pool.connect_sync() as client:
        submission = client.submit(["true"], hold=True, memory="1G")
        client.edit(submission, retries=2, retry_memory="4G", max_fails=5, after="singleton")
        assert settings() == (2, 4096, 5, ["singleton"])
        client.edit(submission, retries=0, retry_memory="", max_fails="", after="")
        assert settings() == (0, None, None, [])
        with pytest.raises(jobtrail.Refused, match="there is no submission 9999"):
            client.submit(["true"], after="ok:9999")


def test_a_dry_run_gives_dependencies_in_slurms_words(new_pool):
    [row] = new_pool.rows(
        "submit", "--dry-run", "--after", "ok:7:8_1,singleton", "--after", "aftercorr:9", "--json", "--", "true"
    )
    assert row["dependency"] == [["afterok", 7], ["afterok", "8.1"], ["singleton", None], ["aftercorr", 9]]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"after": "12"}, "'12' is not a dependency"),
        ({"after": "soon:12"}, "'soon:12' is not a dependency"),
        ({"after": "singleton:12"}, "is not a dependency"),
        ({"after": "ok:"}, "'' does not name jobs"),
        ({"retries": -1}, "retries must be between"),
        ({"max_fails": "some"}, "--max-fails takes a number"),
        ({"max_fails": 0}, "--max-fails takes a number of jobs from 1"),
        ({"periodic_hold": "1 +"}, "--periodic-hold: "),
    ],
)
def test_bad_input_is_refused_without_a_pool(options, complaint):
    with pytest.raises(jobtrail.Invalid, match=complaint):
        draft(["true"], options)
