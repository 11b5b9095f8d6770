import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

import jobtrail


@pytest.fixture
async def client(shared_pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with shared_pool.connect() as client:
        yield client


async def test_hold_release_and_wait(client):
    submission = await client.submit(["true"], count=5, hold=True)
    assert submission.count == 5
    assert [(row.id, row["state"], row.holds) for row in await client.queue(submission)] == [
        (f"{submission.id}.{index}", "held", ["user"]) for index in range(5)
    ]
    with pytest.raises(TimeoutError, match="5 of 5 jobs"):
        await client.wait(submission, timeout=0)

    assert (await client.remove(f"{submission.id}.3", dry_run=True)).changed == 1
    assert (await client.release(submission.id)).changed == 5
    tally = await client.wait(submission.id)
    assert (tally.ok, tally.states, tally.highest_exit_code) == (True, {"completed": 5}, 0)
    assert await client.queue(submission) == []
    events = await client.history(f"{submission.id}.3")
    assert [event.type for event in events] == ["submitted", "held", "released", "matched", "started", "completed"]
    assert timedelta(0) <= datetime.now(UTC) - events[0].time < timedelta(minutes=5)


async def test_rows_carry_what_was_asked_for(client, tmp_path):
    submission = await client.submit(
        ["echo", "{index}", "{{index}}", 3], array="4,9", memory="1.5G", gpus="A100:2", time=timedelta(hours=1),
        error=tmp_path / "{id}.err", name="n{index}", priority=-2, hold=True,
    )  # fmt: skip
    row = (await client.show(submission))[1]
    assert dict(row).items() >= {
        "id": f"{submission.id}.9", "name": "n{index}", "argv": ["echo", "9", "{index}", "3"], "priority": -2,
        "cpus": 1, "memory_mib": 1536, "gpus": 2, "time_limit_s": 3600, "group": None, "started": None,
        "stdout": f"{tmp_path}/jobtrail-{submission.id}.9.out", "stderr": f"{tmp_path}/{submission.id}.9.err",
    }.items()  # fmt: skip

    await client.edit(row.id, gpus=0, memory=64, time="unlimited")
    untouched, edited = await client.show(submission)
    assert (untouched.gpus, edited.resources, edited.time_limit_s) == (2, {"cpus": 1, "memory_mib": 64}, None)


async def test_a_sweep_with_an_id_column_keeps_the_usual_output_names(client, tmp_path):
    submission = await client.submit(["echo", "{id}"], each=[{"id": "a/b"}, {"id": "$(c)"}])
    assert (await client.wait(submission)).ok
    assert [row.parameters for row in await client.show(submission)] == [{"id": "a/b"}, {"id": "$(c)"}]
    assert (tmp_path / f"jobtrail-{submission.id}.1.out").read_text() == "$(c)\n"


async def test_each_job_gets_the_environment_of_its_submit(client, tmp_path, monkeypatch):
    for value, options in [("a", {}), ("b", {}), ("b", {"env": {"X": 3}}), ("b", {"clean_env": True}), ("a", {})]:
        monkeypatch.setenv("X", value)
        await client.wait(await client.submit(["/bin/sh", "-c", 'echo "${X-unset}" >> seen'], **options))
    assert (tmp_path / "seen").read_text().split() == ["a", "b", "3", "unset", "a"]


async def test_a_key_submits_once(client):
    first, second = await asyncio.gather(*(client.submit(["true"], key="once", hold=True) for _ in range(2)))
    assert (first.id, first.count + second.count) == (second.id, 1)


async def test_wait_ends_for_a_job_that_cannot_be_launched(client):
    submission = await client.submit(["/no/such/program"])
    tally = await client.wait(submission)
    assert (tally.ok, tally.held_by_system) == (False, 1)
    assert "/no/such/program" in (await client.why(submission)).summary


async def test_resubmit_brings_back_what_a_command_removed(client):
    submission = await client.submit(["true"], count=4, hold=True)
    removal = await client.remove(f"{submission.id}.1-2", reason="slip")
    [again] = (await client.resubmit(cause=removal.position, hold=True, cpus=2)).submissions
    assert [(row.id, row.cpus, row.resubmits) for row in await client.queue(again)] == [
        (f"{again}.{index}", 2, submission.id) for index in (1, 2)
    ]


async def test_listings_go_on_from_page_to_page(client):
    submission = await client.submit(["true"], array="0-11999:2", hold=True)
    expected = [f"{submission.id}.{index}" for index in range(0, 12_000, 2)]
    assert [row.id async for row in client.stream_queue("last")] == expected
    assert [row.job for row in await client.history("last", type="submitted")] == expected
    assert [(row.jobs, row.states) for row in await client.summary("last")] == [(6000, {"held": 6000})]
    await client.remove(submission)


async def test_a_summary_has_an_ended_submission_only_if_an_id_or_a_state_asks_for_it(client):
    submission = await client.submit(["true"], hold=True)
    await client.remove(submission)
    [ended] = await client.summary(submission)
    assert ended not in await client.summary(user=ended.owner)
    assert ended in await client.summary(user=ended.owner, state="removed")


async def test_the_blocking_client_works_under_a_running_loop_and_from_threads(shared_pool):
    with shared_pool.connect_sync() as client, ThreadPoolExecutor(4) as threads:
        submissions = list(threads.map(lambda _: client.submit(["true"], hold=True), range(8)))
        assert len(client.queue(submissions)) == 8

        events = client.stream_history(submissions[0], follow=True)
        assert [event.type for event in islice(events, 2)] == ["submitted", "held"]
        client.remove(submissions, reason="enough")
        assert next(events).reason == "enough"

        with pytest.raises(jobtrail.Refused, match="no submission 999999"):
            client.show(999_999)
    with pytest.raises(jobtrail.Error, match="closed"):
        client.queue()


def test_both_clients_have_the_same_methods():
    def methods(cls):
        return {name: inspect.signature(it) for name, it in vars(cls).items() if name[0] != "_" and name != "close"}

    assert methods(jobtrail.SyncPool) == methods(jobtrail.Pool)


def test_the_blocking_client_reports_a_missing_pool():
    with pytest.raises(jobtrail.Unreachable, match="jobtrail up"):
        jobtrail.connect_sync()
