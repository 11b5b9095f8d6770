"""What a command needs from the bus before the core can decide on it: its blobs stored, or ended jobs looked up."""

import time

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace
from nats.aio.client import Client

from jobtrail.events import limits, subjects
from jobtrail.events.commands import Command, Refusal, Reply, Resubmit, Submit
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.internal_queries import Question
from jobtrail.events.queries import JobsPage, JobsQuery
from jobtrail.events.spec import check_environment
from jobtrail.events.steps import Steps
from jobtrail.services.controller.blob_keeper import BlobKeeper
from jobtrail.services.core.commands.copies import SentCommand
from jobtrail.services.core.commands.decision import Decision
from jobtrail.services.core.commands.selection import owners_reached
from jobtrail.services.core.commands.submit import Originals
from jobtrail.services.runtime import internal_queries
from jobtrail.services.runtime.requests import Caller

_LOOKUP_TIMEOUT_S = 10
_ABANDONED_S = 10  # with no copy for this long, a command's sender has gone
_SPOOLED_WHERE_PAGES = 10  # pages of a search by `where`, for which every later spooled command waits
_ENDED_BADLY = ("failed", "removed")


class CommandRequest(Struct, gc=False):
    """A command on its way through the controller, one for all its copies."""

    sent: SentCommand
    reply_to: set[Caller]
    contents: dict[str, bytes] = field(default_factory=dict)
    """The blobs that came with it, by name, until they are stored."""
    pinned: list[tuple[str, str]] = field(default_factory=list)
    """The owner and the name of each blob that it keeps from deletion."""
    refusal: Refusal | None = None
    """Why it was declined on its way, if it was."""
    heard_s: float = field(default_factory=time.monotonic)
    """When its latest copy came."""
    deciding: Steps[Decision | Reply] | None = None
    """The steps of its decision, while that is paused."""
    payload: bytes = b""


class Preparer:
    """Does the I/O that a command needs before its round."""

    def __init__(self, back: Client, keeper: BlobKeeper) -> None:
        self._back, self._keeper = back, keeper

    def named(self, actor: str, command: Command) -> tuple[Command, dict[str, bytes]]:
        """The command with names in place of its environment and its script, and the content of each name.

        Raises Invalid.
        """
        if not isinstance(command, Submit) or (command.env is None and command.script is None):
            return command, {}
        if len(command.script or b"") > limits.SCRIPT_BYTES:
            raise Invalid(f"the script is larger than the limit of {limits.SCRIPT_BYTES:,} bytes")
        inline = {} if command.script is None else {"script": command.script}
        if command.env is not None:
            check_environment(command.env)
            inline["environment"] = msgspec.json.encode(command.env, order="deterministic")
        if command.dry_run:
            names, contents = dict.fromkeys(inline), {}
        else:
            names = {kind: self._keeper.name(actor, content) for kind, content in inline.items()}
            contents = {name: inline[kind] for kind, name in names.items() if name}
        return replace(command, env=None, script=None, spec=replace(command.spec, **names)), contents

    def is_ready(self, request: CommandRequest) -> bool:
        """Whether the request needs no `prepare`. Either way its blobs are pinned from now on."""
        actor, command = request.sent.actor, request.sent.command
        if not isinstance(command, Submit):
            return not isinstance(command, Resubmit)
        are_stored = [self._pin(request, actor, name) for name in command.spec.blobs]
        return all(are_stored)

    async def prepare(self, request: CommandRequest) -> None:
        """Stores a submit's blobs, or looks up the jobs of a resubmit. Raises Refused."""
        actor, command = request.sent.actor, request.sent.command
        if isinstance(command, Resubmit):
            request.sent.originals = await self._look_up_originals(request, command)
            return
        for _, name in request.pinned:
            if name in request.contents:
                await self._keeper.store(actor, name, request.contents[name])
            elif not await self._keeper.has(actor, name):
                raise Refused(
                    "missing_blob", "you have stored no such environment or script; send it as `env` or `script`"
                )

    def release(self, request: CommandRequest) -> None:
        """Unpins the request's blobs."""
        for owner, name in request.pinned:
            self._keeper.unpin(owner, name)

    def _pin(self, request: CommandRequest, owner: str, name: str) -> bool:
        request.pinned.append((owner, name))
        return self._keeper.pin(owner, name)

    async def _look_up_originals(self, request: CommandRequest, command: Resubmit) -> Originals:
        actor, selector = request.sent.actor, command.selector
        if not selector and not command.cause:
            raise Invalid("no jobs are selected; give ids, a filter, --all or --cause")
        if not selector.ids and not command.cause:
            selector = replace(selector, users=owners_reached(actor, selector), states=selector.states or _ENDED_BADLY)

        originals: Originals = []
        looked_for: set[tuple[str, str]] = set()
        query = JobsQuery(selector, cause=command.cause)
        pages = 0
        while True:
            pages += 1
            if request.sent.spool and selector.where and pages > _SPOOLED_WHERE_PAGES:
                raise Invalid("--where takes too much work over these jobs for the spool; narrow them, or do without")
            if not request.sent.spool and time.monotonic() - request.heard_s > _ABANDONED_S:
                raise Refused(
                    "busy", f"finding the jobs takes long; send the command every {_ABANDONED_S} s until it ends"
                )
            page = await internal_queries.ask(
                self._back, subjects.ASK_PROJECTOR, Question(actor, query), JobsPage, _LOOKUP_TIMEOUT_S
            )
            originals += [(run, page.specs[run.spec]) for run in page.runs]
            if len(originals) > limits.RANGES_PER_RESUBMIT:
                raise Invalid(f"a resubmit takes at most {limits.RANGES_PER_RESUBMIT:,} ranges of jobs; select fewer")
            for run in page.runs:
                if run.state not in _ENDED_BADLY:
                    continue
                for name in page.specs[run.spec].blobs:
                    if (run.owner, name) in looked_for:
                        continue
                    looked_for.add((run.owner, name))
                    if not (self._pin(request, run.owner, name) or await self._keeper.has(run.owner, name)):
                        raise Refused(
                            "conflict", f"the environment or script of {run.jobs} has expired; submit it anew"
                        )
            if page.next is None:
                return originals
            query = replace(query, selector=page.selector, after=page.next)
