"""The image that a job runs in, under HTCondor's names for it and those of sites."""

import os
import posixpath
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath

from jobtrail.events.errors import Invalid
from jobtrail.events.spec import Transfer
from jobtrail.jobfiles import images
from jobtrail.jobfiles.htcondor import values
from jobtrail.jobfiles.htcondor.ids import has_id
from jobtrail.jobfiles.htcondor.settings import Settings

UNIVERSES = ("container", "docker")

_OF_HTCONDOR = ("container_image", "docker_image")
_NAMES: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("container_image", "singularity_image"), images.path_or_address),
    **dict.fromkeys(("my.singularityimage", "my.mysingularityimage"), images.path_or_address),
    **dict.fromkeys(("my.apptainerimage", "my.containerimage"), images.path_or_address),
    **dict.fromkeys(("docker_image", "my.dockerimage", "my.udockerimage"), images.in_registry),
}
_WISHES = ("my.wantdocker", "my.wantdockerimage", "my.wantcontainer", "my.wantsif")


def is_own_universe(job: Settings, universe: str) -> bool:
    """Whether the job is of a universe in which the image may bring the program. With a site's attribute it is not."""
    return universe in UNIVERSES or any(map(job.text, _OF_HTCONDOR))


def image(job: Settings, universe: str, cwd: str, transfer: Transfer | None) -> str | None:
    named = {command: found for command in _NAMES if (found := job.read(command, partial(_image, job, command)))}
    if not named:
        _check_none_is_wanted(job, universe)
        return None
    (command, found), *others = named.items()
    for other, different in others:
        if different != found:
            raise job.error(other, f"names another image than {job.name(command)} does; give one of them")
    if universe == "local":
        raise job.error(command, "does not go with universe = local")
    if images.is_address(found):
        return found

    # HTCondor would look for it among the inputs, once they are copied.
    inputs = {posixpath.basename(path): path for path in (transfer.inputs if transfer else ()) if "{" not in path}
    path = inputs.get(found.removeprefix("./"), found)
    if not has_id(cwd) and not os.access(path := posixpath.normpath(posixpath.join(cwd, path)), os.F_OK):
        job.note(command, f"names {path[:200]}, which is missing here; a job is held if its node lacks it too")
    return path


def mounts(job: Settings, cwd: str, program: str | None) -> tuple[str, ...]:
    """What the container needs beside the job's folder. `program` is one that is neither in the image nor copied."""

    def at_target(text: str) -> str:
        target = values.unquoted(job.expansion.known(text))
        if not target.startswith("/") or {":", ","} & set(target):
            raise Invalid(f"{target[:80]!r} is not an absolute path with no colon or comma")
        return f".:{target}"

    found = [job.read("container_target_dir", at_target)]
    if program and not PurePosixPath(program).is_relative_to(cwd):
        found.append(f"{(path := job.expansion.known(program))}:{path}:ro")
    return tuple(filter(None, found))


def _image(job: Settings, command: str, text: str) -> str | None:
    text = job.expansion.known(text)
    if text.lower() == "undefined":
        return None
    name = values.evaluated(text, job) if command.startswith("my.") else values.unquoted(text)
    if not isinstance(name, str):
        raise Invalid(f"{text[:80]!r} is not the name of an image in double quotes")
    return _NAMES[command](name) if name else None


def _check_none_is_wanted(job: Settings, universe: str) -> None:
    if universe in UNIVERSES:
        raise job.error("universe", f"= {universe} needs an image; name it in {universe}_image")
    for command in filter(job.truth, _WISHES):
        raise job.error(command, "needs an image; name it in container_image")
    if job.text("container_target_dir"):
        job.note("container_target_dir", "has no effect without an image")
