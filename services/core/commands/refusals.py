"""Which refused commands go into the log. The log is for ever, so nobody may fill it by being refused."""

from collections import OrderedDict

from msgspec import Struct

from jobtrail.events import limits
from jobtrail.events.catalog import CommandRefused
from jobtrail.events.commands import Command, Refusal
from jobtrail.events.ids import SECOND_US
from jobtrail.services.core.commands.dispatch import name_of, selector_text

BURST = 20
INTERVAL_US = 30 * SECOND_US

_NOT_A_VERDICT = ("missing_blob", "busy", "unavailable")
_MOST_REMEMBERED = 5000


class _Allowance(Struct):
    """One sender's rate limit on recorded refusals: `BURST` at once, and then one each `INTERVAL_US`."""

    spent_until_us: int = 0
    unrecorded: int = 0


class Refusals:
    """Each sender's allowance, and the latest refusals, with which copies of their commands are answered."""

    def __init__(self) -> None:
        self._allowances: dict[str, _Allowance] = {}
        self._remembered: OrderedDict[tuple[str, str], Refusal] = OrderedDict()

    def remember(self, actor: str, digest: str, refusal: Refusal) -> None:
        """Keeps a refusal for the copies of its command, in case the log does not get it."""
        self._remembered[actor, digest] = refusal
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.popitem(last=False)

    def earlier(self, actor: str, digest: str) -> Refusal | None:
        return self._remembered.get((actor, digest))

    def shift(self, step_us: int) -> None:
        """Follows a step of the pool's clock."""
        for allowance in self._allowances.values():
            allowance.spent_until_us += step_us

    def event(
        self, actor: str, command: Command | None, refusal: Refusal, now_us: int, spool: int | None = None
    ) -> CommandRefused | None:
        """The event that records the refusal, or None if it is not to be recorded.

        `command` is None if it could not be read. A spooled one is always recorded, as it gets no other answer.
        """
        allowance = self._allowances.setdefault(actor, _Allowance())
        if not spool:
            if refusal.code in _NOT_A_VERDICT or (command and command.dry_run):
                return None
            if allowance.spent_until_us > now_us + (BURST - 1) * INTERVAL_US:
                allowance.unrecorded += 1
                return None
            allowance.spent_until_us = max(allowance.spent_until_us, now_us) + INTERVAL_US
        unrecorded, allowance.unrecorded = allowance.unrecorded, 0
        return CommandRefused(
            command=name_of(command) if command else "",
            code=refusal.code,
            causes=refusal.causes,
            selector=selector_text(command)[: limits.REASON_CHARS] if command else "",
            host=command.host[: limits.NAME_CHARS] if command else "",
            unrecorded=unrecorded,
            spool=spool,
            actor=actor,
            reason=refusal.message[: limits.REASON_CHARS],
        )


def is_final(refusal: Refusal) -> bool:
    """Whether the refusal stands for every copy of its command. The others tell the sender to try again."""
    return refusal.code not in (*_NOT_A_VERDICT, "full")
