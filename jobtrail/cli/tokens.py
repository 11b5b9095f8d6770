"""`jobtrail token`."""

from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import click

from jobtrail.cli import options
from jobtrail.client import Pool, tokens
from jobtrail.client.link import Link
from jobtrail.events.ids import SECOND_US
from jobtrail.events.queries import TokenRow
from jobtrail.rendering.text import local_time
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool


@click.group()
def token() -> None:
    """Create, list and revoke tokens, with which workers join."""


@token.command()
@click.option("--expires", required=True, metavar="DURATION", help="For how long workers may join with it, like 24h.")
@click.option("--name", metavar="NAME", help="Its name in listings and the history. Default: a random one.")
@click.option(
    "--output",
    "file",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where to write it. The file holds its secret.",
)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@options.reason
def create(expires: str, name: str | None, file: Path, force: bool, reason: str) -> None:
    """Let any number of workers join, with `jobtrail worker --token FILE`.

    Whoever has FILE can be given any user's jobs, with their environments. Workers that have joined stay when it
    expires, and leave when it is revoked.
    """
    from jobtrail.services.admin.bus.addresses import is_loopback

    async def work(link: Link) -> None:
        made, row = await tokens.create(link, file, expires, name, force=force, reason=reason)
        output.say(f"With the token {row.name}, `jobtrail worker --token {file}` joins the pool until {_expiry(row)}.")
        if all(is_loopback(urlsplit(server).hostname or "") for server in made.servers):
            output.note("only this machine can reach the pool; `jobtrail up --listen` opens a local one to others")

    with_pool(work)


@token.command("list")
@options.at
@options.as_json
def list_tokens(at: str | None, as_json: bool) -> None:
    """List tokens. NODES counts those of a token's nodes that are not lost."""
    rows = with_pool(lambda link: Pool(link).tokens(), at)
    if as_json:
        output.json_lines(rows)
    else:
        output.Table("NAME", "STATE", "EXPIRES", "NODES", "CREATOR").add(map(_line, rows))


@token.command()
@click.argument("name")
@options.reason
def revoke(name: str, reason: str) -> None:
    """Put a token's workers out, and let no more join. Their jobs are queued again when their leases have run out."""
    outcome = with_pool(lambda link: Pool(link).revoke_token(name, reason=reason))
    output.say(f"The token {name} is revoked." if outcome.changed else f"The token {name} was revoked already.")


def _line(row: TokenRow) -> tuple[str, ...]:
    return row.name, row.state, _expiry(row), str(row.nodes), row.creator


def _expiry(row: TokenRow) -> str:
    return local_time(datetime.fromtimestamp(row.expires_us / SECOND_US, UTC))
