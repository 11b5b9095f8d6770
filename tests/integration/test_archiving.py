"""A real pool whose log is archived, and whose jobs are erased."""

import asyncio
import json
import shutil
import signal

import msgspec
import pytest

import jobtrail
from jobtrail.events.commit import Tip
from jobtrail.events.transport.log import Log
from jobtrail.projections.sqlite import copies
from jobtrail.services.admin.backup import saving
from jobtrail.services.admin.store import layout
from jobtrail.services.admin.verify import checks
from tests.support.harness import controller_profile
from tests.support.live_files import files_holding
from tests.support.pool import LocalPool, wait_until

pytestmark = pytest.mark.slow


def answers(client, at):
    """Of every kind, on jobs that have ended."""
    return (
        client.history("1"),
        client.why("1.3"),
        client.show("1"),
        client.queue(at=at),
        client.usage(until=at),
        [row for row in client.events() if row.time <= at],
    )


def findings(pool):
    return [
        (each["check"], each["cause"])
        for each in json.loads(pool.run("verify", "--json", check=False).stdout)["findings"]
    ]


def test_every_answer_outlasts_archiving_lost_caches_and_a_restore(pool, tmp_path):
    with pool.connect_sync() as client:
        client.wait(client.submit(["true"], count=20, output="/dev/null", key="once"))
        held = client.submit(["true"], hold=True, after="ok:1", output="/dev/null")
        at = client.history(held)[0].time
        before = answers(client, at)
        pool.run("backup", whole := tmp_path / "whole.zip")
        assert pool.rows("archive", "--before", "1h")[0]["commits"] == 0
        assert pool.rows("archive", "--before", "0s")[0]["commits"] > 3
        client.submit(["true"], hold=True, env={"NEW": "1"})
        pool.run("archive", "--before", "0s")
        assert answers(client, at) == before
    pool.run("backup", "--since", whole, added := tmp_path / "added.zip")
    pool.down()
    for service in ("controller", "projector"):
        shutil.rmtree(pool.home / service)
    pool.up("--cpus", 1)
    with pool.connect_sync() as client:
        assert answers(client, at) == before
        assert client.submit(["true"], key="once").id == 1
        client.release(held)
        assert client.wait(held).ok
    assert findings(pool) == []

    assert "give the whole backup" in pool.run("restore", "--dry-run", added, check=False).stderr
    assert "give only the later" in pool.run("restore", "--dry-run", whole, whole, check=False).stderr
    with LocalPool(tmp_path / "restored") as restored:
        restored.run("restore", added, whole)
        with restored.up("--no-worker").connect_sync() as client:
            assert answers(client, at) == before
            assert [job.id for job in client.queue()] == ["2.0", "3.0"]
        assert findings(restored) == []


def test_a_damaged_archive_is_named_and_a_controller_starts_without_it(pool):
    for _ in range(2):
        pool.run("submit", "--hold", "--", "true")
        pool.run("archive", "--before", "0s")
    first, _ = sorted(pool.home.glob("archive/*.segment"))
    content = first.read_bytes()
    first.write_bytes(content[:-40] + bytes([content[-40] ^ 1]) + content[-39:])
    assert [(check, first.name in cause) for check, cause in findings(pool)] == [("archive", True)]
    first.unlink()
    assert [(check, first.name in cause) for check, cause in findings(pool)] == [("archive", True)]
    pool.kill("controller")
    pool.run("release", "1")
    pool.run("wait", "1")
    first.write_bytes(content)
    pool.down()
    assert pool.rows("backup", "--salvage", pool.work / "salvaged.zip")[0]["missing_commits"] == 0


def test_whole_files_of_the_bus_go_through_kills_and_the_guard_knows_it_from_a_loss(idle_pool):
    pool, log = idle_pool, layout.Stream(idle_pool.home / "bus/store", "LOG", "JOBTRAIL_LOG")
    with pool.connect_sync() as client:
        for number in range(5):
            client.submit(["true", "{x}"], each=[{"x": f"{number}{row}" * 2000} for row in range(600)], hold=True)
        client.remove(all=True)
    assert len(log.blocks()) > 1
    pool.down()
    pool.up("--no-worker")  # at which the guard notes the sealed blocks
    for segments in (1, 2):
        archiver = pool.start("archive", "--before", "0s")
        wait_until(lambda least=segments: len(list(pool.home.glob("archive/*.segment"))) >= least)
        archiver.send_signal(signal.SIGKILL)
        archiver.wait()
    pool.run("archive", "--before", "0s")
    assert len(log.blocks()) == 1
    pool.kill("bus")
    assert pool.rows("show", "5.599")[0]["argv"][1].startswith("4599")
    assert findings(pool) == []


