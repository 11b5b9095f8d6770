"""Jobs once vanished from a queue under repeated hold and release, and nobody could say why."""

import asyncio
import signal
import socket
from collections import Counter
from datetime import UTC, datetime

import pytest

from jobtrail.events.profile import find_profile
from tests.support.harness import closed_gate, lines
from tests.support.waiting import PATIENCE_S, wait_until, wait_until_async

JOBS = [f"1.{index}" for index in range(50)]
ROUNDS = 100

# Every process of an attempt inherits the job's lock, so an attempt that begins while any of them lives is a clash.
SLEEPER = """
case $JOBTRAIL_INDEX in
    *0) kind=ignores; trap '' TERM ;;
    *[13579]) kind=catches; trap 'exit 0' TERM ;;
    *) kind=dies ;;
esac
exec 9> "lock.$JOBTRAIL_INDEX"
flock --nonblock --conflict-exit-code 77 9
[ $? = 77 ] && echo "$JOBTRAIL_JOB_ID" >> clashes
echo "$kind $JOBTRAIL_JOB_ID $JOBTRAIL_ATTEMPT" >> began
flock --shared gate true &
wait $!
"""


@pytest.mark.slow
async def test_fifty_jobs_held_and_released_a_hundred_times_are_all_there_and_never_ran_twice(new_pool):
    pool = new_pool.up("--cpus", 12)
    began = pool.work / "began"
    states_listed = set()

    async def list_queue():
        jobs = await client.queue()
        assert [job.id for job in jobs] == JOBS
        states_listed.update(job.state for job in jobs)
        return jobs

    async def hold_and_release():
        for _ in range(ROUNDS):
            before = len(lines(began))
            for change in (client.hold, client.release):
                for batch in range(0, len(JOBS), 5):  # still a command a job, in turn; five share a synced commit
                    outcomes = await asyncio.gather(*map(change, JOBS[batch : batch + 5]))
                    assert [outcome.changed for outcome in outcomes] == [1] * 5
            await wait_until_async(lambda before=before: len(lines(began)) > before)

    async def endings():
        rows = await client.history(1, type="requeued")
        return {(row.details.get("exit_code"), row.details.get("signal")) for row in rows}

    async def one_was_killed():
        return any(number == signal.SIGKILL for _, number in await endings())

    async with pool.connect() as client:
        with closed_gate(pool.work / "gate"):
            await client.submit(["sh", "-c", SLEEPER], count=len(JOBS), cwd=pool.work, output="/dev/null")
            await wait_until_async(lambda: len(lines(began)) == 12)
            churn = asyncio.create_task(hold_and_release())
            while not (await asyncio.wait([churn], timeout=0.25))[0]:
                await list_queue()
            await churn
            await wait_until_async(one_was_killed)

            assert not any(job.holds for job in await list_queue())
            assert states_listed == {"pending", "held", "running", "stopping"}
            assert (0, None) in await endings()
            rows = await client.history(1, type=["held", "released", "completed", "failed", "removed"])
            assert Counter((row.job, row.type) for row in rows) == {
                (job, kind): ROUNDS for job in JOBS for kind in ("held", "released")
            }
        assert (await client.wait(1, timeout=PATIENCE_S)).states == {"completed": len(JOBS)}

    attempts = lines(began)
    assert lines(pool.work / "clashes") == []
    assert len(set(attempts)) == len(attempts) > ROUNDS + len(JOBS)
    assert {attempt.split()[0] for attempt in attempts} == {"ignores", "catches", "dies"}


async def test_the_sleeper_does_notice_a_second_copy_of_itself(tmp_path):
    env = {"JOBTRAIL_INDEX": "2", "JOBTRAIL_JOB_ID": "1.2"}
    with closed_gate(tmp_path / "gate"):
        copies = [await asyncio.create_subprocess_exec("sh", "-c", SLEEPER, cwd=tmp_path, env=env) for _ in range(2)]
        await wait_until_async(lambda: len(lines(tmp_path / "began")) == 2)
    assert [await copy.wait() for copy in copies] == [0, 0]
    assert lines(tmp_path / "clashes") == ["1.2"]


def test_one_command_shows_who_removed_a_job_when_from_where_why_and_how(pool):
    user, host = find_profile(pool.profile_path).user, socket.gethostname()
    with pool.connect_sync() as client:
        client.submit(["sleep", "600"], count=2, cwd=pool.work)
        wait_until(lambda: len(client.queue(state="running")) == 2)
        before = datetime.now(UTC)
        pool.run("remove", "--state", "running", "--reason", "wrong input")
        after = datetime.now(UTC)
        assert client.wait(1, timeout=PATIENCE_S).states == {"removed": 2}

    [row] = [row for row in pool.rows("history", "1.1") if row["type"] == "removed"]
    when = datetime.fromisoformat(row["time"])
    assert before <= when <= after
    assert (row["actor"], row["host"], row["reason"]) == (user, host, "wrong input")
    assert row["command"] == "remove --state running"

    story = pool.run("why", "1.1").stdout
    moment = f"{when.astimezone():%Y-%m-%d %H:%M:%S}"
    for fact in (f"removed by {user} at {moment}", f"from {host}", "wrong input", "`remove --state running`"):
        assert fact in story
