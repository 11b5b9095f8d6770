"""The folder that holds a local pool."""

import os
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from jobtrail.events import profile
from jobtrail.events.errors import Error
from jobtrail.service_logs import message_of

_LOG_BYTES = 16 * 2**20
_TAIL_BYTES = 2**16


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def current(cls) -> Self:
        return cls(profile.home().resolve())

    @property
    def admin_profile(self) -> Path:
        return profile.admin_profile_path(self.path)

    @property
    def bus(self) -> Path:
        return self.path / "bus"

    @property
    def registry(self) -> Path:
        return self.bus / "registry.json"

    @property
    def store(self) -> Path:
        """Where the pool's own bus keeps its streams."""
        return self.bus / "store"

    @property
    def nodes(self) -> Path:
        return self.path / "nodes"

    @property
    def report(self) -> Path:
        return self.path / "supervisor.json"

    @property
    def worker_gate(self) -> Path:
        """The pool's own worker does not start while `up` holds this lock."""
        return self.bus / "worker.lock"

    def service_profile(self, service: str) -> Path:
        return self.bus / f"{service}.json"

    def log(self, part: str) -> Path:
        return self.path / "logs" / f"{part}.log"

    def create(self) -> None:
        """Makes the folder. A folder that has other uses keeps its mode: all that we put in it is private by itself."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not any(self.path.iterdir()) and not self.path.stat().st_mode & stat.S_ISVTX:
                self.path.chmod(0o700)
            self.folder("bus")
            self.folder("logs")
        except OSError as error:
            raise Error(f"cannot keep a pool in {self.path} ({error.strerror}); set JOBTRAIL_HOME elsewhere") from None

    def folder(self, *names: str) -> Path:
        """A private folder in the home, made if need be."""
        folder = self.path
        for name in names:
            folder /= name
            folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def rotated_log(self, part: str) -> Path:
        """Where a part that is about to start should append."""
        log = self.log(part)
        log.touch(0o600)
        if log.stat().st_size > _LOG_BYTES:
            log.replace(log.with_suffix(".log.1"))
            log.touch(0o600)
        return log

    def last_words(self, part: str) -> str:
        log = self.log(part)
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
        return " ".join(message_of(next(filter(None, reversed(lines)), "")).split())


def write_json(path: Path, value: object) -> None:
    write_private(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def write_private(path: Path, content: bytes) -> None:
    """Replace the file in one step, with one that only its owner can read."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        try:
            file.write(content)
            file.flush()
            os.fsync(file)
        except OSError:
            Path(file.name).unlink()  # or each try on a full disk would take what room is made
            raise
    Path(file.name).replace(path)


@contextmanager
def locked(path: Path, *, patience_s: float | None = None) -> Iterator[int]:
    """Hold an exclusive lock, and give its descriptor. Raises BlockingIOError once patience has run out."""
    import fcntl  # late, as a worker on Windows has a home too

    with path.open("a") as file:
        if patience_s is None:
            fcntl.flock(file, fcntl.LOCK_EX)
        else:
            deadline = time.monotonic() + patience_s
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.02)
        yield file.fileno()
