"""Starts a program in a session of its own, through libc's posix_spawn.

`os.posix_spawn` has `setsid` only if the libc that Python was built against had it, and conda-forge's did not.
`subprocess` would cost every shepherd memory, and a fork every job time.
"""

import ctypes
import os
from collections.abc import Mapping, Sequence
from functools import cache

_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_SIGSET_BYTES = 128
_Opaque = ctypes.c_uint64 * 128  # room for either of libc's structures, of which the larger has 336 bytes

_libc = ctypes.CDLL(None)


def spawn(path: str, argv: Sequence[str], environment: Mapping[str, str], streams: Sequence[int]) -> int:
    """Gives the pid. The program has `streams` as its descriptors from 0, and no signal blocked or ignored."""
    if not argv[0]:
        raise ValueError("the program's name is empty")
    if "" in environment or "=" in "".join(environment):
        raise ValueError("illegal environment variable name")
    program, arguments = _strings([path]), _strings(argv)
    variables = _strings(list(map("=".join, environment.items())))
    pid, actions = ctypes.c_int(), _Opaque()
    _check(_libc.posix_spawn_file_actions_init(actions))
    try:
        for number, fd in enumerate(streams):
            _check(_libc.posix_spawn_file_actions_adddup2(actions, fd, number))
        _check(_libc.posix_spawn(ctypes.byref(pid), program[0], actions, _attributes(), arguments, variables))
    finally:
        _libc.posix_spawn_file_actions_destroy(actions)
    return pid.value


@cache
def _attributes() -> "ctypes.Array[ctypes.c_uint64]":
    attributes = _Opaque()
    _check(_libc.posix_spawnattr_init(attributes))
    _check(_libc.posix_spawnattr_setsigmask(attributes, bytes(_SIGSET_BYTES)))
    _check(_libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * _SIGSET_BYTES))
    _check(_libc.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSIGMASK | _SETSID))
    return attributes


def _strings(texts: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    """A C array that ends in a null pointer. All are encoded in one call, as an environment has many."""
    encoded = os.fsencode("\0".join(texts)).split(b"\0") if texts else []
    if len(encoded) != len(texts):
        raise ValueError("embedded null byte")
    array = (ctypes.c_char_p * (len(encoded) + 1))()
    array[:-1] = [*encoded]
    return array


def _check(code: int) -> None:
    if code:
        raise OSError(code, os.strerror(code))
