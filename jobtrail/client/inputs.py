"""Stores a submission's inputs, so that its jobs can run on a node that does not have their folder."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from jobtrail.client import courier
from jobtrail.client.link import Link
from jobtrail.events import limits
from jobtrail.events.arrays import parts_of
from jobtrail.events.commands import Submit
from jobtrail.events.errors import Error, Invalid, Refused
from jobtrail.events.ids import JobId, Span
from jobtrail.events.placeholders import TASK_ID_PLACEHOLDER, placeholders_in
from jobtrail.events.queries import Filesystems, FilesystemsQuery
from jobtrail.events.spec import JobSpec
from jobtrail.events.staged_files import Allowance, AskAllowance, Done, Manifest, Release, input_key
from jobtrail.events.steps import finished
from jobtrail.events.transfers import is_url
from jobtrail.staging.reading import Found, Reader, summary
from jobtrail.staging.store import FileStore

_GIVEN_BY_THE_POOL = {"submission", "id", "node", TASK_ID_PLACEHOLDER}


@asynccontextmanager
async def stored(link: Link, command: Submit, spans: list[Span]) -> AsyncIterator[tuple[Submit, tuple[str, ...]]]:
    """Gives the command to send, and notes for its submitter. Raises Refused if the inputs must be stored and cannot.

    Jobs that can also copy their files directly have them stored only if some node needs that.
    """
    is_required = _is_required(command)
    if not is_required and (kind := _kind_that_stays(command)):
        has_others = not link.spools and {*await _filesystems(link)} - {command.spec.filesystem}
        note = f"{kind} runs only on nodes that have its folder, as its files cannot be staged"
        yield command, (note,) if has_others else ()
        return
    if not (is_required or await _is_useful(link, command)):
        yield command, ()
        return
    async with AsyncExitStack() as stack:
        try:
            store = await stack.enter_async_context(FileStore(link.profile, link.timeout_s).opened())
            manifest = await _upload(link, store, command, spans)
        except Refused as refusal:
            if is_required:
                raise
            note = f"the jobs stay on nodes that have their folder, and save nothing when evicted, as {refusal}"
            yield command, (note,)
            return
        try:
            yield _with_stored(command, manifest, courier.name()), ()
        finally:
            if not link.spools:  # from now on the log says whether they are needed
                with suppress(Error):
                    await store.ask(Release(manifest), Done)


def check(command: Submit, spans: list[Span]) -> None:
    """For a dry run. Raises Invalid if an input that must be stored is not there."""
    if _is_required(command):
        _list(Reader(), command, spans)


def _is_required(command: Submit) -> bool:
    return any(spec.transfer and spec.transfer.by_store == "always" for spec in _specs(command))


def _kind_that_stays(command: Submit) -> str | None:
    if command.dag:
        return "a DAG"
    return "a job on several nodes" if any(spec.spread for spec in _specs(command)) else None


async def _is_useful(link: Link, command: Submit) -> bool:
    if link.spools:
        return False
    if any(spec.transfer and spec.transfer.saves_on_eviction for spec in _specs(command)):
        return True
    return await _filesystems(link) != [command.spec.filesystem]


async def _filesystems(link: Link) -> list[str | None]:
    try:
        return (await link.ask(FilesystemsQuery(), Filesystems)).names
    except Invalid:  # from a pool of 0.1, which has only the shared one
        return [None]


async def _upload(link: Link, store: FileStore, command: Submit, spans: list[Span]) -> str:
    reader = Reader()
    listings = await asyncio.to_thread(_list, reader, command, spans)
    if reader.size_bytes > (most_bytes := (await store.ask(AskAllowance(), Allowance)).most_bytes):
        raise Invalid(
            f"the inputs take {reader.size_bytes / limits.MIB:,.1f} MiB, and the limit of your staged files is "
            f"{most_bytes // limits.MIB:,} MiB; an admin can raise max_stored"
        )
    try:
        trees = {key: await reader.tree(listing) for key, listing in listings.items()}
        manifest = Manifest(secrets.token_bytes(16), trees)
        uploaded = await store.upload(manifest, reader, "inputs", courier=courier.name())
    except OSError as error:
        raise Invalid(f"cannot read the input {error.filename}: {error.strerror}") from None
    if uploaded.needs_courier:
        courier.start(link.profile)
    return uploaded.manifest


def _list(reader: Reader, command: Submit, spans: list[Span]) -> dict[bytes, list[Found]]:
    listings = {}
    for spec in _jobs_that_differ(command, spans):
        for path in spec.moved_inputs:
            if not is_url(path) and (key := input_key(spec.cwd, path)) not in listings:
                listings[key] = reader.listing(Path(spec.cwd, path), path)
            if reader.faults:
                where = "" if Path(path).is_absolute() else f"; its path starts at the job's folder, {spec.cwd}"
                raise Invalid(f"cannot read the input {summary(reader.faults)}{where}")
    return listings


def _jobs_that_differ(command: Submit, spans: list[Span]) -> Iterator[JobSpec]:
    """The filled spec of each job, or of one for all that have the same inputs."""
    sweep = command.sweep
    for part, own in finished(parts_of(command, spans)):
        names = _placeholders_of_inputs(part.spec)
        if unknown := names & _GIVEN_BY_THE_POOL - set(sweep.columns if sweep else ()):
            raise Invalid(f"an input's path has {{{min(unknown)}}}, which is not known before the submit")
        for span in own if names else own[:1]:
            for index in range(span.first, (span.last if names else span.first) + 1):
                parameters = dict(zip(sweep.columns, sweep.rows[index], strict=True)) if sweep else {}
                yield part.spec.filled(JobId(0, index), parameters)


def _placeholders_of_inputs(spec: JobSpec) -> set[str]:
    paths = [path for path in spec.moved_inputs if not is_url(path)]
    if not (paths and spec.templated):
        return set()
    return {name.partition(":")[0] for name in placeholders_in([spec.cwd, *paths])}


def _specs(command: Submit) -> list[JobSpec]:
    return [command.spec, *(part.spec for part in command.parts)]


def _with_stored(command: Submit, manifest: str, courier_name: str) -> Submit:
    def completed(spec: JobSpec) -> JobSpec:
        moved = spec.transfer
        return replace(spec, transfer=replace(moved, stored=manifest, courier=courier_name)) if moved else spec

    parts = tuple(replace(part, spec=completed(part.spec)) for part in command.parts)
    return replace(command, spec=completed(command.spec), parts=parts)
