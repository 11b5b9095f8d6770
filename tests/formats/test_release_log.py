"""Today's pool gives, on the release's recorded log, every answer that the release gave."""

import json
from pathlib import Path

import pytest

from tests.formats import answers, served
from tests.support.superset import losses
from tests.support.waiting import wait_until

RELEASE = Path(__file__).parent / "release"
COMMITS = (RELEASE / "log.jsonl").read_bytes().splitlines()
RECORDED = answers.read(RELEASE / "answers.jsonl")


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    with served.pool_of(COMMITS, tmp_path_factory.mktemp("pool")) as pool:
        yield pool


def _without_steps(lines):
    """Slurm's `sacct` has a row for a job's script too, which the release lacked."""
    return [row for row in lines if ".batch|" not in row["line"]]


@pytest.mark.parametrize("method", sorted({method for method, _, _ in RECORDED}))
def test_the_answers_are_those_of_the_release(replayed, method):
    recorded = [(keywords, rows) for asked, keywords, rows in RECORDED if asked == method]
    given = answers.ask(replayed, [(method, keywords) for keywords, _ in recorded])
    lost = [
        f"{method}({keywords}){loss}"
        for (keywords, then), (_, _, now) in zip(recorded, given, strict=True)
        for loss in losses(answers.promised(method, keywords, then), _without_steps(now) if method == "shim" else now)
    ]
    assert not lost, "\n".join(lost[:40])


def test_programs_read_the_events_as_they_were_stored(replayed):
    commits = [json.loads(commit) for commit in COMMITS]
    stored = {
        f"{sequence}:{index}": event
        for sequence, commit in enumerate(commits, 1)
        if not commit.get("more") or commits[sequence]["writer"] == commit["writer"]  # else the next writer voided it
        for index, event in enumerate(commit["events"])
    }
    with replayed.connect_sync() as client:
        read = {row.position: row.event for row in client.events()}
    assert list(read) == list(stored)
    assert list(losses(stored, read)) == []


def test_a_controller_goes_on_from_it_and_the_log_verifies(tmp_path):
    # After the restore no node is up, so the controller waits for no worker before it leads.
    restored = next(sequence for sequence, commit in enumerate(COMMITS, 1) if b'"type":"restored"' in commit)
    question = [("show", {"state": ["held", "completed", "failed", "removed"]})]
    with served.pool_of(COMMITS[:restored], tmp_path) as pool, pool.connect_sync() as client:
        before = answers.ask(pool, question)
        pool.start("serve", "controller")
        wait_until(lambda: client.status().controller)
        assert [(user.name, user.admin, user.unix_user, user.revoked) for user in client.users()] == [
            ("ana", False, "ana", False),
            ("ben", True, "ben", False),
            ("bob", False, "bob", True),
            ("root", True, "root", False),
        ]
        assert answers.ask(pool, question) == before
        pool.run("verify")
