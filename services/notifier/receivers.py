"""Sending one message through Apprise.

A URL is only ever the site's. A mailbox is given to Apprise apart from it, and a message as plain text.
"""

import logging
import os
from contextvars import ContextVar
from pathlib import Path

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType
from apprise.plugins.email import NotifyEmail

from jobtrail.events.errors import Error
from jobtrail.events.policy import Notifications
from jobtrail.services.notifier.notices import Message
from jobtrail.services.notifier.outbox import Route

_URL_CHARS = 8192
_NO_AUTOMATIC_REPLIES = {"Auto-Submitted": "auto-generated"}
_ASSET = AppriseAsset(
    app_id="jobtrail",
    app_desc="jobtrail",
    app_url="",
    image_url_mask="",
    image_url_logo="",
    interpret_emojis=False,
    interpret_escapes=False,
    # With either of these, all receivers would share a few threads of Apprise's, which dead ones could take.
    async_mode=False,
    service_timeout=0,
)

_complaints: ContextVar[list[str]] = ContextVar("complaints")


class Undelivered(Error):
    """A message did not reach its receiver. The text has no URL that the policy does not have."""


class _Complaints(logging.Handler):
    """Keeps Apprise's warnings for the thread that is sending, as it gives the cause of a failure nowhere else."""

    def emit(self, record: logging.LogRecord) -> None:
        _complaints.get([]).append(record.getMessage())


def take_over_logging() -> None:
    logger = logging.getLogger("apprise")
    logger.propagate = False
    logger.addHandler(_Complaints(logging.WARNING))


def send(settings: Notifications, route: Route, message: Message) -> None:
    """Blocks until the receiver has the message. Raises Undelivered."""
    complaints: list[str] = []
    _complaints.set(complaints)
    subject, body, tone = message
    if route.kind == "mailbox":
        receiver: NotifyBase = _mailer(settings.mail or "", route.address)
    else:
        receiver = _webhook(route.address)
        subject, body = _without_mentions(subject), _without_mentions(body)
    sender = Apprise(asset=_ASSET)
    sender.add(receiver)
    if not sender.notify(body, subject, NotifyType(tone), NotifyFormat.TEXT):
        raise Undelivered(complaints[0].rstrip(".") if complaints else "it was not accepted")


def faults(settings: Notifications) -> list[str]:
    """What is wrong with the URLs, as far as that shows without sending anything."""
    found = []
    for key, urls in (
        ("mail", [settings.mail] if settings.mail else []),
        ("job_webhooks", settings.job_webhooks),
        ("admin_webhooks", settings.admin_webhooks),
    ):
        for url in urls:
            try:
                _mailer(url, settings.address("postmaster")) if key == "mail" else _webhook(url)
            except Undelivered as error:
                found.append(f"notifications.{key}: {error}")
    return found


def _mailer(setting: str, address: str) -> NotifyEmail:
    url = _url(setting)
    parts = NotifyEmail.parse_url(url) if url.lower().startswith(("mailto://", "mailtos://")) else None  # type: ignore[no-untyped-call]
    mailer = None
    if parts:
        ours = {"targets": [address], "format": "text", "headers": parts["headers"] | _NO_AUTOMATIC_REPLIES}
        mailer = Apprise.instantiate(parts | ours, _ASSET)
    if not isinstance(mailer, NotifyEmail):
        raise Undelivered(f"{_named(setting)} is not like mailto://smtp.example.org?from=jobtrail@example.org")
    if [target for _, target in mailer.targets] != [address]:
        raise Undelivered(f"Apprise does not take {address} for an address")
    return mailer


def _webhook(setting: str) -> NotifyBase:
    if (receiver := Apprise.instantiate(_url(setting), _ASSET)) is None:
        raise Undelivered(f"{_named(setting)} is not one that Apprise can use, like jsons://example.org/hook")
    return receiver


def _url(setting: str) -> str:
    """A webhook's URL. It is looked up for each message, so its file can change while the notifier runs."""
    place, _, name = setting.partition(":")
    if place == "env":
        if name not in os.environ:
            raise Undelivered(f"the notifier's environment has no variable {name}")
        return os.environ[name].strip()
    if place == "file":
        try:
            with Path(name).open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(_URL_CHARS).strip()
        except OSError as error:
            raise Undelivered(f"cannot read {name}: {error.strerror}") from None
    return setting


def _named(setting: str) -> str:
    return f"the URL in {setting}" if setting.startswith(("env:", "file:")) else f"the URL {setting}"


def _without_mentions(text: str) -> str:
    """A chat would take a job named `@all` for a call to everybody, even in plain text."""
    return text.replace("@", "@\N{ZERO WIDTH SPACE}")
