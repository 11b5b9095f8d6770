"""Checking a policy's `[notifications]`. No message quotes a URL, as a refusal is recorded in the log too."""

import re
from collections.abc import Iterator

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.mailboxes import check_mailboxes, is_domain
from jobtrail.events.policy import Notifications
from jobtrail.services.core.commands.policy_keys import between, under

_MOST_WEBHOOKS = 10
_REFERENCE = re.compile(r"file:/[^\0]+|env:[A-Za-z_][A-Za-z0-9_]*")
_URL = re.compile(r"(?P<scheme>[A-Za-z0-9]+)://\S+")
_PASSWORD = re.compile(r"://[^/?:]*:[^/?]*@|[?&;](pass|password|token|secret|apikey)=", re.IGNORECASE)
_KEEP_IT_OUT = 'every user can read the policy, for ever; keep the URL in a file, and give "file:/its/path"'


def check(settings: Notifications) -> None:
    if not (settings.mail or settings.job_webhooks or settings.admin_webhooks):
        raise Invalid("notifications: it has no effect without mail, job_webhooks or admin_webhooks")
    for key, urls in (("job_webhooks", settings.job_webhooks), ("admin_webhooks", settings.admin_webhooks)):
        between(f"notifications.{key}", len(urls), 0, _MOST_WEBHOOKS, " URLs")
        with under(f"notifications.{key}"):
            for url in urls:
                _check_url(url)
    between("notifications.large_removal", settings.large_removal, 1, limits.RESOURCE_AMOUNT)
    between("notifications.interval", settings.interval_s, 1, 86_400, " s")
    if settings.mail is not None:
        _check_mail(settings, settings.mail)
        return
    for key in ("domain", "allowed_domains", "admin_mailboxes"):
        if getattr(settings, key) not in (None, ()):
            raise Invalid(f"notifications.{key}: it has no effect without `mail`")


def warnings(settings: Notifications) -> Iterator[str]:
    if not all(map(_REFERENCE.fullmatch, (*settings.job_webhooks, *settings.admin_webhooks))):
        yield f"a webhook's URL may let anybody post there, and {_KEEP_IT_OUT}"


def _check_mail(settings: Notifications, url: str) -> None:
    with under("notifications.mail"):
        if _check_url(url) not in (None, "mailto", "mailtos"):
            raise Invalid("it must be a mailto:// or mailtos:// URL")
    if settings.domain is None:
        raise Invalid('notifications.domain: mail needs the domain of the users\' mailboxes, like "example.org"')
    for key, domains in (("domain", [settings.domain]), ("allowed_domains", settings.allowed_domains or ())):
        for domain in domains:
            if not is_domain(domain):
                raise Invalid(f"notifications.{key}: {domain[:80]!r} is not a domain like example.org")
    with under("notifications.admin_mailboxes"):
        check_mailboxes(settings.admin_mailboxes)


def _check_url(text: str) -> str | None:
    """Gives its scheme, or None if it only says where the URL is."""
    if _REFERENCE.fullmatch(text):
        return None
    if not (url := _URL.fullmatch(text)):
        raise Invalid('it must be a URL for Apprise, "file:/absolute/path" or "env:VARIABLE"')
    if _PASSWORD.search(text):
        raise Invalid(f"the URL has a password, and {_KEEP_IT_OUT}")
    return url["scheme"].lower()
