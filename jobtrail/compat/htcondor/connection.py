"""A command's connection to the pool."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from jobtrail.client.link import Link
from jobtrail.compat.htcondor import userlog, wording
from jobtrail.compat.htcondor.store import Store
from jobtrail.events.errors import Error
from jobtrail.events.queries import Users, UsersQuery
from jobtrail.terminal import connection

T = TypeVar("T")


def with_pool(work: Callable[[Link], Awaitable[T]]) -> T:
    """Connects and does the work. First it starts the logs' follower, if an outage or a reboot has ended it."""

    async def resume_and_work(link: Link) -> T:
        try:
            userlog.resume(Store(link.profile))
        except (Error, OSError) as error:
            wording.warn(f"jobs' logs are not being written: {error}")
        return await work(link)

    return connection.with_pool(resume_and_work)


async def is_admin(link: Link) -> bool:
    """Whether the caller is an admin, whom HTCondor calls a queue super user."""
    return any(row.admin and row.name == link.profile.user for row in (await link.ask(UsersQuery(), Users)).rows)
