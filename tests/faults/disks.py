"""Disks that can be filled: file systems in memory, which only the run's own processes see."""

import ctypes
import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.faults.part import Stuck

_BYTES = 2**30  # a bound: only what is written takes memory
_FILLER_BYTES = 4 * 2**20  # more than a part writes while its disk shrinks

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REMOUNT, _MS_REC, _MS_PRIVATE = 0x20, 0x4000, 0x40000
_MNT_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


def enter_mount_namespace():
    """Keeps this process's mounts from the machine, and lets them end with it. Call it before any thread starts."""
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _CLONE_NEWNS | (_CLONE_NEWUSER if user else 0))
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None)
    _mount(Path("/dev/shm"), _BYTES)  # libfaketime leaves two files there for each process that is killed


class Disk:
    """Mounted on `path` while it is entered. Its files are then moved to the real folder, as evidence."""

    def __init__(self, path):
        self._path, self._filler, self._fills = path, path / "filler", 0

    def __enter__(self):
        self._path.mkdir(parents=True, exist_ok=True)
        _mount(self._path, _BYTES)
        return self

    def __exit__(self, *_):
        self._filler.unlink(missing_ok=True)
        copy = shutil.copytree(self._path, self._path.with_suffix(".copy"), symlinks=True)
        _call("umount2", bytes(self._path), _MNT_DETACH)
        copy.replace(self._path)

    @property
    def is_full(self):
        return self._fills > 0

    @contextmanager
    def filled(self):
        """It shrinks first, so that little is needed to fill it, however long the run has been."""
        self._fills += 1
        _mount(self._path, shutil.disk_usage(self._path).used + _FILLER_BYTES, _MS_REMOUNT)
        with self._filler.open("ab", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(2**16))
        yield
        self._fills -= 1
        if not self._fills:
            _mount(self._path, _BYTES, _MS_REMOUNT)
            self._filler.unlink()


def _mount(path, size, flags=0):
    _call("mount", b"tmpfs", bytes(path), b"tmpfs", ctypes.c_ulong(flags), f"size={size},mode=700".encode())


def _call(name, *arguments):
    if getattr(_libc, name)(*arguments):
        cause = os.strerror(ctypes.get_errno())
        raise Stuck(f"{name} failed ({cause}); the run's disks need a mount namespace, so root or user namespaces")
