"""When each worker was last answered. Heartbeats are not events, so this is the shell's knowledge alone."""

from sortedcontainers import SortedList

from jobtrail.events.ids import SECOND_US
from jobtrail.projections.memory.state import PoolState

_LONGEST_IDLE_S = 2.0
_CLOCK_DRIFT_S = 1.0


class Leases:
    """When each node's lease ends. Times are given in seconds on a monotonic clock.

    While we are frozen, or the bus is away, no worker can be heard. So leases run on a clock of their own, on which a
    gap between two answers from the bus takes no longer than an idle leader waits between two rounds.
    """

    def __init__(self, state: PoolState, now_s: float, now_us: int) -> None:
        """Gives every node a whole term, as a predecessor may have renewed any lease a moment ago."""
        self._state = state
        self._ends: SortedList[tuple[float, str]] = SortedList()
        self._end_of: dict[str, float] = {}
        self._contact_s = now_s
        self._paused_s = 0.0
        """How far the leases' own clock is behind the monotonic one."""
        for node in state.nodes:
            self.renew(node, now_s, now_us)

    @property
    def due_s(self) -> float:
        """When the next round must begin. An idle leader also finds out by it that it has been replaced."""
        idle_end_s = self._contact_s + self._idle_s
        if not self._ends:
            return idle_end_s
        first_end_s, _ = self._ends[0]
        return min(idle_end_s, first_end_s + self._paused_s)

    @property
    def _idle_s(self) -> float:
        """The longest that a leader waits between two rounds."""
        return min(_LONGEST_IDLE_S, self._state.policy.term_s / 4)

    def renew(self, node: str, now_s: float, now_us: int, held_s: float | None = None) -> None:
        """Begins a new term for the node.

        If the reply is lost, the worker keeps the term that it holds, which an earlier policy may have set.
        """
        if held_s is None:
            held_s = (self._state.old_leases_end_us - now_us) / SECOND_US
        self._ends.discard((self._end_of.get(node, 0), node))
        end_s = now_s - self._paused_s + max(held_s, self._state.policy.term_s) + _CLOCK_DRIFT_S
        self._end_of[node] = end_s
        self._ends.add((end_s, node))

    def note_contact(self, now_s: float) -> None:
        """Notes that the bus has just answered."""
        self._pause_until(now_s)
        self._contact_s = now_s

    def take_expired(self, now_s: float) -> list[str]:
        self._pause_until(now_s)
        expired = []
        while self._ends:
            end_s, node = self._ends[0]
            if end_s + self._paused_s > now_s:
                break
            expired.append(node)
            del self._ends[0]
            del self._end_of[node]
        return expired

    def _pause_until(self, now_s: float) -> None:
        if (absent_s := now_s - self._contact_s - self._idle_s) > 0:
            self._paused_s += absent_s
            self._contact_s += absent_s
