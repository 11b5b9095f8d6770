"""A join token: one secret with which any number of workers may log in, each under a node's name of its own."""

import re
from pathlib import Path
from typing import Self

import msgspec

from jobtrail.events import subjects
from jobtrail.events.errors import Unreachable
from jobtrail.events.ids import node_actor
from jobtrail.events.passwords import digest_of, new_password
from jobtrail.events.profile import Profile

_MOST_BYTES = 2**20
_SERVER = re.compile(r"(?:(?:nats|tls)://)?[\w.:\[\]-]+")


def token_login(name: str) -> str:
    """The login with which a token's holder can do nothing but ask whether a node may join."""
    return f"token:{name}"


class Token(msgspec.Struct, frozen=True, omit_defaults=True):
    """The content of a token's file, in JSON: all that a worker needs to join."""

    servers: tuple[str, ...]
    name: str
    secret: str
    checksum: str
    """Of the name, the secret and `tls_ca`, to tell a file that was damaged from one that the pool does not know."""
    unix_user: str
    """The account of the admin who made it, whose jobs a worker that is not root takes."""
    tls_ca: str = ""

    @classmethod
    def new(cls, name: str, admin: Profile, unix_user: str) -> Self:
        secret = new_password()
        return cls(admin.servers, name, secret, _checksum(name, secret, admin.tls_ca), unix_user, admin.tls_ca)

    @classmethod
    def read(cls, path: Path) -> Self:
        """The token in a file. Raises Unreachable if the file is missing or damaged."""
        try:
            with path.open("rb") as file:
                token = msgspec.json.decode(file.read(_MOST_BYTES).decode("utf-8-sig"), type=cls)
        except OSError as error:
            raise Unreachable(f"cannot read the token {path}: {error.strerror}") from None
        except (UnicodeError, msgspec.DecodeError, RecursionError) as error:
            raise _damaged(path, str(error)[:200]) from None
        if token.checksum != _checksum(token.name, token.secret, token.tls_ca):
            raise _damaged(path, "it does not match its checksum")
        if not (token.servers and all(map(_SERVER.fullmatch, token.servers))):
            raise _damaged(path, "its servers are not addresses like tls://HOST:PORT")
        return token

    def node_profile(self, node: str) -> Profile:
        return self._profile(node_actor(node))

    def asking_profile(self) -> Profile:
        return self._profile(token_login(self.name))

    def _profile(self, login: str) -> Profile:
        return Profile(self.servers, login, f"{self.name}:{self.secret}", subjects.inbox_prefix(login), self.tls_ca)


def is_password(password: str) -> bool:
    """Whether a profile's password stands for a token."""
    return ":" in password


def in_password(password: str) -> tuple[str, str]:
    """The name and the secret of the token that a profile's password stands for."""
    name, _, secret = password.partition(":")
    return name, secret


def _checksum(*parts: str) -> str:
    return digest_of(":".join(parts))[:8]


def _damaged(path: Path, flaw: str) -> Unreachable:
    return Unreachable(f"{path} is damaged, or is no token ({flaw}); copy the file of `jobtrail token create` again")
