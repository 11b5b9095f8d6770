"""Calls every method of the client, and checks what it gives. For the release's client, on a pool with the node n1."""

import asyncio

import jobtrail


async def refusal(call):
    try:
        await call
    except jobtrail.Refused as error:
        return error.code


async def jobs(pool):
    sweep = await pool.submit(["echo", "{word}"], each=[{"word": "a"}, {"word": "b"}], hold=True, key="sweep")
    assert (await pool.submit(["true"], key="sweep")).id == sweep.id
    assert (await pool.edit(sweep, priority=3, memory="10M")).changed == 2
    assert [(job.argv, job.own_priority) for job in await pool.queue(sweep)] == [(["echo", "a"], 3), (["echo", "b"], 3)]
    assert [job.holds async for job in pool.stream_queue(sweep)] == [["user"], ["user"]]
    [skipped] = (await pool.hold(sweep)).skipped
    assert (skipped.reason, skipped.count) == ("already held", 2)
    assert (await pool.requeue(sweep)).changed == 0

    removal = await pool.remove(f"{sweep.id}.1", reason="bad input")
    await pool.release(sweep)
    assert (await pool.wait(sweep, timeout=60)).states == {"completed": 1, "removed": 1}
    [again] = (await pool.resubmit(cause=removal.position)).submissions
    assert (await pool.wait(again, timeout=60)).ok
    assert [job.state for job in await pool.show(sweep, at=str(removal.position))] == ["held", "held"]
    assert [row.jobs for row in await pool.summary(sweep)] == [2]
    assert "bad input" in (await pool.why(f"{sweep.id}.1")).summary
    assert [row.reason for row in await pool.history(sweep, type="removed")] == ["bad input"]
    assert "completed" in [row.type async for row in pool.stream_history(again)]
    assert sum(row.completed for row in await pool.usage()) >= 2

    waiting = await pool.submit(["true"], cpus=1000)
    assert (await pool.why(waiting)).state == "pending"
    assert (await pool.queue(waiting))[0].reason
    await pool.remove(waiting)
    assert await refusal(pool.hold(999_999)) == "not_found"
    assert await refusal(pool.hold(waiting)) == "conflict"


async def the_pool(pool):
    await pool.drain("n1", reason="new disks")
    assert [(node.name, node.state) for node in await pool.nodes()] == [("n1", "drained")]
    await pool.resume("n1")

    await pool.create_reservation("course", hosts="n1", start="2d", duration="1h", users="ana")
    await pool.modify_reservation("course", users="ben")
    assert [(each.users, each.overridden) for each in await pool.reservations()] == [(["ben"], True)]
    await pool.reset_reservation("course")
    await pool.delete_reservation("course")
    assert await pool.reservations() == []

    assert (await pool.apply_config({"limits": {"matlab": 2}})).differences
    assert await pool.config() == {"limits": {"matlab": 2}}
    assert [limit.name for limit in (await pool.priority()).limits] == ["matlab"]
    assert [user.admin for user in await pool.users()] == [True]
    assert (await pool.status()).controller
    assert (await pool.rebuild()).rebuild.error is None


async def everything_in_the_history(pool):
    """With whatever events today's controller writes by itself."""
    assert {"writer_started", "node_joined", "policy_applied"} <= {row.type for row in await pool.history()}
    assert len(await pool.history(refused=True)) >= 2


async def main():
    async with jobtrail.connect() as pool:
        for part in (jobs, the_pool, everything_in_the_history):
            await part(pool)
    print("done")


asyncio.run(main())
