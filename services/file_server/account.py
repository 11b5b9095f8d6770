"""What one owner has in the file store, and what of it may go. It does no I/O.

A *receipt* records a finished upload, and keeps its chunks. It is *needed* while its outputs are undelivered, or while
a job that has not ended may read it. The others stay as a cache, until they expire or their owner needs the room.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from jobtrail.events import limits
from jobtrail.events.ids import SECOND_US, AttemptId, JobId
from jobtrail.events.internal_queries import StagedSubmissions
from jobtrail.events.staged_files import Purpose, Return, chunk_size

_LEAST_COST_BYTES = 4 * limits.KIB  # about what the smallest message costs the bus
_UNSUBMITTED_US = 86_400 * SECOND_US  # after which inputs are no longer kept for a submit, such as a spooled one


class Receipt(Struct, gc=False):
    """A finished upload. It is stored beside its chunks."""

    manifest: str
    purpose: Purpose
    chunks: tuple[str, ...]
    """The manifest is one of them."""
    stored_us: int
    attempt: AttemptId | None = None
    node: str = ""
    courier: str | None = None
    is_released: bool = False

    def as_return(self) -> Return:
        assert self.attempt
        return Return(self.attempt, self.node, self.manifest, self.is_released)


class Upload(Struct, gc=False):
    """An upload under way. Only memory has it."""

    receipt: Receipt
    lacking: set[str]
    heard_s: float


class Removal(NamedTuple):
    """Receipts and chunks that can go together."""

    receipts: list[Receipt]
    chunks: list[str]


def cost_bytes(chunks: Iterable[str]) -> int:
    return sum(max(chunk_size(name), _LEAST_COST_BYTES) for name in chunks)


class Account:
    def __init__(self) -> None:
        self.chunks: set[str] = set()
        self.receipts: dict[str, Receipt] = {}
        self.uploads: dict[str, Upload] = {}
        """Both by the name of the manifest."""
        self.undelivered: dict[str, Receipt] = {}
        self._stored_bytes = 0
        self._of_jobs: dict[JobId, list[Receipt]] = {}

    @property
    def awaited_bytes(self) -> int:
        return cost_bytes(self._awaited())

    @property
    def used_bytes(self) -> int:
        return self._stored_bytes + self.awaited_bytes

    def added_bytes(self, chunks: Iterable[str]) -> int:
        """What it would use more with these."""
        return cost_bytes(set(chunks) - self.chunks - self._awaited())

    def of_job(self, job: JobId, purpose: Purpose) -> list[Receipt]:
        """A job's receipts of one purpose, in the order of the attempts."""
        return [receipt for receipt in self._of_jobs.get(job, ()) if receipt.purpose == purpose]

    def add_chunk(self, name: str) -> None:
        if name not in self.chunks:
            self.chunks.add(name)
            self._stored_bytes += cost_bytes([name])
        for upload in self.uploads.values():
            upload.lacking.discard(name)

    def drop_chunk(self, name: str) -> None:
        if name in self.chunks:
            self.chunks.remove(name)
            self._stored_bytes -= cost_bytes([name])

    def add_receipt(self, receipt: Receipt) -> None:
        """Keeps a receipt, in place of any for the same manifest."""
        self.drop_receipt(receipt.manifest)
        self.receipts[receipt.manifest] = receipt
        if receipt.purpose == "outputs" and not receipt.is_released:
            self.undelivered[receipt.manifest] = receipt
        if receipt.attempt:
            self._of_jobs.setdefault(receipt.attempt.job, []).append(receipt)
            self._of_jobs[receipt.attempt.job].sort(key=lambda each: each.attempt or ())

    def drop_receipt(self, manifest: str) -> None:
        self.undelivered.pop(manifest, None)
        if (receipt := self.receipts.pop(manifest, None)) and receipt.attempt:
            self._of_jobs[receipt.attempt.job].remove(receipt)
            if not self._of_jobs[receipt.attempt.job]:
                del self._of_jobs[receipt.attempt.job]

    def expired(self, live: StagedSubmissions) -> Removal:
        """What is past its time, undelivered or not, and the chunks of uploads that never finished."""
        oldest_us = live.now_us - live.retention_s * SECOND_US
        unread = self._unread(live)
        return self._removal([each for each in unread if each.stored_us <= oldest_us], frozenset(), float("inf"))

    def room(self, wanted_bytes: float, live: StagedSubmissions, spared: Iterable[str] = ()) -> Removal:
        """The oldest of what is not needed, until it frees that much or there is no more. `spared` are chunks."""
        spare = [each for each in self._unread(live) if not _is_awaited(each, live.now_us)]
        return self._removal(spare, frozenset(spared), wanted_bytes)

    def _awaited(self) -> set[str]:
        return {name for upload in self.uploads.values() for name in upload.lacking}

    def _unread(self, live: StagedSubmissions) -> list[Receipt]:
        """The receipts that no job will read, oldest first."""
        inputs, numbers = {each.inputs for each in live.submissions}, {each.number for each in live.submissions}

        def is_read(receipt: Receipt) -> bool:
            if receipt.purpose == "saved" and receipt.attempt and receipt.attempt.submission in numbers:
                return not receipt.is_released
            return receipt.manifest in inputs

        return sorted((each for each in self.receipts.values() if not is_read(each)), key=lambda each: each.stored_us)

    def _removal(self, candidates: list[Receipt], spared: frozenset[str], wanted_bytes: float) -> Removal:
        holders = (*self.receipts.values(), *(upload.receipt for upload in self.uploads.values()))
        uses = Counter(name for receipt in holders for name in receipt.chunks) + Counter(spared)
        removal = Removal([], [name for name in self.chunks if name not in uses])
        wanted_bytes -= cost_bytes(removal.chunks)
        for receipt in candidates:
            if wanted_bytes <= 0:
                break
            uses.subtract(receipt.chunks)
            freed = [name for name in receipt.chunks if not uses[name] and name in self.chunks]
            removal.receipts.append(receipt)
            removal.chunks.extend(freed)
            wanted_bytes -= cost_bytes(freed)
        return removal


def _is_awaited(receipt: Receipt, now_us: int) -> bool:
    """Whether a delivery or a submit is yet to come."""
    if receipt.is_released or receipt.purpose == "saved":
        return False
    return receipt.purpose == "outputs" or now_us - receipt.stored_us < _UNSUBMITTED_US
