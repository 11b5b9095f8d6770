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
    program, *words = _encoded([path, *argv, *map("=".join, environment.items())])
    arguments, variables, pid = _array(words[: len(argv)]), _array(words[len(argv) :]), ctypes.c_int()
    _check(_libc.posix_spawn(ctypes.byref(pid), program, _file_actions(*streams), _attributes(), arguments, variables))
    return pid.value


@cache  # a process opens its files under the same few numbers again and again
def _file_actions(*streams: int) -> "ctypes.Array[ctypes.c_uint64]":
    actions = _Opaque()
    _check(_libc.posix_spawn_file_actions_init(actions))
    for number, fd in enumerate(streams):
        _check(_libc.posix_spawn_file_actions_adddup2(actions, fd, number))
    return actions


@cache
def _attributes() -> "ctypes.Array[ctypes.c_uint64]":
    attributes = _Opaque()
    _check(_libc.posix_spawnattr_init(attributes))
    _check(_libc.posix_spawnattr_setsigmask(attributes, bytes(_SIGSET_BYTES)))
    _check(_libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * _SIGSET_BYTES))
    _check(_libc.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSIGMASK | _SETSID))
    return attributes


def _encoded(texts: list[str]) -> list[bytes]:
    """The texts as the system's bytes. One call encodes them all, as an environment has many."""
    encoded = os.fsencode("\0".join(texts)).split(b"\0")
    if len(encoded) != len(texts):
        raise ValueError("embedded null byte")
    return encoded


def _array(strings: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    """A C array that ends in a null pointer."""
    array = (ctypes.c_char_p * (len(strings) + 1))()
    array[:-1] = [*strings]
    return array


def _check(code: int) -> None:
    if code:
        raise OSError(code, os.strerror(code))
