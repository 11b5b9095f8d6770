"""Where commands wait for their round. Each user has a bounded line, and the lines take turns."""

from collections import OrderedDict, deque
from typing import Generic, TypeVar

from jobtrail.events import limits
from jobtrail.events.errors import Refused

COMMANDS_PER_USER = 2000
BYTES_PER_USER = 32 * limits.MIB
BYTES_IN_ALL = 512 * limits.MIB

_LEAST_BYTES = 2 * limits.KIB  # what even a tiny command costs in memory

T = TypeVar("T")


class CommandQueue(Generic[T]):
    """The commands that wait, in a line for each user.

    A command is admitted as it arrives, may take a while to be made ready, and leaves when it is taken.
    """

    def __init__(self) -> None:
        self._lines: OrderedDict[str, deque[tuple[T, int]]] = OrderedDict()
        self._admitted: dict[str, tuple[int, int]] = {}
        """For each user, the number and the bytes of the commands that were admitted and have not left."""
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._lines)

    def admit(self, user: str, size: int) -> None:
        """Counts a command against the bounds, or raises Refused."""
        count, held = self._admitted.get(user, (0, 0))
        if count >= COMMANDS_PER_USER or held + size > BYTES_PER_USER:
            raise Refused(
                "busy", f"the controller is busy with {count:,} other commands of yours; send them more slowly"
            )
        if self._bytes + size > BYTES_IN_ALL:
            raise Refused("busy", "the controller is busy; try again in a moment")
        self._admitted[user] = count + 1, held + size
        self._bytes += size + _LEAST_BYTES

    def dismiss(self, user: str, size: int) -> None:
        """Undoes `admit`."""
        count, held = self._admitted.pop(user)
        if count > 1:
            self._admitted[user] = count - 1, held - size
        self._bytes -= size + _LEAST_BYTES

    def put(self, user: str, size: int, item: T) -> None:
        self._lines.setdefault(user, deque()).append((item, size))

    def first(self) -> T:
        """The command whose turn it is."""
        line = next(iter(self._lines.values()))
        item, _ = line[0]
        return item

    def pass_turn(self) -> None:
        """Lets the other lines go before that of the first command, which stays at its head."""
        self._lines.move_to_end(next(iter(self._lines)))

    def take(self) -> T:
        user, line = next(iter(self._lines.items()))
        item, size = line.popleft()
        if line:
            self._lines.move_to_end(user)
        else:
            del self._lines[user]
        self.dismiss(user, size)
        return item
