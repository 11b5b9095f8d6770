"""A server's TLS certificate: given and checked, or made here."""

import re
import ssl
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from jobtrail.events.errors import Invalid
from jobtrail.services.admin.bus.configuration import CA_FILE, CERT_FILE, KEY_FILE
from jobtrail.services.runtime.home import write_private

_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_MOST_BYTES = 2**20
_LIFETIME = timedelta(days=3650)
_LENIENT = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
_STRICT = _LENIENT | ssl.VERIFY_X509_STRICT  # the default from Python 3.13 on
_STRICT_ADVICE = (
    ". Clients on Python 3.13 or newer would refuse it. Have the faulty certificate issued again, with the same key: "
    "an authority's needs basicConstraints=critical,CA:TRUE, keyUsage=keyCertSign and a subjectKeyIdentifier, and "
    "each that it signs an authorityKeyIdentifier. Or use a self-signed certificate, as docs/operations.md shows"
)


@dataclass(frozen=True)
class Certificate:
    """A server's certificate chain, its key and its authority's certificate, all in PEM."""

    chain: str
    key: str
    authority: str

    @classmethod
    def read(cls, cert: Path, key: Path, ca: Path, host: str, *, for_routes: bool = False) -> Self:
        """Reads the three files.

        Refuses what a client of `host` would refuse on any Python or, `for_routes`, another server would.
        """
        found = cls(_certificates(cert, "--tls-cert"), _text(key, "--tls-key"), _certificates(ca, "--tls-ca"))
        client, server = ssl.create_default_context(cadata=found.authority), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        client.hostname_checks_common_name = False  # as nats-server and most other clients do not
        _load(server, cert, key)
        # Leniently first, so that the advice on extensions is given only where it helps.
        for flags, advice in ((_LENIENT, ""), (_STRICT, _STRICT_ADVICE)):
            client.verify_flags = flags
            try:
                _shake_hands(client, server, host)
            except ssl.SSLError as error:
                raise Invalid(
                    f"the certificate {cert} will not do for {host} under {ca}: {_cause(error)}{advice}"
                ) from None
        if for_routes:
            _load(client, cert, key)
            server.load_verify_locations(cadata=found.authority)
            server.verify_flags = _LENIENT
            server.verify_mode = ssl.CERT_REQUIRED
            try:
                _shake_hands(client, server, host)
            except ssl.SSLError as error:
                raise Invalid(
                    f"servers also show their certificate to each other, and {cert} will not do for that "
                    f"({_cause(error)}); it needs the extended key usages serverAuth and clientAuth"
                ) from None
        return found

    @classmethod
    def self_signed(cls, host: str) -> Self:
        """A new certificate that is its own authority.

        Profiles carry it, so their holders trust this server and no other.
        """
        from cryptography import x509  # late: most pools never need it
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

        covered: x509.GeneralName
        try:
            covered = x509.IPAddress(ip_address(host))
        except ValueError:
            covered = x509.DNSName(host)
        key = ec.generate_private_key(ec.SECP256R1())
        name, now = x509.Name.from_rfc4514_string("CN=jobtrail"), datetime.now(UTC)
        pem = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))  # clocks differ
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.SubjectAlternativeName([covered]), critical=False)
            .sign(key, hashes.SHA256())
            .public_bytes(Encoding.PEM)
            .decode()
        )
        return cls(pem, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(), pem)

    def install(self, folder: Path) -> None:
        for name, pem in ((CERT_FILE, self.chain), (KEY_FILE, self.key), (CA_FILE, self.authority)):
            write_private(folder / name, pem.encode())


def _text(file: Path, option: str) -> str:
    try:
        if file.exists() and not file.is_file():  # it is read more than once
            raise Invalid(f"{option} {file} is not a plain file")
        with file.open(encoding="ascii", errors="ignore") as opened:
            return opened.read(_MOST_BYTES)
    except OSError as error:
        raise Invalid(f"cannot read {option} {file}: {error.strerror}") from None


def _certificates(file: Path, option: str) -> str:
    """The file's certificates alone, as a key in the same file must not reach users' profiles."""
    pem = "".join(f"{block}\n" for block in _PEM_CERTIFICATE.findall(_text(file, option)))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise Invalid(f"{option} {file} is not a certificate in PEM") from None
    return pem


def _load(context: ssl.SSLContext, cert: Path, key: Path) -> None:
    def passphrase() -> str:
        raise Invalid(f"the key {key} has a passphrase, which nats-server cannot ask for; give one without")

    try:
        context.load_cert_chain(cert, key, passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise Invalid(f"the key {key} does not match the certificate {cert}") from None
        if error.reason and "KEY_TOO_SMALL" in error.reason:
            raise Invalid(f"the key of the certificate {cert} is too short to be safe") from None
        raise Invalid(f"--tls-key {key} is not a private key in PEM") from None


def _shake_hands(client: ssl.SSLContext, server: ssl.SSLContext, host: str) -> None:
    """A TLS handshake in memory, which checks the chain, the dates, the names and the usages as a real one will."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, server_side=True)
    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()


def _cause(error: ssl.SSLError) -> str:
    return str(getattr(error, "verify_message", None) or error.reason).rstrip(".")
