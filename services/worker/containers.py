"""The command that runs a job in its container, through Apptainer."""

import posixpath
import shutil
from collections.abc import Iterable
from pathlib import Path

from jobtrail.events.spec import JobSpec

_RUNTIMES = ("apptainer", "singularity")


def find_runtime() -> str | None:
    found = next(filter(None, map(shutil.which, _RUNTIMES)), None)
    return found and str(Path(found).absolute())


def command(runtime: str, spec: JobSpec, private_folder: str, start_in: str, gpu_flags: list[str]) -> tuple[str, ...]:
    """The job's program and its arguments go after it."""
    assert spec.container
    image = spec.container if "://" in spec.container else posixpath.join(spec.cwd, spec.container)
    own_folders = [_bind(folder, folder) for folder in (spec.cwd, private_folder) if folder != "/"]
    mounts = [*own_folders, *(_asked_for(mount, start_in) for mount in spec.container_mounts)]
    options = [*gpu_flags, *(f"--mount={mount}" for mount in mounts), f"--pwd={start_in}"]
    return runtime, "--silent", "exec", *options, "--", image


def _asked_for(mount: str, cwd: str) -> str:
    source, _, rest = mount.partition(":")
    target, _, mode = rest.partition(":")
    source = posixpath.join(cwd, source)
    return _bind(source, target or source, ["ro"] if mode == "ro" else [])


def _bind(source: str, target: str, flags: Iterable[str] = ()) -> str:
    """`--mount` takes a line of CSV, and so unlike `--bind` a path with a comma or a colon."""
    fields = ("type=bind", f"src={source}", f"dst={target}", *flags)
    return ",".join('"' + field.replace('"', '""') + '"' for field in fields)
