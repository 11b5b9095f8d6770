"""HighwayHash-64, the checksum of nats-server's files. In Python it does only a few MB a second."""

import struct

_MASK, _LOW = 2**64 - 1, 2**32 - 1
_PACKET = struct.Struct("<4Q")
_MUL0 = (0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3)
_MUL1 = (0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377)


def digest(key: bytes, message: bytes) -> bytes:
    """Eight bytes, under a key of 32."""
    state = _State(key)
    whole = len(message) - len(message) % _PACKET.size
    state.absorb(message[:whole])
    if rest := message[whole:]:
        state.absorb_rest(rest)
    for _ in range(4):
        state.absorb(_PACKET.pack(*(_swapped(state.v0[lane]) for lane in (2, 3, 0, 1))))
    return struct.pack("<Q", (state.v0[0] + state.v1[0] + state.mul0[0] + state.mul1[0]) & _MASK)


class _State:
    """Four vectors of four 64-bit lanes, under the names that the algorithm's authors gave them."""

    def __init__(self, key: bytes) -> None:
        words = _PACKET.unpack(key)
        self.mul0, self.mul1 = list(_MUL0), list(_MUL1)
        self.v0 = [start ^ word for start, word in zip(_MUL0, words, strict=True)]
        self.v1 = [start ^ _swapped(word) for start, word in zip(_MUL1, words, strict=True)]

    def absorb(self, packets: bytes) -> None:
        v0, v1, mul0, mul1 = self.v0, self.v1, self.mul0, self.mul1
        for packet in _PACKET.iter_unpack(packets):
            for lane, word in enumerate(packet):
                v1[lane] = new1 = (v1[lane] + mul0[lane] + word) & _MASK
                mul0[lane] ^= (new1 & _LOW) * (v0[lane] >> 32)
                v0[lane] = new0 = (v0[lane] + mul1[lane]) & _MASK
                mul1[lane] ^= (new0 & _LOW) * (new1 >> 32)
            _add_shuffled(v0, v1)
            _add_shuffled(v1, v0)

    def absorb_rest(self, rest: bytes) -> None:
        size = len(rest)
        self.v0 = [(lane + (size << 32) + size) & _MASK for lane in self.v0]
        self.v1 = [_rotated(lane >> 32, size) << 32 | _rotated(lane & _LOW, size) for lane in self.v1]
        whole = size - size % 4
        packet = bytearray(rest[:whole].ljust(_PACKET.size, b"\0"))
        if size >= 16:
            packet[28:] = rest[-4:]
        elif odd := rest[whole:]:
            packet[16:19] = odd[0], odd[len(odd) // 2], odd[-1]
        self.absorb(bytes(packet))


_HALF_SHUFFLE = (3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7)
_SHUFFLE = bytes([*_HALF_SHUFFLE, *(16 + place for place in _HALF_SHUFFLE)])
_TABLE = struct.Struct("<4Q224x")


def _add_shuffled(target: list[int], source: list[int]) -> None:
    """The algorithm's "zipper merge". `translate` picks the bytes, with the source as its table."""
    a, b, c, d = _PACKET.unpack(_SHUFFLE.translate(_TABLE.pack(*source)))
    target[:] = (target[0] + a) & _MASK, (target[1] + b) & _MASK, (target[2] + c) & _MASK, (target[3] + d) & _MASK


def _swapped(lane: int) -> int:
    return lane >> 32 | (lane & _LOW) << 32


def _rotated(half: int, bits: int) -> int:
    return (half << bits | half >> (32 - bits)) & _LOW
