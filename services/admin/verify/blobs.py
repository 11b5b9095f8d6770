"""Reads every stored script and environment, and says which jobs need one that cannot be read."""

import re
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct
from nats.aio.client import Client
from nats.js.errors import APIError, NotFoundError

from jobtrail.events import subjects
from jobtrail.events.ids import JobId, Span, abbreviated, merged, now_us
from jobtrail.events.transport.jetstream import TIMEOUT_S, ErrorReport, message_after, persistently, stored_message
from jobtrail.projections.memory.jobs import Queue

_MOST_NAMED = 20
_SUBJECT = re.compile(r"jobtrail\.blob\.[^.\s]+\.[0-9a-f]{32}(-[0-9]+)?")


class Missing(Struct, frozen=True):
    """The blobs that a queue needs and that cannot be read."""

    jobs: list[Span] = []
    """The jobs that have not ended, and need a blob that is not there."""
    for_resubmit: int = 0
    """The number of other blobs that are not there, and that a `resubmit` could still ask for."""

    @property
    def first_job(self) -> JobId:
        return JobId(self.jobs[0].submission, self.jobs[0].first)

    @property
    def cause(self) -> str:
        named = abbreviated(self.jobs, _MOST_NAMED)
        return f"a script or an environment cannot be read for jobs that have not ended: {named}"

    @property
    def notes(self) -> list[str]:
        if not self.for_resubmit:
            return []
        return [f"`resubmit` may fail, as ended jobs lack {self.for_resubmit:,} of their scripts and environments"]


def is_blob(subject: str) -> bool:
    """Whether the subject has the form of a blob's.

    The bus's checksum leaves out the subject's length. If that is damaged, it gives a subject that nobody stored.
    """
    return bool(_SUBJECT.fullmatch(subject))


def missing(queue: Queue, readable: Collection[str]) -> Missing:
    """What the queue lacks, if the blobs with these subjects are all that can be read."""
    lacking = {subject: spans for subject, spans in _needs(queue).items() if subject not in readable}
    # Of ended jobs' blobs the queue knows the names, and not the owners.
    accounted_for = {subject.rpartition(".")[2] for subject in (*readable, *lacking)}
    jobs = merged({span for spans in lacking.values() for span in spans})
    return Missing(jobs, len(queue.needed_blobs(now_us()) - accounted_for))


def _needs(queue: Queue) -> dict[str, list[Span]]:
    """By its subject, the jobs that have not ended and need each blob."""
    needs: dict[str, list[Span]] = {}
    for submission in queue.submissions.values():
        for first, last, job in submission.live.runs:
            for name in submission.specs[job.spec_at].blobs:
                needs.setdefault(subjects.blob(submission.owner, name), []).append(Span(submission.id, first, last))
    return needs


async def read_all(client: Client, queue: Queue) -> AsyncIterator[tuple[str, bytes]]:
    """The subject and content of each blob that the bus can read.

    The bus reports a failed read as "no message", so a walk from each to the next would end at the first bad one.
    This asks for each by its sequence.
    """
    state = await persistently("list blobs", partial(_state, client))
    deleted, seen = set(state.deleted), set()
    for sequence in range(max(state.first_seq, 1), state.last_seq + 1):
        if sequence not in deleted and (blob := await persistently("read a blob", partial(_at, client, sequence))):
            subject, _ = blob
            seen.add(subject)
            yield blob
    # One that was stored again meanwhile has moved to the end.
    sequence = state.last_seq
    while message := await message_after(client, subjects.BLOB_STREAM, subjects.BLOBS, sequence):
        if is_blob(message.subject):
            seen.add(message.subject)
            yield message.subject, message.data
        sequence = message.seq
    # A "no" may have come from a server that had just been replaced.
    for subject in _needs(queue).keys() - seen:
        if (content := await stored_message(client, subjects.BLOB_STREAM, subject=subject)) is not None:
            yield subject, content


class _State(Struct):
    first_seq: int = 0
    last_seq: int = 0
    deleted: list[int] = []


class _InfoReply(Struct):
    state: _State = msgspec.field(default_factory=_State)
    error: ErrorReport | None = None


async def _state(client: Client) -> _State:
    api = f"$JS.API.STREAM.INFO.{subjects.BLOB_STREAM}"
    answer = await client.request(api, b'{"deleted_details":true}', 5 * TIMEOUT_S)
    reply = msgspec.json.decode(answer.data, type=_InfoReply)
    if reply.error:
        raise APIError(code=reply.error.code, description=reply.error.description)
    return reply.state


async def _at(client: Client, sequence: int) -> tuple[str, bytes] | None:
    with suppress(NotFoundError):
        message = await client.jsm(timeout=5 * TIMEOUT_S).get_msg(subjects.BLOB_STREAM, sequence)
        if message.subject and is_blob(message.subject):
            return message.subject, message.data or b""
    return None
