"""`jobtrail web`."""

import asyncio
import ipaddress
import logging
import re
import secrets
import socket
import sys

import click

from jobtrail import service_logs
from jobtrail.client.link import Link
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.profile import find_profile
from jobtrail.terminal import output
from jobtrail.terminal.exit_codes import exit_code
from jobtrail.terminal.last_words import log_last_words

_PATIENCE_S = 8  # under the 10 s after which Prometheus gives a scrape up

_log = logging.getLogger("jobtrail.web")


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="Where to listen.")
@click.option("--port", default=8642, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one.")
@click.option("--token", envvar="JOBTRAIL_WEB_TOKEN", show_envvar=True, help="By default a new one at each start.")
def web(host: str, port: int, token: str | None) -> None:
    """Serve a read-only dashboard, and print its URL.

    Whoever has the token sees what you may see. /metrics is for Prometheus, and /healthz needs no token.
    """
    secret = secrets.token_urlsafe(24) if token is None else token
    if not re.fullmatch(r"[A-Za-z0-9._~-]{1,256}", secret):
        raise Invalid("a token goes into URLs, so write it as 1 to 256 letters, digits and . _ ~ -")
    service_logs.begin("web")
    try:
        asyncio.run(_serve(host, port, secret))
    except Error as error:
        log_last_words(error)
        sys.exit(exit_code(error))


async def _serve(host: str, port: int, token: str) -> None:
    import uvicorn  # late, as `jobtrail --help` imports this module

    from jobtrail.web.app import dashboard

    async with Link(find_profile(), _PATIENCE_S).opened() as link:
        app = await dashboard(link, token)
        with _listening(host, port) as listener:
            address, port = listener.getsockname()[:2]
            if not ipaddress.ip_address(address).is_loopback:
                _log.warning("the token and the pages cross the network unencrypted; put a TLS proxy in front")
            output.say(f"http://{f'[{host}]' if ':' in host else host}:{port}/?token={token}")

            async def check_link() -> None:
                link.check_open()  # to end, so that whoever started us starts us anew

            config = uvicorn.Config(
                app,
                log_config=None,
                log_level="warning",
                access_log=False,  # it would hold the token
                lifespan="off",
                ws="none",
                callback_notify=check_link,
                timeout_notify=1,
            )
            await uvicorn.Server(config).serve([listener])


def _listening(host: str, port: int) -> socket.socket:
    if not host:
        raise Invalid("--host is empty; give an address, like 127.0.0.1")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Error(f"cannot listen on {host} port {port}: {error.strerror}; choose another --host or --port") from None
