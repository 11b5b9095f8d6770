"""Who may do what on the bus, as the `accounts` section of a nats-server's configuration.

Users and nodes are in the front account, which has no JetStream and no route to the log's. The services stand in
both. The spool has a third, into which users can only publish. `runtime/permissions.py` has each login's subjects.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from jobtrail.events import subjects
from jobtrail.events.ids import node_actor
from jobtrail.services.runtime.permissions import permissions

SERVICES = ("controller", "projector")
"""Those that every pool runs, each with logins of its own."""

BORROWED_LOGINS = {"notifier": "projector"}
"""The notifier needs only to read the log, so a bus that was configured before there was one can serve it."""

SETUP_LOGIN = "log:setup"
"""The login that creates the streams and trims the log. Of the running parts, only the archiver has it."""

SPOOL_LOGIN = "spool:controller"

PROBE_LOGIN = "local:probe"
"""The login with which `up` asks whether the pool is ready, whichever users have been revoked."""


def front_login(service: str) -> str:
    return f"service:{service}"


def log_login(service: str) -> str:
    return f"log:{service}"


def is_static(login: str) -> bool:
    """Whether it is one of the pool's own, which the bus checks by itself. The log decides users' and nodes'."""
    return ":" in login and not login.startswith(node_actor(""))


def accounts(passwords: Mapping[str, str]) -> dict[str, Any]:
    def users(logins: Iterable[str]) -> list[dict[str, Any]]:
        return [entry(login, passwords[login]) for login in logins]

    system = users(login for login in passwords if login.startswith("system:"))
    return ({"$SYS": {"users": system}} if system else {}) | {
        "FRONT": {
            "users": users(login for login in passwords if not login.startswith(("log:", "spool:", "system:"))),
            "imports": [{"service": {"account": "SPOOL", "subject": subjects.SPOOL}}],
        },
        "LOG": {"users": users(login for login in passwords if login.startswith("log:")), "jetstream": "enabled"},
        "SPOOL": {
            "users": users(login for login in passwords if login.startswith("spool:")),
            "exports": [{"service": subjects.SPOOL, "accounts": ["FRONT"]}],
            "jetstream": "enabled",
        },
    }


def entry(login: str, password: str) -> dict[str, Any]:
    return {"user": login, "password": password, "permissions": permissions(login)}
