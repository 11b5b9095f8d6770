import shutil

import pytest

from jobtrail.services.runtime import snapshots
from tests.support.harness import controller_profile, dead
from tests.support.waiting import wait_until


async def lose_the_second_submit(pool, folder, *, with_caches):
    """The bus comes back as it was before it."""
    store = pool.home / "bus" / "store" / "jetstream"
    async with pool.connect() as client:
        await client.submit(["kept"])
        shutil.copytree(store, folder / "earlier")
        await client.submit(["lost"])
        assert len(await client.queue()) == 2
    await snapshots.make("latest", controller_profile(pool).log, pool.home / "controller")

    with dead(pool, "controller", "projector", "bus"):
        shutil.rmtree(store)
        shutil.copytree(folder / "earlier", store)
        if not with_caches:
            shutil.rmtree(pool.home / "projector")
            (pool.home / "controller" / snapshots.FILE_NAME).unlink()


@pytest.mark.slow
async def test_services_halt_on_a_log_that_is_behind_their_caches(idle_pool, tmp_path):
    await lose_the_second_submit(idle_pool, tmp_path, with_caches=True)
    wait_until(lambda: (idle_pool.home / "supervisor.json").read_text().count("has halted") == 2)
    assert "the log no longer has commit" in idle_pool.run("status", check=False).stderr


@pytest.mark.slow
async def test_a_controller_with_no_cache_still_knows_that_the_log_was_longer(idle_pool, tmp_path):
    await lose_the_second_submit(idle_pool, tmp_path, with_caches=False)
    wait_until(lambda: "the controller has halted" in (idle_pool.home / "supervisor.json").read_text())
    idle_pool.down()
    assert "the log no longer has commit" in idle_pool.run("up", "--detach", "--no-worker", check=False).stderr
