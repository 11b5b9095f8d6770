import asyncio

import pytest

from tests.support.harness import Traffic, closed_gate, lines
from tests.support.processes import is_alive
from tests.support.waiting import PATIENCE_S, wait_until_async


@pytest.mark.parametrize("part", ["bus", "controller", "projector", "worker"])
@pytest.mark.slow
async def test_a_kill_amid_commands_loses_nothing_repeats_nothing_and_stops_no_job(shared_pool, tmp_path, part):
    (folder := tmp_path / part).mkdir()
    async with shared_pool.connect() as client:
        with closed_gate(tmp_path / "gate"):
            sleeper = await client.submit(["sh", "-c", "echo $$ >> pids; exec flock -s gate true"], cwd=tmp_path)
            [pid] = await wait_until_async(lambda: lines(tmp_path / "pids"))

            traffic = Traffic(client, folder)
            async with traffic.flowing():
                for _ in range(2):
                    await asyncio.to_thread(shared_pool.kill, part)
                    await traffic.goes_on()
            await traffic.check()

            assert is_alive(int(pid))
            assert [(job.state, job.attempts) for job in await client.queue()] == [("running", 1)]
        assert (await client.wait(sleeper, timeout=PATIENCE_S)).ok
        assert lines(tmp_path / "pids") == [pid]
        assert [node.cpus_used for node in await client.nodes()] == [0]
