"""Finds the nats-server program, or provides one that can sync each write."""

import os
import re
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Self

import platformdirs

from jobtrail.events.errors import Error
from jobtrail.services.admin.bus import debian

_PROGRAM = "nats-server"
_SYNCS_FROM = (2, 10)

HOW_TO_GET_ONE = (
    f"on Debian, `{shlex.quote(sys.executable)} -m jobtrail.services.local.nats_server` fetches one without root; "
    "elsewhere, install nats-server 2.10 or newer on PATH, or name it in JOBTRAIL_NATS_SERVER"
)


@dataclass(frozen=True)
class NatsServer:
    """A nats-server program on this machine."""

    path: Path
    version: str

    @classmethod
    def at(cls, path: Path) -> Self:
        try:
            with subprocess.Popen([path, "--version"], stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL) as process:
                assert process.stdout
                # Not a `timeout`, which polls by `time.sleep`, and that fails on a clock that libfaketime steps.
                readable, _, _ = select.select([process.stdout], [], [], 10)
                said = process.stdout.readline(200) if readable else b""
                process.kill()
        except OSError as error:
            raise Error(f"cannot run the nats-server at {path} ({error}); {HOW_TO_GET_ONE}") from None
        if not (match := re.match(rb"nats-server: v(\d+\.\d+\.\d+)", said)):
            raise Error(f"{path} is not a nats-server; {HOW_TO_GET_ONE}")
        return cls(path, match[1].decode())

    @property
    def syncs(self) -> bool:
        """Whether it can put a write on disk before it acknowledges it."""
        return tuple(map(int, self.version.split("."))) >= _SYNCS_FROM


def find() -> NatsServer:
    if chosen := os.environ.get("JOBTRAIL_NATS_SERVER"):
        return NatsServer.at(Path(shutil.which(chosen) or chosen).expanduser().absolute())
    if not (installed := _installed()):
        raise Error(f"there is no nats-server on this machine; {HOW_TO_GET_ONE}")
    return NatsServer.at(installed[0])


def provide(folder: Path) -> NatsServer:
    """Puts a server that syncs in `folder`: a link to this machine's if that one does, else Debian 13's."""
    target = folder.absolute() / _PROGRAM
    folder.mkdir(parents=True, exist_ok=True)
    usable = next((path for path in _installed() if NatsServer.at(path).syncs), None)
    if usable is None:
        with tempfile.TemporaryDirectory(dir=folder) as unpacked:
            debian.unpack(_PROGRAM, Path(unpacked))
            Path(unpacked, "usr/sbin", _PROGRAM).replace(target)
    elif usable.resolve() != target.resolve():
        target.unlink(missing_ok=True)
        target.symlink_to(usable.resolve())
    return NatsServer.at(target)


def _user_folder() -> Path:
    return platformdirs.user_data_path("jobtrail") / "bin"


def _installed() -> list[Path]:
    folders: tuple[str | Path, ...] = (Path(sys.executable).parent, _user_folder(), *os.get_exec_path(), "/usr/sbin")
    return [Path(found).absolute() for folder in folders if (found := shutil.which(_PROGRAM, path=folder))]


def main() -> None:
    """Provides a nats-server in the folder that the command line names, or else in the user's own."""
    try:
        server = provide(Path(sys.argv[1]) if sys.argv[1:] else _user_folder())
    except (Error, debian.Unavailable, OSError) as error:
        sys.exit(f"cannot fetch nats-server: {error}\nInstall version 2.10 or newer on PATH, then try again.")
    print(f"nats-server {server.version} is at {server.path}")
