"""Who may do what on the bus, as the `accounts` section of a nats-server's configuration.

Users and nodes are in the front account, which has no JetStream and no route to the log's. The services stand in
both. The spool has a third, into which users can only publish.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from jobtrail.events import subjects

SERVICES = ("controller", "projector")
"""Those that every pool runs, each with logins of its own."""

BORROWED_LOGINS = {"notifier": "projector"}
"""The notifier needs only to read the log, so a bus that was configured before there was one can serve it."""

SETUP_LOGIN = "log:setup"
"""The login that creates the streams. No running service uses it."""

SPOOL_LOGIN = "spool:controller"

PROBE_LOGIN = "local:probe"
"""The login with which `up` asks whether the pool is ready, whichever users have been revoked."""


def front_login(service: str) -> str:
    return f"service:{service}"


def log_login(service: str) -> str:
    return f"log:{service}"


def accounts(passwords: Mapping[str, str]) -> dict[str, Any]:
    def users(logins: Iterable[str]) -> list[dict[str, Any]]:
        return [entry(login, passwords[login]) for login in logins]

    return {
        "FRONT": {
            "users": users(login for login in passwords if not login.startswith(("log:", "spool:"))),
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
    return {"user": login, "password": password, "permissions": _permissions(login)}


def _api(stream: str, *operations: str) -> list[str]:
    return [f"$JS.API.{operation}.{stream}" for operation in operations]


_BETWEEN_SERVICES = [subjects.ASK_CONTROLLER, subjects.ASK_PROJECTOR, subjects.BEACON]
_READ_LOG = [
    *_api(subjects.LOG_STREAM, "STREAM.INFO", "STREAM.MSG.GET", "CONSUMER.CREATE"),
    *_api(f"{subjects.LOG_STREAM}.>", "CONSUMER.CREATE", "CONSUMER.DELETE", "CONSUMER.INFO", "CONSUMER.MSG.NEXT"),
    f"$JS.ACK.{subjects.LOG_STREAM}.>",
    f"$JS.FC.{subjects.LOG_STREAM}.>",
]
_KEEP_BLOBS = [subjects.BLOBS, *_api(subjects.BLOB_STREAM, "STREAM.INFO", "STREAM.MSG.GET", "STREAM.PURGE")]


def _permissions(login: str) -> dict[str, Any]:
    """What the login may publish to, and what it may subscribe to besides its own inbox."""
    subscribe: list[str]
    match login.split(":"):
        case [user]:
            publish = [subjects.command(user), subjects.query(user), subjects.spool(user)]
            publish.append(subjects.stream(subjects.TO_AGENT, "*", "*", "*", login))
            subscribe = [subjects.stream(subjects.TO_CALLER, login, "*", "*", "*")]
        case ["local", "probe"]:
            publish, subscribe = [subjects.query(login)], []
        case ["node", node]:
            publish, subscribe = [subjects.worker(node)], [subjects.nudge(node)]
            for prefix in (subjects.TO_AGENT, subjects.TO_CALLER):
                publish.append(subjects.stream(prefix, "*", "*", "*", login))
                subscribe.append(subjects.stream(prefix, login, "*", "*", "*"))
        case ["service", "controller"]:
            publish, subscribe = [subjects.INBOXES, subjects.NUDGES], [subjects.COMMANDS, subjects.WORKERS]
        case ["service", "projector"]:
            publish, subscribe = [subjects.INBOXES], [subjects.QUERIES]
        case ["log", "controller"]:
            publish = [subjects.INBOXES, *_BETWEEN_SERVICES, *_READ_LOG, subjects.LOG, *_KEEP_BLOBS]
            subscribe = _BETWEEN_SERVICES
        case ["log", "projector"]:
            publish, subscribe = [subjects.INBOXES, *_BETWEEN_SERVICES, *_READ_LOG], _BETWEEN_SERVICES
        case ["spool", "controller"]:
            operations = "STREAM.CREATE", "STREAM.UPDATE", "STREAM.INFO", "STREAM.MSG.GET", "STREAM.PURGE"
            publish, subscribe = _api(subjects.SPOOL_STREAM, *operations), [subjects.SPOOL]
        case ["log", "setup"]:
            publish, subscribe = ["$JS.API.INFO", *_api("*", "STREAM.CREATE", "STREAM.UPDATE", "STREAM.INFO")], []
        case _:
            raise ValueError(f"{login!r} is no kind of login")
    return {
        "publish": {"allow": publish},
        "subscribe": {"allow": [*subscribe, f"{subjects.inbox_prefix(login)}.>"]},
    }
