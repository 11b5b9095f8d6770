"""Which parts run now, and which services have had a second process."""

import logging
from pathlib import Path
from typing import NamedTuple

import msgspec

from jobtrail.events.health import Service
from jobtrail.services.runtime import presence
from jobtrail.services.runtime.home import write_json
from jobtrail.services.runtime.presence import Presence

SILENT_S = 3.5 * presence.PERIOD_S

_FILE_NAME = "paired.json"
_log = logging.getLogger(__name__)


class _Heard(NamedTuple):
    presence: Presence
    first_s: float
    last_s: float


class Roster:
    """The parts that have announced themselves lately. Times are on a monotonic clock."""

    def __init__(self, folder: Path, now_s: float) -> None:
        self._file = folder / _FILE_NAME
        self._began_s = now_s
        self._heard: dict[str, _Heard] = {}
        try:
            self._paired = msgspec.json.decode(self._file.read_bytes(), type=set[str])
        except (OSError, msgspec.DecodeError):
            self._paired = set()

    def note(self, told: Presence, now_s: float) -> None:
        self._forget_the_silent(now_s)
        before = self._heard.pop(told.process, None)
        first_s = before.first_s if before else now_s
        # One that is restarted is on the roster twice for a while, but is never heard after its successor.
        if any(other.presence.part == told.part and other.first_s > first_s for other in self._heard.values()):
            self._remember_pair(told.part)
        self._heard[told.process] = _Heard(told, first_s, now_s)

    def present(self, now_s: float) -> list[Presence]:
        """The one that was heard last comes last."""
        self._forget_the_silent(now_s)
        return [heard.presence for heard in self._heard.values()]

    def service(self, name: str, wanted: int | None, now_s: float) -> Service:
        """Where a service runs, and how many of it should.

        `wanted` is the policy's number. With none, a service that has ever run twice at once should go on so.
        """
        hosts = tuple(sorted(each.host for each in self.present(now_s) if each.part == name))
        expected = wanted or (2 if name in self._paired else 1)
        return Service(name, hosts, expected if self.has_heard_all(now_s) else min(expected, len(hosts)))

    def has_heard_all(self, now_s: float) -> bool:
        """Whether it has listened for so long that a part which it lacks is not running."""
        return now_s - self._began_s > SILENT_S

    def _forget_the_silent(self, now_s: float) -> None:
        self._heard = {process: heard for process, heard in self._heard.items() if now_s - heard.last_s < SILENT_S}

    def _remember_pair(self, part: str) -> None:
        if part not in self._paired:
            self._paired.add(part)
            try:
                write_json(self._file, sorted(self._paired))
            except OSError as error:
                _log.warning("cannot write %s: %s", self._file, error)
