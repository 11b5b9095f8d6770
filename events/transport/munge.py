"""MUNGE, by its C library: the daemon of one machine vouches for a Unix account to that of another."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_PURPOSE = b"jobtrail login"  # so that a credential which was made for Slurm, say, is none for us
_OPTION_SOCKET = 8
_REPLAYED = 17


class Failure(OSError):
    """MUNGE cannot make a credential, or does not vouch for one."""


class Replayed(Failure):
    """This machine's daemon has seen the credential before."""


def credential(socket: str) -> str:
    """A credential for this process's account, good for one use. An empty `socket` is MUNGE's default."""
    with _context(socket) as context, _freed() as made:
        _check(context, _library().munge_encode(ctypes.byref(made), context, _PURPOSE, len(_PURPOSE)))
        return ctypes.string_at(made).decode()


def uid_in(credential: str, socket: str) -> int:
    """The account that made the credential."""
    size, uid = ctypes.c_int(), ctypes.c_uint32()
    with _context(socket) as context, _freed() as payload:
        results = map(ctypes.byref, (payload, size, uid))
        _check(context, _library().munge_decode(credential.encode(), context, *results, None))
        if ctypes.string_at(payload, size.value) != _PURPOSE:
            raise Failure("the credential was made for another program")
    return uid.value


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libmunge.so.2")
    except OSError:
        raise Failure("libmunge.so.2 is not installed") from None
    library.munge_ctx_create.restype = ctypes.c_void_p
    library.munge_ctx_strerror.restype = ctypes.c_char_p
    return library


@contextmanager
def _context(socket: str) -> Iterator[ctypes.c_void_p]:
    library = _library()
    context = ctypes.c_void_p(library.munge_ctx_create())
    try:
        if socket:
            _check(context, library.munge_ctx_set(context, _OPTION_SOCKET, os.fsencode(socket)))
        yield context
    finally:
        library.munge_ctx_destroy(context)


@contextmanager
def _freed() -> Iterator[ctypes.c_void_p]:
    """A pointer to what the library allocates."""
    pointer = ctypes.c_void_p()
    try:
        yield pointer
    finally:
        _library().free(pointer)


def _check(context: ctypes.c_void_p, code: int) -> None:
    if code:
        cause = (_library().munge_ctx_strerror(context) or b"unknown error").decode(errors="replace")
        raise (Replayed if code == _REPLAYED else Failure)(cause)
