"""The part of libpmix's binary interface that a server needs, for ctypes."""

from collections.abc import Mapping, Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Array,
    Structure,
    Union,
    c_bool,
    c_char,
    c_char_p,
    c_int,
    c_size_t,
    c_uint16,
    c_uint32,
    c_void_p,
    pointer,
)
from typing import NamedTuple

SUCCESS, NOT_FOUND, NOT_SUPPORTED, DONE_AT_ONCE = 0, -46, -47, -157
HIGHEST_RANK = 2**32 - 51  # those above stand for groups, such as all ranks

BOOL, STRING, UINT16, UINT32, _INFO, INFOS, RANK = 1, 3, 13, 14, 24, 39, 40


class Process(Structure):
    _fields_ = (("world", c_char * 256), ("rank", c_uint32))


class Info(Structure):
    """pmix_info_t. Its fields follow below, as its value may be an array of its own kind."""


class _DataArray(Structure):
    _fields_ = (("type", c_uint16), ("size", c_size_t), ("array", POINTER(Info)))


class _Data(Union):
    _fields_ = (
        ("flag", c_bool),
        ("string", c_char_p),
        ("uint16", c_uint16),
        ("uint32", c_uint32),
        ("array", POINTER(_DataArray)),
        ("widest", c_void_p * 3),
    )


class _Value(Structure):
    _fields_ = (("type", c_uint16), ("data", _Data))


Info._fields_ = (("key", c_char * 512), ("flags", c_uint32), ("value", _Value))


Release = CFUNCTYPE(None, c_void_p)
Completion = CFUNCTYPE(None, c_int, c_void_p)
DataCompletion = CFUNCTYPE(None, c_int, c_char_p, c_size_t, c_void_p, Release, c_void_p)
DataResponse = CFUNCTYPE(None, c_int, c_void_p, c_size_t, c_void_p)

OnClient = CFUNCTYPE(c_int, POINTER(Process), c_void_p, c_void_p, c_void_p)
OnAbort = CFUNCTYPE(c_int, POINTER(Process), c_void_p, c_int, c_char_p, c_void_p, c_size_t, c_void_p, c_void_p)
OnFence = CFUNCTYPE(c_int, POINTER(Process), c_size_t, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p)
OnFetch = CFUNCTYPE(c_int, POINTER(Process), c_void_p, c_size_t, c_void_p, c_void_p)
OnJobControl = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p)


class Callbacks(Structure):
    """pmix_server_module_t. The library refuses a request whose callback is null, and versions only add to the end."""

    _fields_ = (
        ("client_connected", OnClient),
        ("client_finalized", OnClient),
        ("abort", OnAbort),
        ("fence_nb", OnFence),
        ("direct_modex", OnFetch),
        ("from_publish_to_allocate", c_void_p * 14),
        ("job_control", OnJobControl),
        ("later", c_void_p * 64),
    )


class Fact(NamedTuple):
    """A key of the PMIx standard with its value. A value of the type INFOS is a list of facts."""

    key: str
    type: int
    value: "int | str | Sequence[Fact]"


_MEMBERS: Mapping[int, str] = {BOOL: "flag", UINT16: "uint16", UINT32: "uint32", RANK: "uint32"}


def infos(facts: Sequence[Fact]) -> "Array[Info]":
    """The facts as an array of pmix_info_t, which keeps alive all that it points to."""
    array = (Info * len(facts))()
    for info, (key, kind, value) in zip(array, facts, strict=True):
        info.key, info.value.type = key.encode(), kind
        if isinstance(value, int):
            setattr(info.value.data, _MEMBERS[kind], value)
        elif isinstance(value, str):
            info.value.data.string = value.encode(errors="surrogateescape")
        else:
            info.value.data.array = pointer(_DataArray(_INFO, len(value), infos(value)))
    return array
