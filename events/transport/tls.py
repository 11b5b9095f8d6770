"""The client's side of TLS. Given a context, nats-py logs in to no server without TLS; before 2.17 it did."""

import logging
import ssl
from contextlib import suppress

from jobtrail.events.errors import Unreachable
from jobtrail.events.profile import Profile

# nats-py's way of starting TLS makes asyncio say this at each close, and it would reach the user's terminal.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received() has no effect" not in str(record.msg))


class _Session(ssl.SSLObject):
    """A TLS session that closes at once."""

    def unwrap(self) -> None:
        """Says goodbye without waiting for the answer, or leaving a dead server for the next would take 30 s."""
        with suppress(ssl.SSLWantReadError):
            super().unwrap()


def context_for(profile: Profile) -> ssl.SSLContext | None:
    if not (profile.tls_ca or any(server.startswith("tls://") for server in profile.servers)):
        return None
    try:
        context = ssl.create_default_context(cadata=profile.tls_ca or None)
    except (ssl.SSLError, TypeError) as error:
        raise Unreachable(f"the profile's tls_ca is not a certificate in PEM ({error})") from None
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the authority need not be a root, as from Python 3.13 on
    context.sslobject_class = _Session
    return context
