"""Keeps a cgroup's processes from opening some devices. In cgroup v2 that takes an eBPF program, and root.

The program is given a device's type, major and minor number, and returns 1 to allow the access or 0 to deny it.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Sequence

_BPF_CALL = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_ALLOW_MULTI = 2  # beside any filter of systemd's above it
_CHARACTER_DEVICE = 2

_LOAD_WORD, _AND, _SKIP_UNLESS, _SKIP_IF, _MOVE, _EXIT = 0x61, 0x57, 0x55, 0x15, 0xB7, 0x95
_VERDICT, _REQUEST, _TYPE, _MAJOR, _MINOR = range(5)  # registers


def is_available() -> bool:
    try:
        os.close(_load([]))
    except OSError:
        return False
    return True


def attach(cgroup: str, hidden: Sequence[tuple[int, int]]) -> None:
    """The filter lasts for as long as the cgroup. Raises OSError."""
    folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
    try:
        program = _load(hidden)
        try:
            _bpf(_PROG_ATTACH, struct.pack("=IIII", folder, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI))
        finally:
            os.close(program)
    finally:
        os.close(folder)


def _program(hidden: Sequence[tuple[int, int]]) -> list[bytes]:
    def verdict(allowed: int) -> list[bytes]:
        return [_instruction(_MOVE, _VERDICT, value=allowed), _instruction(_EXIT)]

    program = [
        _instruction(_LOAD_WORD, _TYPE, _REQUEST, offset=0),
        _instruction(_LOAD_WORD, _MAJOR, _REQUEST, offset=4),
        _instruction(_LOAD_WORD, _MINOR, _REQUEST, offset=8),
        _instruction(_AND, _TYPE, value=0xFFFF),  # the upper half is the kind of access
        _instruction(_SKIP_IF, _TYPE, offset=2, value=_CHARACTER_DEVICE),
        *verdict(1),
    ]
    for major, minor in hidden:
        program.append(_instruction(_SKIP_UNLESS, _MAJOR, offset=3, value=major))
        program.append(_instruction(_SKIP_UNLESS, _MINOR, offset=2, value=minor))
        program += verdict(0)
    return program + verdict(1)


def _instruction(code: int, target: int = 0, source: int = 0, *, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | target, offset, value)


def _load(hidden: Sequence[tuple[int, int]]) -> int:
    program = _program(hidden)
    code, licence = ctypes.create_string_buffer(b"".join(program)), ctypes.create_string_buffer(b"")
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    return _bpf(_PROG_LOAD, struct.pack("=IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(program), *addresses))


def _bpf(command: int, attributes: bytes) -> int:
    if (number := _BPF_CALL.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    libc = ctypes.CDLL(None, use_errno=True)
    result: int = libc.syscall(*map(ctypes.c_long, (number, command)), attributes, ctypes.c_long(len(attributes)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
