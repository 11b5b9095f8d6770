import asyncio
from contextlib import suppress

from jobtrail.events.transport.cancelling import cancel_and_wait


async def test_a_task_that_swallows_a_cancellation_is_cancelled_again():
    async def keep_asking():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    task = asyncio.create_task(keep_asking())
    await asyncio.sleep(0)
    await cancel_and_wait([task], again_s=0.01)
    assert task.cancelled()
