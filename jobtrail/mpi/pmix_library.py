"""Finds the libpmix for a step's server: the one that its tasks have loaded, and else the system's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SYSTEMS = "libpmix.so.2"
# What a library needs of the task's environment to find its own parts.
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "PMIX_PREFIX", "PMIX_INSTALL_PREFIX", "PMIX_MCA_mca_base_component_path")
_SETTINGS = {
    "PMIX_MCA_gds": "hash",  # the other stores are in shared memory, whose layout differs between versions
    "PMIX_MCA_psec": "native",
    "HWLOC_PLUGINS_PATH": "",  # the server has no use for GPUs and displays, and looking for them is slow
}


def of_tasks(name: str) -> tuple[list[str], dict[str, str]]:
    """The libraries to try for the world of that name, best first, and the environment to load them in."""
    libraries, environment = [_SYSTEMS], dict(os.environ)
    for process, variables in _tasks(name):
        if library := _loaded_by(process):
            libraries, environment = [library, _SYSTEMS], variables
            break
    return libraries, {name: environment[name] for name in _SEARCH_PATHS if name in environment} | _SETTINGS


def _tasks(name: str) -> Iterator[tuple[Path, dict[str, str]]]:
    """The processes of that world, each with its environment. Only our own user's may choose code for us to load."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if process.stat().st_uid != os.geteuid():
                continue
            entries = os.fsdecode((process / "environ").read_bytes()).split("\0")
        except OSError:
            continue
        if f"PMIX_NAMESPACE={name}" in entries:
            yield process, {key: value for key, _, value in (entry.partition("=") for entry in entries)}


def _loaded_by(process: Path) -> str | None:
    with suppress(OSError):
        for line in os.fsdecode((process / "maps").read_bytes()).splitlines():
            path = line.split(maxsplit=5)[-1]
            if path.rpartition("/")[2].startswith(("libpmix.so", "libpmix-")):  # wheels may add a hash to the name
                return path
    return None
