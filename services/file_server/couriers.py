"""Which couriers are there. A courier asks for work every few seconds, and is taken to be gone when it stops."""

import time
from dataclasses import dataclass, field

from jobtrail.events.staged_files import POLL_S

_SILENCE_S = 3 * POLL_S
_START_S = 20.0


@dataclass
class Courier:
    """A courier, as far as the file server has heard of it."""

    due_s: float
    """By when it must have been heard again."""
    process: str | None = None
    """None until one has been heard."""
    wanted_s: float = 0
    """When a submit last counted on it."""
    errors: dict[str, str] = field(default_factory=dict)
    """Why it could not deliver each of these manifests."""

    @property
    def is_there(self) -> bool:
        return time.monotonic() < self.due_s


class Couriers:
    """All couriers, by owner and name."""

    def __init__(self) -> None:
        self._all: dict[tuple[str, str], Courier] = {}
        self._all_heard_s = time.monotonic() + _SILENCE_S
        """Until then, one that is there may not have found this server yet."""

    def find(self, owner: str, name: str) -> Courier | None:
        courier = self._all.get((owner, name))
        return courier if courier and courier.is_there else None

    def may_be_there(self, owner: str, name: str) -> bool:
        return bool(self.find(owner, name)) or time.monotonic() < self._all_heard_s

    def want(self, owner: str, name: str) -> bool:
        """Notes that a submit counts on it. Gives whether the submitter is to start it."""
        now_s, found = time.monotonic(), self.find(owner, name)
        self._all = {key: courier for key, courier in self._all.items() if courier.is_there}
        self._all[owner, name] = found or Courier(now_s + _START_S)
        self._all[owner, name].wanted_s = now_s
        return found is None

    def hear(self, owner: str, name: str, process: str) -> Courier | None:
        """The courier that has just asked for work. None if another process has the name."""
        courier = self._all[owner, name] = self.find(owner, name) or Courier(0)
        if courier.process not in (None, process):
            return None
        courier.process, courier.due_s = process, time.monotonic() + _SILENCE_S
        return courier

    def dismiss(self, owner: str, name: str) -> None:
        self._all.pop((owner, name), None)

    def note_error(self, owner: str, name: str, manifest: str, error: str) -> None:
        if courier := self.find(owner, name):
            courier.errors[manifest] = error
