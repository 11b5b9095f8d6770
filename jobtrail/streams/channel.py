"""Messages in order and exactly once, over packets that may be lost or repeated. It does no I/O.

Each direction has two lanes, each a stream of bytes with offsets. Every packet says, for both, how far its sender has
*received* and how far it has *taken*. What is not received in time is sent again. What is not taken counts against the
window, so a slow reader slows the writer, and costs bounded memory.
"""

import struct
from collections import deque
from collections.abc import Callable

from jobtrail.streams.messages import Message

RESET = b""
"""The packet that says: there is nobody at this end any more."""
RECORDED = b"recorded"
"""The packet in which a node tells a caller that its job has ended by itself, and that the log has the result."""

WINDOW_BYTES = 512 * 1024
KEEPALIVE_S = 2.0

_HEAD = struct.Struct("!BQ4Q")  # a lane and an offset in it; then received and taken, of each lane
_URGENT, _BULK = range(2)
_MOST_UNTAKEN_BYTES = 8 * 1024 * 1024  # from a sender that ignores the window
_ACK_DELAY_S = 0.02  # in which an answer may come that carries it for free
_FIRST_RETRY_S = 0.25


class _Lane:
    """One stream of bytes in each direction, with how far each end has got."""

    def __init__(self) -> None:
        self.unreceived: deque[tuple[int, bytes]] = deque()
        """What we have sent, with its offsets."""
        self.sent = self.taken_there = 0
        self.untaken: deque[bytes] = deque()
        self.received = self.taken = 0


class Channel:
    """One end of a session. Its owner calls `advance` after anything else, and again by the time that that gives."""

    def __init__(self, transmit: Callable[[bytes], None], clock: Callable[[], float]) -> None:
        self._transmit, self._clock = transmit, clock
        self._lanes = _Lane(), _Lane()
        self._heard_s = clock()
        self.has_heard = self.is_reset = False
        self._told = self._positions()
        self._speak_by_s = self._resend_at_s = 0.0
        self._retry_s = _FIRST_RETRY_S

    @property
    def silent_s(self) -> float:
        return self._clock() - self._heard_s

    @property
    def has_room(self) -> bool:
        """Whether more bulk may be sent."""
        bulk = self._lanes[_BULK]
        return bulk.sent - bulk.taken_there < WINDOW_BYTES

    @property
    def is_delivered(self) -> bool:
        """Whether the other end has all that was sent."""
        return not any(lane.unreceived for lane in self._lanes)

    def send(self, message: Message) -> None:
        if self.is_delivered:
            self._resend_at_s = self._clock() + self._retry_s
        number, encoded = _BULK if message.is_bulk else _URGENT, message.encode()
        lane = self._lanes[number]
        lane.unreceived.append((lane.sent, encoded))
        self._speak(number, lane.sent, encoded)
        lane.sent += len(encoded)

    def take(self, *, bulk_too: bool = True) -> Message | None:
        for lane in self._lanes if bulk_too else self._lanes[:_BULK]:
            if lane.untaken:
                encoded = lane.untaken.popleft()
                lane.taken += len(encoded)
                return Message.decode(encoded)
        return None

    def receive(self, packet: bytes) -> None:
        if len(packet) < _HEAD.size:
            self.is_reset |= packet == RESET
            return
        number, offset, *positions = _HEAD.unpack_from(packet)
        self._heard_s, self.has_heard = self._clock(), True
        for lane, received, taken in zip(self._lanes, positions[::2], positions[1::2], strict=True):
            lane.taken_there = max(lane.taken_there, taken)
            while lane.unreceived and lane.unreceived[0][0] < received:
                lane.unreceived.popleft()
                self._retry_s = _FIRST_RETRY_S
                self._resend_at_s = self._heard_s + self._retry_s
        if not (encoded := packet[_HEAD.size :]) or number >= len(self._lanes):
            return
        lane = self._lanes[number]
        if offset == lane.received and lane.received - lane.taken < _MOST_UNTAKEN_BYTES:
            lane.untaken.append(encoded)
            lane.received += len(encoded)
        else:  # its sender does not know where we are
            self._speak_by_s = min(self._speak_by_s, self._heard_s + _ACK_DELAY_S)

    def advance(self) -> float:
        """Sends what is due, and gives the seconds until more will be."""
        now_s = self._clock()
        if not self.is_delivered and now_s >= self._resend_at_s:
            for number, lane in enumerate(self._lanes):
                for offset, encoded in lane.unreceived:
                    self._speak(number, offset, encoded)
            self._retry_s = min(2 * self._retry_s, KEEPALIVE_S)
            self._resend_at_s = now_s + self._retry_s
        if (positions := self._positions()) != self._told:
            holds_writer_up = positions[-1] - self._told[-1] >= WINDOW_BYTES // 4
            self._speak_by_s = min(self._speak_by_s, now_s if holds_writer_up else now_s + _ACK_DELAY_S)
        if now_s >= self._speak_by_s:
            self._speak(_URGENT, 0, b"")
        return max(0, (self._speak_by_s if self.is_delivered else min(self._speak_by_s, self._resend_at_s)) - now_s)

    def _speak(self, lane: int, offset: int, encoded: bytes) -> None:
        self._told = self._positions()
        self._speak_by_s = self._clock() + (KEEPALIVE_S if self.has_heard else _FIRST_RETRY_S)
        self._transmit(_HEAD.pack(lane, offset, *self._told) + encoded)

    def _positions(self) -> tuple[int, int, int, int]:
        urgent, bulk = self._lanes
        return urgent.received, urgent.taken, bulk.received, bulk.taken
