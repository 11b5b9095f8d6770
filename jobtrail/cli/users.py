"""Users and the credentials of nodes. The log has their rights, and their passwords' digests."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from jobtrail.cli import options
from jobtrail.client import Pool
from jobtrail.client.link import Link
from jobtrail.client.private_files import new_private_file, write_json
from jobtrail.events import passwords, subjects
from jobtrail.events.commands import AddUser, Command, EnrolNode, RevokeNode, RevokeUser
from jobtrail.events.errors import Error, Refused
from jobtrail.events.ids import check_name, node_actor
from jobtrail.events.profile import SITE_FILE, Profile, Site, find_profile
from jobtrail.events.queries import UserRow
from jobtrail.events.transport.bus import LoginRejected, connected
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool

if TYPE_CHECKING:
    from jobtrail.services.admin.bus.logins import KeptPasswords

_FILE = click.Path(dir_okay=False, path_type=Path)
_force = click.option("--force", is_flag=True, help="Replace FILE if it exists.")
_profile_file = options.stacked(
    click.option(
        "--out", required=True, type=_FILE, metavar="FILE", help="Where to write the profile, which holds the password."
    ),
    _force,
)


@click.group()
def user() -> None:
    """Add, list and revoke the pool's users."""


@user.command()
@click.argument("name")
@click.option("--admin", is_flag=True, help="May act on all jobs, users and policy, and run jobs as root.")
@click.option("--unix-user", metavar="ACCOUNT", help="The account that their jobs run as. Default: NAME.")
@_profile_file
@options.reason
def add(name: str, admin: bool, unix_user: str | None, out: Path, force: bool, reason: str) -> None:
    """Let somebody use the pool, with JOBTRAIL_PROFILE=FILE.

    Somebody who is a user already keeps their profiles and their Unix account, and is an admin only with --admin.
    """
    check_name("user", name)

    async def work(link: Link) -> None:
        known = await _active(link, name)
        account = unix_user or (known.unix_user if known else name)
        await _grant(link, name, lambda digest: AddUser(name, admin, account, digest, reason=reason), out, force)
        role = "an admin" if admin else "a user"
        output.say(f"{name} is {role}, whose jobs run as {account}. JOBTRAIL_PROFILE={out} acts as {name}.")

    with_pool(work)


@user.command("list")
@options.as_json
def list_users(as_json: bool) -> None:
    """List users, revoked ones included."""
    rows = with_pool(lambda link: Pool(link).users())
    if as_json:
        output.json_lines(rows)
    else:
        output.Table("NAME", "ROLE", "UNIX USER").add((row.name, _role(row), row.unix_user) for row in rows)


def _role(row: UserRow) -> str:
    if row.revoked:
        return "revoked"
    return "admin" if row.admin else "user"


@user.command()
@click.argument("name")
@options.reason
def revoke(name: str, reason: str) -> None:
    """End a user's rights, connections and passwords. Their jobs stay."""
    check_name("user", name)

    async def work(link: Link) -> None:
        outcome = await link.send(RevokeUser(name, reason=reason))
        await _kept(link).forget(name)
        output.say(f"{name} is revoked." if outcome.changed else f"{name} was revoked already.")
        for note in outcome.notes:
            output.note(note)

    with_pool(work)


@user.command("site-file")
@click.option("--out", required=True, type=_FILE, metavar="FILE", help="Where to write it.")
@click.option("--munge-socket", default="", metavar="PATH", help="Where munged listens. Default: as MUNGE was built.")
@_force
def site_file(out: Path, munge_socket: str, force: bool) -> None:
    """Write the file with which Unix users log in by MUNGE, and need no profile.

    It has no secret. Copy it to /etc/jobtrail/site.json on each machine. The policy's munge_users says who may.
    """
    profile = find_profile()
    with new_private_file(out, force) as file:
        write_json(file, Site(profile.servers, munge_socket, profile.tls_ca))
    out.chmod(0o644)
    output.say(f"As {SITE_FILE}, {out} lets the Unix users in the policy's munge_users use the pool.")


@click.command("enrol")
@click.argument("name")
@_profile_file
@options.reason
def enrol_node(name: str, out: Path, force: bool, reason: str) -> None:
    """Give a node credentials, for a worker that cannot read the pool's home."""
    login = node_actor(check_name("node", name))
    with_pool(lambda link: _grant(link, login, lambda digest: EnrolNode(name, digest, reason=reason), out, force))
    output.say(f"`JOBTRAIL_PROFILE={out} jobtrail worker --name {name}` runs the node.")


@click.command("revoke")
@click.argument("name")
@options.reason
def revoke_node(name: str, reason: str) -> None:
    """End a node's connections and passwords. Its jobs are queued again when its lease has run out."""
    login = node_actor(check_name("node", name))

    async def work(link: Link) -> None:
        outcome = await link.send(RevokeNode(name, reason=reason))
        await _kept(link).forget(login)
        if outcome.changed:
            output.say(f"The credentials of the node {name} are revoked.")
        else:
            output.say(f"The node {name} has no credentials.")
        for note in outcome.notes:
            output.note(note)

    with_pool(work)


async def _active(link: Link, name: str) -> UserRow | None:
    return next((row for row in await Pool(link).users() if row.name == name and not row.revoked), None)


async def _grant(link: Link, login: str, command_for: Callable[[str], Command], out: Path, force: bool) -> None:
    """Sends the command with a password's digest, and writes the profile. The password is the home's, if that holds."""
    kept, admin = _kept(link), link.profile
    password = kept.of(login)
    if not password or await _is_void(link, command_for(passwords.digest_of(password))):
        password = passwords.new_password()
    profile = Profile(admin.servers, login, password, subjects.inbox_prefix(login), admin.tls_ca)
    with new_private_file(out, force) as file:
        write_json(file, profile)
        await link.send(command_for(passwords.digest_of(password)))
    await kept.keep(profile)
    try:
        async with connected(profile, patience_s=link.timeout_s):
            pass
    except LoginRejected:
        raise Error(
            f"the log has the password of {login} and {out} is written, but the bus does not ask the log; its servers "
            "need nats-server 2.10 or newer, and a restart with the configuration that this version writes"
        ) from None


async def _is_void(link: Link, command: Command) -> bool:
    """Whether the command's password was revoked, as from another admin's machine."""
    try:
        await link.send(replace(command, dry_run=True))
    except Refused as refusal:
        return passwords.VOID in refusal.causes
    return False


def _kept(link: Link) -> "KeptPasswords":
    from jobtrail.services.admin.bus.logins import KeptPasswords

    return KeptPasswords(link.profile)
