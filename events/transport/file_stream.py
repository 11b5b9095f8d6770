"""The JetStream stream of the file store: each owner's chunks and receipts, one to a subject."""

from collections.abc import AsyncIterator
from functools import partial

from nats.aio.client import Client
from nats.js.errors import NotFoundError

from jobtrail.events import subjects
from jobtrail.events.transport.blobs import store_blob
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.jetstream import TIMEOUT_S, persistently, stored_message, subjects_matching


class FileStream:
    """The stream that holds the file store.

    Every method waits for as long as the bus is away. The first write makes the stream.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._exists = False

    async def size_bytes(self) -> int:
        async def request() -> int:
            try:
                info = await self._client.jsm(timeout=TIMEOUT_S).stream_info(subjects.FILE_STREAM)
            except NotFoundError:
                return 0
            self._exists = True
            return info.state.bytes

        return await persistently("look at the file store", request)

    async def subjects(self, pattern: str) -> AsyncIterator[str]:
        if await self.size_bytes():
            async for page in subjects_matching(self._client, subjects.FILE_STREAM, pattern):
                for subject in page.subjects:
                    yield subject

    async def read(self, subject: str) -> bytes | None:
        try:
            reply = await self._client.request(f"$JS.API.DIRECT.GET.{subjects.FILE_STREAM}.{subject}", b"", TIMEOUT_S)
            if reply.data:
                return reply.data
        except BUS_ERRORS:
            pass
        # Any replica answers a direct read, which spares the bytes their base64, and one may be behind.
        return await stored_message(self._client, subjects.FILE_STREAM, subject=subject)

    async def write(self, subject: str, content: bytes) -> None:
        """Stores the content under the subject. Raises Refused if the bus's disk is full."""
        if not self._exists:
            await persistently("make the file store", self._create)
        await store_blob(self._client, subject, content)

    async def delete(self, subject: str) -> None:
        purge = partial(self._client.jsm(timeout=5 * TIMEOUT_S).purge_stream, subjects.FILE_STREAM, subject=subject)
        await persistently("delete a staged file", purge)

    async def _create(self) -> None:
        manager = self._client.jsm()
        await manager.add_stream(
            name=subjects.FILE_STREAM,
            subjects=[subjects.chunk("*", "*"), subjects.receipt("*", "*")],
            num_replicas=(await manager.stream_info(subjects.LOG_STREAM)).config.num_replicas,
            max_msgs_per_subject=1,
            allow_direct=True,
        )
        self._exists = True
