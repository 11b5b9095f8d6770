"""How the controller and the projector ask each other, in the log's account.

The projector is the front door for every query, and passes on those that only the scheduling state can answer. The
controller asks back for the ended jobs that a resubmit names.
"""

from typing import TypeVar

import msgspec
from nats.aio.client import Client

from jobtrail.events import subjects
from jobtrail.events.commands import Refusal
from jobtrail.events.errors import Refused
from jobtrail.events.formats import protocol
from jobtrail.events.formats.protocol import TolerantDecoder
from jobtrail.events.internal_queries import (
    Blockers,
    FileTerms,
    InternalQuery,
    LoginsCopy,
    Noted,
    Question,
    StagedSubmissions,
    Uses,
)
from jobtrail.events.queries import Answer, Clocks, JobsPage, Script, StateAnswer
from jobtrail.events.transport.bus import BUS_ERRORS

A = TypeVar("A", bound=Answer)


decode_question = msgspec.json.Decoder(Question).decode
_answers: TolerantDecoder[Answer | Refusal] = TolerantDecoder(
    Blockers | Uses | StateAnswer | Clocks | JobsPage | Script | FileTerms | Noted | StagedSubmissions | LoginsCopy
    | Refusal
)  # fmt: skip


async def ask(client: Client, subject: str, question: Question, kind: type[A], timeout_s: float) -> A:
    try:
        reply = await client.request(subject, msgspec.json.encode(question), timeout_s, headers=protocol.HEADERS)
    except BUS_ERRORS:
        service = subject.rpartition(".")[2]
        raise Refused("unavailable", f"the {service} does not answer; see `jobtrail status`") from None
    answer = _answers.decode(reply.data)
    if isinstance(answer, Refusal):
        raise answer.error()
    assert isinstance(answer, kind)
    return answer


async def ask_controller(client: Client, actor: str, query: InternalQuery, kind: type[A], timeout_s: float) -> A:
    return await ask(client, subjects.ASK_CONTROLLER, Question(actor, query), kind, timeout_s)
