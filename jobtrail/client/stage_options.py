"""From `--stage-in` and `--stage-out` to a spec's transfer."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from msgspec.structs import replace

from jobtrail.client.values import FilePath, blaming
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import JobSpec
from jobtrail.events.transfers import Transfer, is_url

Paths = FilePath | Iterable[FilePath] | None


def staged(spec: JobSpec, stage_in: Paths, stage_out: Paths) -> JobSpec:
    """The spec with these files added to those that it moves. Raises Invalid."""
    inputs, outputs = _paths("--stage-in", stage_in), _paths("--stage-out", stage_out)
    if not (inputs or outputs):
        return spec
    if spec.step:
        raise Invalid("a DAG's jobs stage no files, as their inputs may not exist yet")
    own = spec.transfer or Transfer(executable=_is_own_program(spec), outputs=(), keeps_paths=True)
    outputs_in_all = (*(own.outputs or ()), *outputs) if outputs else own.outputs
    transfer = replace(own, inputs=(*own.inputs, *inputs), outputs=outputs_in_all, by_store="always")
    taken: dict[str, str] = {}
    for path in transfer.inputs:
        if (name := transfer.destination(path)) and taken.setdefault(name, path) != path:
            raise Invalid(f"the inputs {taken[name][:200]!r} and {path[:200]!r} would both be {name[:200]!r}")
        if is_url(path) and not name:
            raise Invalid(f"the URL {path[:200]!r} does not end in a file's name")
    return replace(spec, transfer=transfer)


def _paths(flag: str, given: Paths) -> tuple[str, ...]:
    if given is None:
        return ()
    with blaming(flag, given):
        paths = [os.fsdecode(path) for path in ([given] if isinstance(given, str | os.PathLike) else given or ())]
    if "" in paths:
        raise Invalid(f"{flag} names no file")
    if scheme := next((path for path in paths if "://" in path and not (is_url(path) and flag == "--stage-in")), None):
        raise Invalid(f"{flag} cannot take {scheme[:200]!r}; only an input can be a URL, by http or https")
    return tuple(path if is_url(path) else PurePath(path).as_posix() for path in paths)


def _is_own_program(spec: JobSpec) -> bool:
    """Whether the command is a file in the job's folder. Any other is for the node to find."""
    program = Path(spec.cwd, spec.argv[0])
    is_a_path = PurePath(spec.argv[0]).name != spec.argv[0]
    return is_a_path and program.parent == Path(spec.cwd) and os.path.isfile(program)  # noqa: PTH113 (it may be long)
