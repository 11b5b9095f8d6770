"""A worker's private state folder: who it is, where its shepherds listen, and results that wait for delivery."""

import logging
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import cast

import msgspec

from jobtrail.events.errors import Refused
from jobtrail.events.ids import AttemptId
from jobtrail.events.phases import Phase
from jobtrail.events.workers import Incarnation, Report, Result, Use
from jobtrail.services.worker import cores, system
from jobtrail.services.worker.shepherd import messages

_HANDOVER = "handover.json"
_log = logging.getLogger(__name__)


class StateFolder:
    def __init__(self, path: Path, lock_fd: int) -> None:
        self.path = path
        self.lock_fd = lock_fd
        self.incarnation = self._next_incarnation()
        self.handed_over = self._take_handover()
        """The attempts that the last worker had begun, if it ended with a handover."""

    def marks(self) -> list[int]:
        """Of the shepherds that were started here and have not been cleared away."""
        return [int(socket.stem) for socket in self.path.glob("*.socket") if socket.stem.isdecimal()]

    def keep(self, report: Report) -> None:
        status = messages.Status(as_tuple(report.attempt), report.pid, msgspec.to_builtins(report.result))
        messages.keep(str(self.path), status)

    def kept(self, attempt: AttemptId) -> Report | None:
        return _read_report(self._result_path(attempt))

    def all_kept(self) -> list[Report]:
        return list(filter(None, map(_read_report, self.path.glob("*.result"))))

    def discard(self, attempt: AttemptId) -> None:
        self._result_path(attempt).unlink(missing_ok=True)

    def owe_epilog(self, attempt: AttemptId, variables: dict[str, str]) -> None:
        """Notes it for the next worker, in case this one dies first."""
        self._epilog_path(attempt).write_bytes(msgspec.json.encode((attempt, variables)))

    def owed_epilogs(self) -> dict[AttemptId, dict[str, str]]:
        owed = {}
        for file in self.path.glob("*.epilog"):
            try:
                attempt, variables = msgspec.json.decode(file.read_bytes(), type=tuple[AttemptId, dict[str, str]])
                owed[attempt] = variables
            except msgspec.DecodeError as error:
                _log.warning("%s is damaged (%s), so its epilog does not run", file, error)
                file.unlink()
        return owed

    def settle_epilog(self, attempt: AttemptId) -> None:
        self._epilog_path(attempt).unlink(missing_ok=True)

    def note_handover(self, begun: Iterable[AttemptId]) -> None:
        """Tells the next worker that any other attempt of the node has left no trace, and may be started."""
        (self.path / _HANDOVER).write_bytes(msgspec.json.encode((self.incarnation.start, list(begun))))

    def _take_handover(self) -> list[AttemptId] | None:
        """A note that is torn, or that a power cut has brought back, counts as none."""
        file = self.path / _HANDOVER
        try:
            start, begun = msgspec.json.decode(file.read_bytes(), type=tuple[int, list[AttemptId]])
        except (FileNotFoundError, msgspec.DecodeError, UnicodeError):
            return None
        finally:
            file.unlink(missing_ok=True)
        return begun if start + 1 == self.incarnation.start else None

    def _epilog_path(self, attempt: AttemptId) -> Path:
        return self._result_path(attempt).with_suffix(".epilog")

    def _result_path(self, attempt: AttemptId) -> Path:
        return self.path / messages.result_name(as_tuple(attempt))

    def _next_incarnation(self) -> Incarnation:
        file = self.path / "incarnation.json"
        try:
            last = msgspec.json.decode(file.read_bytes(), type=Incarnation)
        except FileNotFoundError:
            last = Incarnation(secrets.token_hex(16), 0)
        except msgspec.DecodeError as error:
            raise Refused("invalid", f"{file} is damaged ({error}); delete it to start as a new worker") from None
        incarnation = Incarnation(last.store, last.start + 1)
        draft = file.with_suffix(".new")
        with draft.open("wb") as stream:
            stream.write(msgspec.json.encode(incarnation))
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
        system.sync_folder(self.lock_fd)
        return incarnation


@contextmanager
def claimed(path: Path) -> Iterator[StateFolder]:
    """Holds the folder's lock, which proves that every earlier worker in it is dead."""
    with ExitStack() as stack:
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            fd = system.lock_folder(path)
            stack.callback(os.close, fd)
            folder = StateFolder(path.absolute(), fd)
        except BlockingIOError:
            raise Refused("conflict", f"a worker is already running in {path}; stop it, or use another name") from None
        except OSError as error:
            raise Refused("invalid", f"cannot use {path} as the worker's state folder: {error.strerror}") from None
        yield folder


def as_tuple(attempt: AttemptId) -> tuple[int, int, int]:
    return attempt.submission, attempt.index, attempt.number


def as_report(status: messages.Status) -> Report:
    result = None if status.result is None else msgspec.convert(status.result, Result)
    use = None if status.use is None or result else msgspec.convert(status.use, Use)
    phase, own_cores = cast("Phase | None", status.phase), cores.as_text(tuple(status.cores))
    return Report(
        AttemptId(*status.attempt), status.pid, result, status.signals, phase, use, own_cores, execs=status.execs
    )


def _read_report(file: Path) -> Report | None:
    try:
        status = messages.decode(file.read_bytes())
        return as_report(status) if isinstance(status, messages.Status) else None
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError) as error:
        _log.warning("%s is damaged (%s), so its attempt counts as lost", file, error)
        return None
