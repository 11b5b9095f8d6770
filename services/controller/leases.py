"""When each worker was last answered. Heartbeats are not events, so this is the shell's knowledge alone."""

from sortedcontainers import SortedList

from jobtrail.events.ids import SECOND_US
from jobtrail.projections.memory.state import PoolState

_LONGEST_REST_S = 2.0
_CLOCK_DRIFT_S = 1.0


class Leases:
    """Times are given in seconds on a monotonic clock.

    While we are frozen, or the bus is away, no worker can be heard. So leases run on a clock of their own, on which a
    gap between two answers from the bus takes no longer than a rest.
    """

    def __init__(self, state: PoolState, now_s: float, now_us: int) -> None:
        """A predecessor may have renewed any lease a moment ago, so each gets a whole term."""
        self._state = state
        self._ends: SortedList[tuple[float, str]] = SortedList()
        self._end_of: dict[str, float] = {}
        self._contact_s = now_s
        self._excused_s = 0.0
        for node in state.nodes:
            self.renew(node, now_s, now_us)

    @property
    def due_s(self) -> float:
        """When the next round must begin. An idle leader also finds out by it that it has been replaced."""
        rested_s = self._contact_s + self._rest_s
        return min(rested_s, self._ends[0][0] + self._excused_s) if self._ends else rested_s

    @property
    def _rest_s(self) -> float:
        return min(_LONGEST_REST_S, self._state.policy.term_s / 4)

    def renew(self, node: str, now_s: float, now_us: int, held_s: float | None = None) -> None:
        """If the reply is lost, the worker keeps the term that it holds, which an earlier policy may have set."""
        if held_s is None:
            held_s = (self._state.old_leases_end_us - now_us) / SECOND_US
        self._ends.discard((self._end_of.get(node, 0), node))
        end_s = now_s - self._excused_s + max(held_s, self._state.policy.term_s) + _CLOCK_DRIFT_S
        self._end_of[node] = end_s
        self._ends.add((end_s, node))

    def note_contact(self, now_s: float) -> None:
        """The bus has just answered."""
        self._excuse_until(now_s)
        self._contact_s = now_s

    def take_expired(self, now_s: float) -> list[str]:
        self._excuse_until(now_s)
        expired = []
        while self._ends and self._ends[0][0] + self._excused_s <= now_s:
            expired.append(node := self._ends.pop(0)[1])
            del self._end_of[node]
        return expired

    def _excuse_until(self, now_s: float) -> None:
        if (absent_s := now_s - self._contact_s - self._rest_s) > 0:
            self._excused_s += absent_s
            self._contact_s += absent_s
