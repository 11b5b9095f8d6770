"""Network namespaces for the tests' nodes, so that no MPI library listens or asks anywhere else."""

import ctypes
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

_CLONE_NEWNET, _CLONE_NEWUTS = 0x40000000, 0x04000000
_libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def inside(namespace):
    """Have this thread make its sockets and processes in the namespace, which is a descriptor."""
    with _opened() as own:
        _check(_libc.setns(namespace, _CLONE_NEWNET))
        try:
            yield
        finally:
            _check(_libc.setns(own, _CLONE_NEWNET))


@contextmanager
def hosts(count):
    """Namespaces on one bridge, with the addresses 10.77.0.1 and up. They have no names, so none can be left behind."""
    with ExitStack() as stack:
        switch, *namespaces = (stack.enter_context(_new()) for _ in range(count + 1))
        _ip(switch, "link add switch up type bridge")
        for number, namespace in enumerate(namespaces, 1):
            peer = f"peer name eth0 netns /proc/{os.getpid()}/fd/{namespace}"
            _ip(switch, f"link add port{number} up master switch type veth {peer}")
            address = f"address add 10.77.0.{number}/24 dev eth0"
            _ip(namespace, "link set lo up", "link set eth0 addrgenmode none", address, "link set eth0 up")
        yield namespaces


def rename_host(name):
    """For this thread, and for the processes that it starts from now on."""
    _check(_libc.unshare(_CLONE_NEWUTS))
    socket.sethostname(name)


@contextmanager
def _new():
    with _opened() as own, ExitStack() as stack:
        with inside(own):
            _check(_libc.unshare(_CLONE_NEWNET))
            namespace = stack.enter_context(_opened())
        yield namespace


@contextmanager
def _opened():
    fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        yield fd
    finally:
        os.close(fd)


def _ip(namespace, *commands):
    with inside(namespace):
        subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
