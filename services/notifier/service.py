"""The notifier's process. It logs in as the projector does to the log's account, where it can only read and ask."""

import logging
import socket
import time
from contextlib import ExitStack, closing
from pathlib import Path

import anyio
from nats.aio.client import Client

from jobtrail.events import subjects
from jobtrail.events.commit import Chain
from jobtrail.events.errors import LogDamaged, Refused
from jobtrail.events.ids import JobId, Span, now_us
from jobtrail.events.internal_queries import Question
from jobtrail.events.profile import ServiceProfile
from jobtrail.events.queries import JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.clock import PoolClock
from jobtrail.events.transport.log import Log
from jobtrail.services.notifier import receivers
from jobtrail.services.notifier.fold import Fold, Start
from jobtrail.services.notifier.outbox import Outbox
from jobtrail.services.notifier.sender import Sender
from jobtrail.services.notifier.store import Store
from jobtrail.services.runtime import beacon, internal_queries, notifier_report, presence
from jobtrail.services.runtime.bus_failover import stay_with_the_majority
from jobtrail.services.runtime.home import locked

_POLL_S = 0.5
_IDLE_SAVE_S = 30
_REPORT_S = 2
_PATIENCE_S = 5

_log = logging.getLogger(__name__)


async def serve(profile: ServiceProfile, folder: Path) -> None:
    receivers.take_over_logging()
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / "lock", patience_s=0))
        except BlockingIOError:
            raise Refused("conflict", f"another notifier is already using {folder}") from None
        store = stack.enter_context(closing(Store(folder)))
        async with connected(profile.log) as client, anyio.create_task_group() as tasks:
            tasks.start_soon(stay_with_the_majority, client)
            tasks.start_soon(presence.Announcer(client, "notifier", folder).run)
            log = Log(client)
            fold = await _resume(log, store)
            sender = Sender(fold, store)
            tasks.start_soon(sender.run)
            tasks.start_soon(_keep_reporting, client, fold, sender, folder)
            await _follow(client, log, fold, store)


async def _resume(log: Log, store: Store) -> Fold:
    if saved := store.load():
        try:
            await log.check(saved.tip)
            return saved
        except LogDamaged:
            _log.warning("the log is not the one that was being followed, as after a restore; beginning anew")
            store.clear()
    fold = Fold(Start(await log.tail(), now_us()), Outbox())
    store.save(fold)
    return fold


async def _follow(client: Client, log: Log, fold: Fold, store: Store) -> None:
    chain, saved_s, was_on = Chain(fold.tip), time.monotonic(), None
    while True:
        async for entries in log.read(chain, await log.tail()):
            owners = {jobs.submission: await _owner(client, jobs) for jobs in fold.strangers(entries)}
            fold.apply(entries, chain.settled, {number: owner for number, owner in owners.items() if owner})
            store.save_changes(fold)
            if time.monotonic() > saved_s + _IDLE_SAVE_S:
                store.save(fold)
                saved_s = time.monotonic()
        if (is_on := fold.settings is not None) != was_on:
            _log.info("following the log" if is_on else "the policy has no [notifications]; waiting for one that has")
            was_on = is_on
        await anyio.sleep(_POLL_S)


async def _owner(client: Client, jobs: Span) -> str | None:
    question = Question("", JobsQuery(Selector((str(JobId(jobs.submission, jobs.first)),))))
    while True:
        try:
            page = await internal_queries.ask(client, subjects.ASK_PROJECTOR, question, JobsPage, _PATIENCE_S)
            return page.runs[0].owner if page.runs else None
        except Refused as refusal:
            if refusal.code == "not_found":
                return None
            _log.warning("cannot learn who owns %s: %s", jobs, refusal)
            await anyio.sleep(_PATIENCE_S)


async def _keep_reporting(client: Client, fold: Fold, sender: Sender, folder: Path) -> None:
    """Tells the leader that this notifier runs, and its own machine what goes wrong, both for `status`."""
    clock, reported, checked = PoolClock(), None, None
    faults: list[str] = []
    while True:
        await beacon.leader(client, _REPORT_S, clock, notifier_report.part_name(socket.gethostname()))
        if faults or checked != fold.settings:
            checked = fold.settings
            faults = await anyio.to_thread.run_sync(receivers.faults, checked) if checked else []
        if (troubles := faults or sender.failures) != reported:
            for fault in faults:
                _log.warning("%s", fault)
            notifier_report.write(folder, troubles)
            reported = troubles
        await anyio.sleep(_REPORT_S)
