"""Looks at each server of the bus: whether it answers, what its certificate says, and whether it follows the log.

This needs no system account. A server greets whoever connects, and the log's leader knows when it last heard each peer.
"""

import asyncio
import ssl
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
from cryptography import x509
from nats.aio.client import Client

from jobtrail.events import subjects
from jobtrail.events.health import BusServer, Certificate
from jobtrail.events.ids import SECOND_US
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.jetstream import Cluster, stream_cluster

_PATIENCE_S = 1.5
_USUAL_PORT = 4222
_SILENT_NS = 3 * 10**9  # a follower answers its leader each second
_MOST_LAG = 100  # a busy follower is always a few writes behind


class Survey(NamedTuple):
    servers: list[BusServer]
    certificates: list[Certificate]
    has_majority: bool


class Greeting(NamedTuple):
    """What a server shows before any login."""

    name: str
    certificate: x509.Certificate | None


class _Info(msgspec.Struct):
    server_name: str = ""
    tls_required: bool = False


async def survey(client: Client, profile: Profile) -> Survey:
    cluster, greetings = await asyncio.gather(_cluster(client), asyncio.gather(*map(_greeting, profile.servers)))
    greeted = dict(zip(profile.servers, greetings, strict=True))
    shown = {address: it.certificate for address, it in greeted.items() if it and it.certificate}
    certificates = [Certificate("server", address, _expiry_us(each)) for address, each in shown.items()]
    certificates += authorities(profile.tls_ca, list(shown.values()))
    if len(greeted) == 1:
        cluster = Cluster(greetings[0].name if greetings[0] else "")  # a lone server is its own majority
    return Survey([judged(address, it, cluster) for address, it in greeted.items()], certificates, cluster is not None)


def judged(address: str, greeting: Greeting | None, cluster: Cluster | None) -> BusServer:
    """A server's state. `cluster` is the log's, if some server leads a majority of it."""
    if not greeting:
        return BusServer(address, "down")
    if not cluster:
        return BusServer(address, "cut_off")
    if greeting.name == cluster.leader:
        return BusServer(address, "up")
    peer = next((peer for peer in cluster.replicas if peer.name == greeting.name), None)
    if not (peer and 0 < peer.active < _SILENT_NS):
        return BusServer(address, "cut_off", peer.lag if peer else 0)
    return BusServer(address, "behind" if peer.lag > _MOST_LAG else "up", peer.lag)


def authorities(pem: str, shown: Sequence[x509.Certificate]) -> Iterator[Certificate]:
    """Those of a profile on which the shown certificates rest, or all if that is not known.

    A bundle may hold others, and an authority's old certificate beside its renewal.
    """
    try:
        trusted = x509.load_pem_x509_certificates(pem.encode())
    except ValueError:  # none, as where the system's are used
        return
    latest = {each.subject: each for each in sorted(trusted, key=_expiry_us)}
    needed: dict[x509.Name, x509.Certificate] = {}
    for certificate in shown:
        issuer = certificate.issuer
        while issuer in latest and issuer not in needed:
            needed[issuer] = latest[issuer]
            issuer = latest[issuer].issuer
    for subject, authority in (needed or latest).items():
        yield Certificate("authority", subject.rfc4514_string(), _expiry_us(authority))


async def _cluster(client: Client) -> Cluster | None:
    for _ in range(2):  # so that a short election raises no alarm
        with suppress(*BUS_ERRORS):
            return await stream_cluster(client, subjects.LOG_STREAM)
    return None


async def _greeting(address: str) -> Greeting | None:
    url = urlsplit(address if "://" in address else f"//{address}")
    with suppress(OSError, ValueError, msgspec.DecodeError):
        async with asyncio.timeout(_PATIENCE_S):
            reader, writer = await asyncio.open_connection(url.hostname, url.port or _USUAL_PORT)
            try:
                info = msgspec.json.decode((await reader.readline()).removeprefix(b"INFO"), type=_Info)
                return Greeting(info.server_name, await _certificate(writer) if info.tls_required else None)
            finally:
                writer.close()
    return None


async def _certificate(writer: asyncio.StreamWriter) -> x509.Certificate:
    """The certificate that the server shows.

    It is not verified, or one that has expired could not be read. Nothing is sent over this connection.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    await writer.start_tls(context)
    return x509.load_der_x509_certificate(writer.get_extra_info("ssl_object").getpeercert(binary_form=True))


def _expiry_us(certificate: x509.Certificate) -> int:
    return int(certificate.not_valid_after_utc.timestamp()) * SECOND_US
