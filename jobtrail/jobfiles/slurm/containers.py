"""The container of a job or a step: Slurm's own `--container`, and the options of its plugin pyxis."""

import json
import re
from functools import partial
from pathlib import Path

from jobtrail.events.errors import Invalid
from jobtrail.jobfiles import images
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.options import Options

_IN_REGISTRY = re.compile(r"(?:docker://)?(?:(?P<user>[^@#/:]+)@(?!sha256:))?(?:(?P<registry>[^#]+)#)?(?P<image>[^#]+)")
_MOUNT = re.compile(r"(?P<source>[^:]+)(?::(?P<target>/[^:]*)(?::(?P<flags>[^:]*))?)?")
_USUAL_FLAGS = {"", "rw", "bind", "rbind", "private", "rprivate", "slave", "rslave", "nosuid", "nodev"}


def image(options: Options, folder: str) -> str | None:
    """A path is relative to `folder`."""
    if options.text("container") and options.text("container-image"):
        raise options.fault("container-image", "--container-image does not go with --container; give one of them")
    found = options.parsed("container", partial(_bundle, options, folder))
    found = found or options.parsed("container-image", partial(_of_pyxis, options))
    if not found and "container-name" in options:
        raise options.fault("container-name", "--container-name needs --container-image, as no container is kept")
    if not found and "container-mounts" in options:
        options.note("container-mounts", "has no effect without --container-image")
    return found or None


def mounts(options: Options) -> tuple[str, ...]:
    return options.parsed("container-mounts", lambda text: tuple(map(_mount, filter(None, text.split(","))))) or ()


def _bundle(options: Options, folder: str, text: str) -> str:
    """The root folder of an OCI bundle. Anything else is taken for an image."""
    path = images.path_or_address(text)
    try:
        root = json.loads(Path(folder, path, "config.json").read_bytes())["root"]["path"]
        found = str(Path(path, root))
    except OSError:
        return path
    except (ValueError, TypeError, KeyError):
        raise Invalid(f"{path[:200]}/config.json does not name the bundle's root") from None
    options.note("container", "uses the bundle's root folder, and nothing else of its config.json")
    return found


def _of_pyxis(options: Options, text: str) -> str:
    """Reads `[USER@][REGISTRY#]IMAGE[:TAG]`, or a path."""
    is_other_address = images.is_address(text) and not text.startswith("docker://")
    if not text or images.is_path(text) or is_other_address:
        return images.path_or_address(text)
    if not (match := _IN_REGISTRY.fullmatch(text)):
        raise values.not_a("a path, or like debian:13 or nvcr.io#nvidia/pytorch:25.01-py3", text)
    if match["user"]:
        options.note("container-image", "names a user, which has no effect; log in with `apptainer registry login`")
    return images.in_registry("/".join(filter(None, (match["registry"], match["image"]))))


def _mount(text: str) -> str:
    if not (match := _MOUNT.fullmatch(text)):
        raise values.not_a("like /data, /data:/mnt or /data:/mnt:ro", text)
    flags = set((match["flags"] or "").split("+"))
    if others := flags - _USUAL_FLAGS - {"ro"}:
        raise Invalid(f"the flag {min(others)[:80]} is not supported")
    return ":".join(filter(None, (match["source"], match["target"], "ro" if "ro" in flags else None)))
