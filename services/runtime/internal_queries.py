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
from jobtrail.events.internal_queries import Blockers, Question
from jobtrail.events.queries import Answer, Clocks, JobsPage, StateAnswer
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.clock import PoolClock, Reading, uptime_us

A = TypeVar("A", bound=Answer)


decode_question = msgspec.json.Decoder(Question).decode
_decode_answer = msgspec.json.Decoder(Blockers | StateAnswer | Clocks | JobsPage | Refusal).decode


async def ask(client: Client, subject: str, question: Question, kind: type[A], timeout_s: float) -> A:
    try:
        reply = await client.request(subject, msgspec.json.encode(question), timeout_s)
    except BUS_ERRORS:
        service = subject.rpartition(".")[2]
        raise Refused("unavailable", f"the {service} does not answer; see `jobtrail status`") from None
    answer = _decode_answer(reply.data)
    if isinstance(answer, Refusal):
        raise answer.error()
    assert isinstance(answer, kind)
    return answer


async def leader(client: Client, timeout_s: float, clock: PoolClock | None = None, part: str = "") -> str | None:
    """The writer id of the controller that leads, if one answers its beacon in time.

    Given a clock, the leader is told what it shows as that of `part`, and the clock learns the pool's time.
    """
    asked_us = uptime_us()
    try:
        headers = clock.reading(part).headers if clock else None
        reply = await client.request(subjects.BEACON, b"", timeout_s, headers=headers)
    except BUS_ERRORS:
        return None
    if clock:
        clock.learn(Reading.of(reply), asked_us)
    return reply.data.decode()
