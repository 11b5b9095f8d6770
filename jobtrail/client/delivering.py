"""Writes what an attempt has returned to where its job's spec says. The node says only what the files hold."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from jobtrail.client.delivery_lock import delivery_lock
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import JobId
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import JobSpec
from jobtrail.events.staged_files import Done, ListReturns, Manifest, Release, Return, Returns, Tree
from jobtrail.events.transfers import Transfer
from jobtrail.staging.store import FileStore, manifest_in
from jobtrail.staging.writing import append, below, write_tree


async def deliver_once(store: FileStore, run: JobRun, spec: JobSpec, returned: Return) -> list[Path]:
    """Delivers the user's own outputs to the job's folder, and tells the store. Gives the files, or raises Error.

    Another process may be at the same outputs. To write a file twice is harmless, but to append to a log is not.
    """
    may_append = spec.appends or run.attempts > 1
    async with delivery_lock() if may_append else nullcontext():
        if may_append and not await _is_undelivered(store, run.owner, returned):
            return []
        written = await deliver(store, run, spec, returned)
        await store.ask(Release(returned.manifest), Done)
    return written


async def _is_undelivered(store: FileStore, owner: str, returned: Return) -> bool:
    stored = (await store.ask(ListReturns((returned.attempt.job,), owner), Returns)).returns
    return any(each.manifest == returned.manifest and not each.is_delivered for each in stored)


async def deliver(store: FileStore, run: JobRun, spec: JobSpec, returned: Return, to: Path | None = None) -> list[Path]:
    """Gives the files that it has written: to the job's own folder, or all below `to`. Raises Error.

    In the job's own folder, what was delivered before only fills gaps, as the files may have been worked on since.
    """
    job = JobId(returned.attempt.submission, returned.attempt.index)
    spec = spec.filled(job, run.parameters(job.index), returned.node)
    get = partial(store.chunk, owner=run.owner)
    manifest, overwrites = manifest_in(await get(returned.manifest)), bool(to) or not returned.is_delivered
    written = []
    try:
        if not (to or Path(spec.cwd).is_dir()):
            raise Invalid(f"this machine has no folder {spec.cwd}; `jobtrail fetch --to` takes another")
        for kind, tree in manifest.logs.items():
            path = _path(spec, (spec.output if kind == "output" else spec.error) or spec.output, to)
            if len(tree) != 1 or tree[0].path or tree[0].chunks is None:
                continue  # the job has put something else in its place
            if kind in manifest.appended and not (returned.is_delivered or to):
                await append(tree[0], path, get)
                written.append(path)
            else:
                written += await write_tree(tree, path, get, overwrites=overwrites)
        for tree, top in _outputs(spec, manifest, to):
            written += await write_tree(tree, top, get, overwrites=overwrites)
    except OSError as error:
        raise Invalid(f"cannot write {error.filename2 or error.filename or 'a file'}: {error.strerror}") from None
    return written


def _outputs(spec: JobSpec, manifest: Manifest, to: Path | None) -> Iterator[tuple[Tree, Path]]:
    """Each tree that the job may return, with the path that its owner has chosen for it."""
    transfer = spec.transfer or Transfer()
    for key, tree in manifest.trees.items():
        name = key.decode(errors="surrogateescape")
        if transfer.outputs is not None and name not in transfer.outputs:
            continue
        own = transfer.destination(name)
        if remapped := transfer.remaps.get(name) or transfer.remaps.get(own):
            yield tree, _path(spec, remapped, to)
        elif transfer.outputs is not None:
            yield tree, _path(spec, own, to)
        elif len(tree) == 1:  # the job chose the name
            home = _path(spec, "", to).resolve()
            if below(home, key).parent == home:
                yield (replace(tree[0], path=key),), home


def _path(spec: JobSpec, name: str, to: Path | None) -> Path:
    path = Path(spec.cwd, name)
    if not to:
        return path
    is_inside = path.is_relative_to(spec.cwd) and ".." not in path.parts
    return to / (path.relative_to(spec.cwd) if is_inside else path.name)
