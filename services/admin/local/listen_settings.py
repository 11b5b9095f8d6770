"""Opens a local pool to other machines, or closes it again. The choice lasts, as their profiles depend on it."""

import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jobtrail.events.errors import Error, Invalid
from jobtrail.services.admin.bus import addresses, registry
from jobtrail.services.admin.bus.certificates import Certificate
from jobtrail.services.admin.bus.configuration import CERT_FILE, KEY_FILE
from jobtrail.services.admin.local import processes
from jobtrail.services.runtime.home import Home


@dataclass(frozen=True)
class ListenSettings:
    """Where a local pool's bus listens, the name under which others reach it, and its TLS."""

    listen: str
    port: int | None
    host: str
    tls: bool
    certificate: Certificate | None

    @classmethod
    def parse(cls, listen: str, advertise: str | None, tls: bool | None, files: tuple[Path, Path, Path] | None) -> Self:
        address, ports = addresses.split(listen, "ADDRESS[:PORT]")
        if advertise is not None:
            host = addresses.reachable(addresses.split(advertise, "NAME")[0])
        else:
            host = socket.getfqdn().lower() if addresses.is_wildcard(address) else address
        if addresses.is_loopback(host) and not addresses.is_loopback(address):
            raise Invalid(f"other machines cannot reach this one as {host}; give its name with --advertise")
        certificate = Certificate.read(*files, host) if files else None
        if tls is None:
            tls = bool(files) or not addresses.is_loopback(address)
        return cls(address, ports[0] if ports else None, host, tls, certificate)

    def apply(self, home: Home) -> bool:
        """Records the settings for the pool's next start. Gives whether profiles from before are now out of date."""
        registry.check_owner(home)
        registry.check_local(home)
        _check_resolves(self.host)
        home.create()
        with registry.founding(home) as pool:
            was_used, before = bool(pool.port), (pool.addresses, pool.tls_ca)
            certificate = self.certificate
            keeps_its_own = pool.tls_ca and pool.host == self.host and _has_files(home)
            if self.tls and not (certificate or keeps_its_own):
                certificate = Certificate.self_signed(self.host)
            port = self.port or pool.port or registry.free_port(self.listen)
            kept_authority = pool.tls_ca if self.tls else ""
            authority = certificate.authority if certificate else kept_authority
            wanted = self.listen, port, self.host, authority
            if not processes.running(home):
                registry.check_free(self.listen, port)
            elif wanted != (pool.listen, pool.port, pool.host, pool.tls_ca) or not _is_installed(home, certificate):
                raise Error(f"the pool in {home.path} is up at {pool.addresses[0]}; run `jobtrail down` first")
            pool.listen, pool.port, pool.host, pool.tls_ca = wanted
            if certificate:
                certificate.install(home.bus)
        return was_used and before != (pool.addresses, pool.tls_ca)


def _has_files(home: Home) -> bool:
    return all((home.bus / name).exists() for name in (CERT_FILE, KEY_FILE))


def _is_installed(home: Home, certificate: Certificate | None) -> bool:
    return not certificate or (home.bus / CERT_FILE).read_text() == certificate.chain


def _check_resolves(host: str) -> None:
    try:
        socket.getaddrinfo(host, None)
    except OSError as error:
        raise Error(
            f"the pool's own parts connect to {host}, which this machine cannot look up ({error.strerror}); "
            "give another name with --advertise"
        ) from None
