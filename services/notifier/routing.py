"""Who gets a notice. A user chooses nothing but mailboxes, and those only at the domains that the policy allows."""

from collections.abc import Callable, Iterator

from jobtrail.events.mailboxes import is_mailbox
from jobtrail.events.policy import Notifications
from jobtrail.services.notifier.outbox import Route
from jobtrail.services.notifier.submissions import Wish


def for_jobs(
    settings: Notifications, owner: str, wishes: list[Wish], has_room_for: Callable[[Route], bool]
) -> Iterator[Route]:
    """The routes of news about jobs, each once. The owner's mailbox stands in for any that cannot be used."""
    yield from (Route(owner, "webhook", url) for url in dict.fromkeys(settings.job_webhooks))
    if not settings.mail:
        return
    own, is_for_owner = settings.address(owner), not all(wish.mailboxes for wish in wishes)
    for address in dict.fromkeys(settings.address(mailbox) for wish in wishes for mailbox in wish.mailboxes):
        route = Route(owner, "mailbox", address)
        if address != own and settings.allows(address) and has_room_for(route):
            yield route
        else:
            is_for_owner = True
    if is_for_owner and is_mailbox(own):
        yield Route(owner, "mailbox", own)


def for_admins(settings: Notifications) -> set[Route]:
    mailboxes = {Route(None, "mailbox", settings.address(mailbox)) for mailbox in settings.admin_mailboxes}
    return mailboxes | {Route(None, "webhook", url) for url in settings.admin_webhooks}


def is_served(settings: Notifications | None, route: Route) -> bool:
    """Whether the policy still has a route that an earlier one had."""
    if settings is None:
        return False
    if route.owner is None:
        return route in for_admins(settings)
    if route.kind == "webhook":
        return route.address in settings.job_webhooks
    return bool(settings.mail) and (settings.allows(route.address) or route.address == settings.address(route.owner))
