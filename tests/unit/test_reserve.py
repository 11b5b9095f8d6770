"""The disk that is reserved for a stream's next records."""

import asyncio

from jobtrail.services.admin.store import reserve
from jobtrail.services.admin.store.layout import Block
from tests.support.waiting import wait_until_async


async def test_the_last_block_has_room_past_its_end_and_keeps_its_content(tmp_path):
    keeping = asyncio.create_task(reserve.keep_reserved(tmp_path))
    for number in (1, 2, 7):
        path = Block("LOG", "JOBTRAIL_LOG", number).path(tmp_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"records")
        await wait_until_async(lambda path=path: path.stat().st_blocks * 512 > 100_000)
        assert path.read_bytes() == b"records"
        if number == 2:
            path.unlink()
    keeping.cancel()
