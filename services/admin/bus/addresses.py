"""Where a server of the bus is, as an admin writes it."""

import ipaddress
import re
from typing import Self

import msgspec

from jobtrail.events.errors import Invalid

LOOPBACK = "127.0.0.1"

_CLIENT_PORT, _ROUTE_PORT = 4222, 6222
_NAME = re.compile(r"(?![0-9.]+$)[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_][a-z0-9_-]{0,62})*")


class Server(msgspec.Struct, frozen=True):
    """One server of a deployed bus."""

    host: str
    port: int = _CLIENT_PORT
    route_port: int = _ROUTE_PORT
    """Where the other servers reach it."""

    @classmethod
    def parse(cls, text: str) -> Self:
        host, ports = split(text, "HOST[:PORT[:ROUTE_PORT]]")
        return cls(reachable(host), *ports)

    @property
    def interface(self) -> str:
        """What it binds. A machine's own name often resolves to loopback there, so a name means every interface."""
        return self.host if _ip(self.host) or is_loopback(self.host) else "0.0.0.0"


def split(text: str, form: str) -> tuple[str, list[int]]:
    """The host and the ports in the text, which may have no more ports than `form` has."""
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([^:]+))((?::[0-9]{1,5})*)", text.lower())
    if match:
        bracketed, plain, tail = match.groups()
        host, ports = bracketed or plain, [int(port) for port in tail.split(":")[1:]]
        if (_ip(host) or _NAME.fullmatch(host)) and len(ports) <= form.count(":"):
            if not all(0 < port < 2**16 for port in ports):
                raise Invalid(f"{text!r} has a port outside 1 to 65535")
            return str(_ip(host) or host), ports
    raise Invalid(f"{text!r} is not {form}, with a host name, an IPv4 address, or an IPv6 address in brackets")


def joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def reachable(host: str) -> str:
    if is_wildcard(host):
        raise Invalid(f"nobody can connect to {host}; give the name or the address that others use")
    return host


def is_loopback(host: str) -> bool:
    ip = _ip(host)
    return ip.is_loopback if ip else host == "localhost"


def is_wildcard(host: str) -> bool:
    ip = _ip(host)
    return ip is not None and ip.is_unspecified


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