def test_what_is_redacted_leaves_every_answer_at_once_and_then_every_file(pool):
    secret = "hunter2hunter2"
    (pool.work / "job.sh").write_text(f"#!/bin/sh\n#SBATCH -o /dev/null\ntrue {secret}-script\n")
    profile = pool.add_user("ana", "--admin", "--unix-user", "root")
    with jobtrail.connect_sync(profile) as client:
        options = {"cwd": pool.work, "output": "/dev/null", "hold": True}
        edited = client.submit(["true", f"{secret}-first"], env={"A": f"{secret}-env"}, **options)
        client.edit(edited, argv=["true", f"{secret}-edit"])
        client.submit(["false", "{x}"], each=[{"x": f"{secret}-row"}], env={"B": f"{secret}{{index}}"}, **options)
        client.submit(pool.work / "job.sh", hold=True, env={"C": "1"})
        kept = client.submit(["true", "harmless"], **options)
        at = client.history(kept)[0].position
        pool.run("archive", "--before", "0s")  # which leaves their bytes in the bus's file
        client.release(["1", "2", "3"])
        client.wait(["1", "2", "3"])
        pool.run("backup", before := pool.work / "before.zip")

        def all_answers():
            rows = *client.show(["1", "2", "3"]), *client.queue(at=at), *client.history(), *client.events()
            return str(msgspec.to_builtins(rows))

        assert secret in all_answers()
        assert client.redact(["1", "2", "3"], reason="a password").changed == 3
        assert secret not in all_answers()
        assert client.queue(where=f'Args == "{secret}-edit"', at=at) == []
        with pytest.raises(jobtrail.Refused, match="redacted"):
            client.resubmit("2")
        wait_until(lambda: client.history(type="erased"), timeout=60)
        client.rebuild()
        assert secret not in all_answers()
        assert client.show(kept)[0].argv == ["true", "harmless"]
        with pytest.raises(jobtrail.Refused, match="redacted"):
            client.resubmit("2")
    assert "make a whole one" in pool.run("backup", "--since", before, pool.work / "added.zip", check=False).stderr
    pool.run("backup", pool.work / "after.zip")
    pool.down()
    assert files_holding(pool.home, secret) == []
    pool.up("--cpus", 1)
    pool.run("release", kept.id)
    pool.run("wait", kept.id)
    assert (findings(pool), pool.rows("verify")[0]["notes"]) == ([], [])


def test_an_erasure_misses_no_copy_and_raises_no_alarm_while_it_is_under_way(pool, monkeypatch):
    secret, views = "hunter2hunter2", pool.home / "projector/views.sqlite"
    submit = "submit", "--wait", "--output", "/dev/null", "--env", f"A={secret}", "--", "true", secret
    pool.run(*submit)
    pool.kill("controller")  # the next one has not seen the environment
    pool.run(*submit)
    overtaken = copies.freeze(views, old_views := pool.work / "views.sqlite")
    assert "Erased from the pool's files" in pool.run("redact", "1", "2").stdout

    async def tail_before_the_erasure(*_):
        return overtaken.sequence

    monkeypatch.setenv("JOBTRAIL_HOME", str(pool.home))
    monkeypatch.setattr(Log, "tail_within", tail_before_the_erasure)
    login = controller_profile(pool).log
    saved = asyncio.run(saving.save(login, Tip(), pool.work / "during.zip", lambda *_: None))
    assert saved.manifest.head.sequence > overtaken.sequence
    absent = pool.work / "absent"
    assert asyncio.run(checks.verify(login, absent, absent, None, lambda *_: None)).head.sequence > overtaken.sequence

    pool.down()
    assert files_holding(pool.home, secret) == []
    for file in views.parent.glob("views.sqlite*"):
        file.unlink()
    shutil.copy(old_views, views)
    [report] = pool.rows("verify")
    assert report["sound"] and "from before an erasure" in report["notes"][0]


def test_the_policy_archives_by_itself(idle_pool):
    (policy := idle_pool.work / "policy.toml").write_text('archive_after = "1s"\n')
    idle_pool.run("config", "apply", policy)
    with idle_pool.connect_sync() as client:
        [archived, *_] = wait_until(lambda: client.history(type="archived"))
    assert archived.actor == "rule:archive"
