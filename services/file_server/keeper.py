"""Keeps every owner's files within their allowance, and the store within its size and its disk."""

import asyncio
import shutil
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from jobtrail.events import limits, subjects
from jobtrail.events.errors import Refused
from jobtrail.events.internal_queries import FileTerms, StagedSubmissions
from jobtrail.events.staged_files import chunk_name
from jobtrail.events.transport.file_stream import FileStream
from jobtrail.services.file_server.account import Account, Receipt, Removal, Upload, cost_bytes
from jobtrail.staging.concurrency import for_each

_UPLOAD_SILENCE_S = 120  # after which its room is given up
_MOST_RESERVE_BYTES = 1024 * limits.MIB  # of the bus's disk, which is left to the log
_RESERVED_SHARE = 0.1
_FREED_AHEAD_SHARE = 0.1  # of an allowance, so that a full one is not searched for each upload


class Keeper:
    def __init__(self, stream: FileStream, live: Callable[[str], Awaitable[StagedSubmissions]], disk: Path) -> None:
        """`live` asks the controller for an owner's submissions. `disk` is the bus's store, if this machine has it."""
        self._stream, self._live, self._disk = stream, live, disk
        self._accounts: dict[str, Account] = {}
        self._loading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._senders: dict[tuple[str, str], str] = {}
        """The owner of each upload under way, by the login that sends it and its manifest."""
        self._allotting = asyncio.Lock()
        """Held to take room and to free it, so that no upload counts on a chunk that is being deleted."""

    async def account(self, owner: str) -> Account:
        async with self._loading[owner]:
            if owner not in self._accounts:
                self._accounts[owner] = await self._load(owner)
        return self._accounts[owner]

    async def begin(self, login: str, terms: FileTerms, receipt: Receipt, manifest: bytes) -> Upload:
        """Takes the room for an upload, and stores its manifest. Raises Refused if there is none."""
        account = await self.account(terms.owner)
        async with self._allotting:
            self._forget_silent_uploads()
            await self._fit_allowance(terms, account, receipt.chunks)
            await self._fit_store(terms, account, receipt.chunks)
            lacking = set(receipt.chunks) - account.chunks
            upload = account.uploads[receipt.manifest] = Upload(receipt, lacking, time.monotonic())
            self._senders[login, receipt.manifest] = terms.owner
        await self.put(terms.owner, upload, manifest)
        return upload

    def upload_of(self, login: str, manifest: str) -> tuple[str, Upload]:
        """The upload that the login has begun, with its owner. Raises Refused."""
        owner = self._senders.get((login, manifest))
        if not (owner and (upload := self._accounts[owner].uploads.get(manifest))):
            raise Refused("not_found", "no such upload has begun")
        return owner, upload

    async def put(self, owner: str, upload: Upload, content: bytes) -> None:
        """Stores a chunk under the name that its content gives it, if the upload lacks that one."""
        upload.heard_s = time.monotonic()
        if (name := await asyncio.to_thread(chunk_name, content)) in upload.lacking:
            await self._stream.write(subjects.chunk(owner, name), content)
            self._accounts[owner].add_chunk(name)

    async def finish(self, owner: str, upload: Upload) -> None:
        account, receipt = self._accounts[owner], upload.receipt
        if upload.lacking:
            raise Refused("conflict", "a file was damaged on its way to the file store; send it again")
        if receipt.manifest not in account.receipts:  # else a restarted worker has sent its outputs again
            await self._record(owner, receipt)
        account.uploads.pop(receipt.manifest, None)
        for earlier in account.of_job(receipt.attempt.job, "saved") if receipt.attempt else ():
            if receipt.purpose == "saved" and earlier.manifest != receipt.manifest:
                await self.release(owner, earlier)

    async def release(self, owner: str, receipt: Receipt) -> None:
        if not receipt.is_released:
            await self._record(owner, replace(receipt, is_released=True))

    async def read(self, owner: str, name: str) -> bytes:
        """The content that an owner has stored under a name. Raises Refused."""
        account = await self.account(owner)
        if name in account.chunks:
            content = await self._stream.read(subjects.chunk(owner, name))
            if content and await asyncio.to_thread(chunk_name, content) == name:
                return content
            account.drop_chunk(name)  # so that the next upload that has it stores it anew
        raise Refused("not_found", "the file store no longer has it")

    async def expire(self) -> None:
        for owner in await self._owners():
            account = await self.account(owner)
            async with self._allotting:
                self._forget_silent_uploads()
                await self._remove(owner, account.expired(await self._live(owner)))

    async def _load(self, owner: str) -> Account:
        account = Account()
        async for subject in self._stream.subjects(subjects.chunk(owner, "*")):
            account.add_chunk(subject.rpartition(".")[2])

        async def read_receipt(subject: str) -> None:
            if content := await self._stream.read(subject):
                account.add_receipt(msgspec.msgpack.decode(content, type=Receipt))

        await for_each([subject async for subject in self._stream.subjects(subjects.receipt(owner, "*"))], read_receipt)
        return account

    async def _owners(self) -> set[str]:
        chunks = self._stream.subjects(subjects.chunk("*", "*"))
        return {subjects.sender(subject.rpartition(".")[0]) async for subject in chunks}

    async def _record(self, owner: str, receipt: Receipt) -> None:
        await self._stream.write(subjects.receipt(owner, receipt.manifest), msgspec.msgpack.encode(receipt))
        self._accounts[owner].add_receipt(receipt)

    async def _fit_allowance(self, terms: FileTerms, account: Account, chunks: tuple[str, ...]) -> None:
        added_bytes = account.added_bytes(chunks)
        if (excess_bytes := account.used_bytes + added_bytes - terms.allowance_bytes) <= 0:
            return
        wanted_bytes = excess_bytes + _FREED_AHEAD_SHARE * terms.allowance_bytes
        removal = account.room(wanted_bytes, await self._live(terms.owner), spared=chunks)
        if (freed_bytes := cost_bytes(removal.chunks)) < excess_bytes:
            raise Refused(
                "forbidden",
                f"{terms.owner} may have {_mib(terms.allowance_bytes)} of staged files, and those of jobs that have "
                f"not ended or been fetched take {_mib(account.used_bytes - freed_bytes)}; {_mib(added_bytes)} more do "
                "not fit. Let jobs end, `jobtrail fetch` their outputs, or ask for a higher max_stored",
            )
        await self._remove(terms.owner, removal)

    async def _fit_store(self, terms: FileTerms, account: Account, chunks: tuple[str, ...]) -> None:
        added_bytes = account.added_bytes(chunks)
        if await self._free_bytes(terms) >= added_bytes:
            return
        for owner in await self._owners():
            spare = (await self.account(owner)).room(float("inf"), await self._live(owner), spared=chunks)
            await self._remove(owner, spare)
        if (free_bytes := await self._free_bytes(terms)) < added_bytes:
            raise Refused(
                "full",
                f"the file store is full: {_mib(max(free_bytes, 0))} are free, and {_mib(added_bytes)} are needed. "
                "Let jobs end, `jobtrail fetch` their outputs, or ask for more disk or a higher file_store",
            )

    async def _free_bytes(self, terms: FileTerms) -> int:
        free_bytes = terms.store_bytes - await self._stream.size_bytes()
        if self._disk.is_dir():
            disk = shutil.disk_usage(self._disk)
            free_bytes = min(free_bytes, disk.free - min(_MOST_RESERVE_BYTES, round(_RESERVED_SHARE * disk.total)))
        return free_bytes - sum(account.awaited_bytes for account in self._accounts.values())

    async def _remove(self, owner: str, removal: Removal) -> None:
        """Receipts go first, so that a crash leaves none without its chunks."""
        account = self._accounts[owner]
        for receipt in removal.receipts:
            account.drop_receipt(receipt.manifest)
            await self._stream.delete(subjects.receipt(owner, receipt.manifest))
        for name in removal.chunks:
            account.drop_chunk(name)
            await self._stream.delete(subjects.chunk(owner, name))

    def _forget_silent_uploads(self) -> None:
        since_s = time.monotonic() - _UPLOAD_SILENCE_S
        for account in self._accounts.values():
            account.uploads = {name: upload for name, upload in account.uploads.items() if upload.heard_s > since_s}
        self._senders = {
            (login, manifest): owner
            for (login, manifest), owner in self._senders.items()
            if manifest in self._accounts[owner].uploads
        }


def _mib(size_bytes: int) -> str:
    return f"{size_bytes / limits.MIB:,.1f} MiB"
