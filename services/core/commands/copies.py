"""Tells a new command from a copy of one that was decided, as clients send theirs until they have an answer."""

import hashlib

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.blob_names import without_size
from jobtrail.events.commands import Command, Outcome, Reply, SetClock, Submit, issued_us
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import SECOND_US
from jobtrail.projections.memory.receipts import WINDOW_US, Receipts
from jobtrail.services.core.commands.ended_jobs import Lookup

_canonical = msgspec.json.Encoder(order="deterministic").encode


class SentCommand(Struct, gc=False):
    """A command, with all else that the core must know to decide on it."""

    actor: str
    command: Command
    lookup: Lookup | None = None
    """For a command that takes ended jobs."""
    spool: int | None = None
    """Its sequence in the spool, if it came that way."""
    age_s: int | None = None
    """How long ago it was first sent, if its sender says."""
    digest: str = ""
    """A hash of the command, which its copies have too. Empty if it has no id, and so no copies."""

    def __post_init__(self) -> None:
        if self.command.id is not None:
            self.digest = hashlib.blake2b(_canonical(_as_digested(self.command)), digest_size=8).hexdigest()


def earlier_reply(receipts: Receipts, sent: SentCommand) -> Reply | None:
    """The reply that a copy of the command got, if one was decided.

    Raises Refused if its id is used and that reply cannot be given again.
    """
    if (command_id := sent.command.id) is None:
        return None
    if receipt := receipts.find(sent.actor, command_id):
        if sent.spool:  # which must be on record, and a second record of the outcome would read as a second command
            fate = f"applied at {receipt.reply.position}" if isinstance(receipt.reply, Outcome) else "refused before"
            raise Refused("conflict", f"a command with the id {command_id} was {fate}")
        if receipt.digest != sent.digest:
            raise Refused("conflict", f"the id {command_id} was already used for a different command")
        return receipt.reply
    if receipts.has_forgotten(sent.actor, command_id):
        raise Invalid("the command's id is older than the outcomes that are kept; see the history, and use a new id")
    return None


def check_fresh(sent: SentCommand, now_us: int, skew_us: int) -> None:
    """Refuses a command so old that a copy of it may have been decided and forgotten.

    Its sender's word on its age needs no clock to be right. Without that, the time in its id must be near the pool's,
    or near that of the leader's wall clock, which is `skew_us` ahead. A spooled command may be of any age.
    """
    if sent.spool and sent.command.dry_run:
        raise Invalid("a dry run cannot be spooled, as nobody would get its answer")
    if sent.spool and isinstance(sent.command, SetClock):
        raise Invalid("the clock cannot be set through the spool, as nobody can say which machine will lead then")
    if sent.command.id is None:
        return
    ahead_us = issued_us(sent.command.id) - now_us
    if sent.spool:
        return
    minutes, way_out = limits.COMMAND_ID_WINDOW_S // 60, "see in the history whether it was applied"
    if sent.age_s is not None:
        if sent.age_s * SECOND_US > WINDOW_US:
            raise Invalid(f"the command was first sent over {minutes} minutes ago; {way_out}, and send it anew")
    elif min(abs(ahead_us), abs(ahead_us - skew_us)) > WINDOW_US:
        raise Invalid(
            f"the time in the command's id is more than {minutes} minutes from the pool's; "
            f"check this machine's clock, or {way_out} and send it under a new id"
        )


def _as_digested(command: Command) -> Command:
    """The command with its blobs named without their sizes.

    Earlier releases named them so, and a copy may reach us after one of them has decided it.
    """
    if not isinstance(command, Submit):
        return command
    spec = command.spec
    environment = without_size(spec.environment) if spec.environment else spec.environment
    script = without_size(spec.script) if spec.script else spec.script
    return replace(command, spec=replace(spec, environment=environment, script=script))
