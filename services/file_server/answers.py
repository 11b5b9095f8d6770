"""Answers each request to the file store. The controller says who may reach whose files."""

import asyncio
import time
from typing import assert_never

from nats.aio.client import Client

from jobtrail.events import limits
from jobtrail.events import staged_files as wire
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import AttemptId
from jobtrail.events.internal_queries import FileTerms, FileTermsQuery, StagedQuery, StagedSubmissions
from jobtrail.events.transfers import check_plain_name, is_chunk_name
from jobtrail.events.transport.file_stream import FileStream
from jobtrail.services.file_server.account import Account, Receipt
from jobtrail.services.file_server.deliveries import Deliveries
from jobtrail.services.file_server.keeper import Keeper
from jobtrail.services.runtime import internal_queries
from jobtrail.services.runtime.home import Home
from jobtrail.staging.store import manifest_in

_ASK_S = 2.0
_TERMS_TRUSTED_S = 2.0


class Answers:
    def __init__(self, back: Client) -> None:
        self.keeper = Keeper(FileStream(back), self._live, Home.current().store)
        self._back = back
        self._deliveries = Deliveries(self._live)
        self._terms: dict[tuple[str, AttemptId | None, str | None], FileTerms] = {}
        self._terms_due_s = 0.0

    async def to(self, login: str, request: wire.FileRequest) -> wire.FileReply:
        """The reply to a request. Raises Refused."""
        match request:
            case wire.AskAllowance():
                return wire.Allowance((await self._ask_terms(login)).allowance_bytes)
            case wire.Begin():
                return await self._begin(login, request)
            case wire.Put():
                await self.keeper.put(*self.keeper.upload_of(login, request.manifest), request.content)
                return wire.Done()
            case wire.Finish():
                return await self._finish(login, request.manifest)
            case wire.Get():
                return await self._get(login, request)
            case wire.Release():
                return await self._release(login, request)
            case wire.ListReturns():
                if len(request.jobs) > wire.JOBS_PER_REQUEST:
                    raise Invalid(f"ask for the outputs of at most {wire.JOBS_PER_REQUEST} jobs at once")
                _, account = await self._reach(login, owner=request.owner)
                return wire.Returns([it.as_return() for job in request.jobs for it in account.of_job(job, "outputs")])
            case wire.FindSaved():
                _, account = await self._reach(login, request.attempt)
                return wire.Returns([it.as_return() for it in account.of_job(request.attempt.job, "saved")[-1:]])
            case wire.AwaitReturns():
                check_plain_name("a courier", request.courier)
                terms, account = await self._reach(login)
                return await self._deliveries.returns(terms.owner, account, request)
            case wire.AwaitDelivery():
                terms, account = await self._reach(login, request.attempt)
                return await self._deliveries.delivery(terms.owner, account, request.manifest)
        assert_never(request)

    async def _begin(self, login: str, request: wire.Begin) -> wire.Lacking:
        if (request.purpose == "inputs") != (request.attempt is None):
            raise Invalid("users store inputs, and nodes the files of their attempts")
        terms, name = await self._ask_terms(login, request.attempt), wire.chunk_name(request.manifest)
        chunks = await asyncio.to_thread(_chunks_in, request.manifest)
        if courier := terms.courier if request.attempt else request.courier:
            check_plain_name("a courier", courier)
        receipt = Receipt(name, request.purpose, (name, *chunks), terms.now_us, request.attempt, terms.node, courier)
        upload = await self.keeper.begin(login, terms, receipt, request.manifest)
        needs_courier = bool(request.courier) and self._deliveries.couriers.want(terms.owner, request.courier or "")
        return wire.Lacking([chunk for chunk in chunks if chunk in upload.lacking], needs_courier)

    async def _finish(self, login: str, manifest: str) -> wire.Done:
        owner, upload = self.keeper.upload_of(login, manifest)
        await self.keeper.finish(owner, upload)
        self._deliveries.announce(owner)
        return wire.Done()

    async def _get(self, login: str, request: wire.Get) -> wire.Chunk:
        terms, account = await self._reach(login, request.attempt, request.owner)
        if request.attempt:
            readable = (account.receipts.get(terms.inputs or ""), *account.of_job(request.attempt.job, "saved"))
            if not any(receipt and request.name in receipt.chunks for receipt in readable):
                raise Refused("not_found", "the file store no longer has it")
        return wire.Chunk(await self.keeper.read(terms.owner, request.name))

    async def _release(self, login: str, request: wire.Release) -> wire.Done:
        terms, account = await self._reach(login)
        if receipt := account.receipts.get(request.manifest):
            if error := request.error[: limits.REASON_CHARS]:
                self._deliveries.couriers.note_error(terms.owner, receipt.courier or "", receipt.manifest, error)
            else:
                await self.keeper.release(terms.owner, receipt)
            self._deliveries.announce(terms.owner)
        return wire.Done()

    async def _reach(
        self, login: str, attempt: AttemptId | None = None, owner: str | None = None
    ) -> tuple[FileTerms, Account]:
        """The account that the login may reach. The controller is not asked anew for every chunk."""
        if time.monotonic() > self._terms_due_s:
            self._terms, self._terms_due_s = {}, time.monotonic() + _TERMS_TRUSTED_S
        terms = self._terms.get(key := (login, attempt, owner)) or await self._ask_terms(*key)
        self._terms[key] = terms
        return terms, await self.keeper.account(terms.owner)

    async def _ask_terms(self, login: str, attempt: AttemptId | None = None, owner: str | None = None) -> FileTerms:
        query = FileTermsQuery(attempt, owner)
        return await internal_queries.ask_controller(self._back, login, query, FileTerms, _ASK_S)

    async def _live(self, owner: str) -> StagedSubmissions:
        return await internal_queries.ask_controller(self._back, "", StagedQuery(owner), StagedSubmissions, _ASK_S)


def _chunks_in(manifest: bytes) -> list[str]:
    """The manifest's chunks, each once, in the order of the files. Raises Invalid."""
    names = list(dict.fromkeys(name for chunks in manifest_in(manifest).files() for name in chunks))
    if not all(is_chunk_name(name) and 0 < wire.chunk_size(name) <= wire.CHUNK_BYTES for name in names):
        raise Invalid("a manifest names something that is no chunk")
    return names
