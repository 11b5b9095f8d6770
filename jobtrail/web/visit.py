"""One request for a page, and the moment at which it sees the pool."""

from contextlib import suppress
from urllib.parse import urlencode

from starlette.requests import Request

from jobtrail.client import Pool
from jobtrail.client.link import Link
from jobtrail.client.rows import time_of
from jobtrail.client.values import past_moment
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import Position, now_us
from jobtrail.events.queries import MOMENT_FORMS, EventsPage, EventsQuery
from jobtrail.events.wording import format_time


class Visit:
    """A request with its parameters, and a link to the pool as it was at the moment that they name."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.asked = {name: text for name, value in request.query_params.items() if (text := value.strip())}
        self.asked.pop("token", None)
        self.link: Link = request.app.state.link
        self.began_us: int = request.app.state.began_us
        self.moment: int | Position | None = None
        self.time_us = now_us()

    @property
    def pool(self) -> Pool:
        return Pool(self.link)

    async def go_to_moment(self) -> None:
        """Goes to the moment that the time control names, if it names one."""
        moment = past_moment(self.asked.get("at"))
        if moment is not None:
            self.time_us = await time_at(self.link, moment) if isinstance(moment, Position) else moment
            if self.time_us < self.began_us:
                raise Invalid(f"the log begins later, at {format_time(self.began_us)}. {MOMENT_FORMS}")
            if self.time_us > now_us() and not isinstance(moment, Position):
                raise Invalid(f"that time is in the future. {MOMENT_FORMS}")
            self.moment, self.link = moment, self.link.as_of(moment)
            if isinstance(moment, int) and self.asked["at"][4:5] != "-":  # `2h` is another moment at each click
                self.asked["at"] = time_of(moment).astimezone().isoformat()

    def to(self, path: str, /, **asked: object) -> str:
        """The URL of another page, at the same moment."""
        kept = {name: value for name, value in ({"at": self.asked.get("at")} | asked).items() if value is not None}
        return f"{path}?{urlencode(kept)}" if kept else path

    def but(self, /, **changed: object) -> str:
        """The URL of this page, with some of its parameters changed."""
        return self.to(self.request.url.path, **(self.asked | changed))


async def time_at(link: Link, position: Position) -> int:
    """The time of the event at this position, which is that of its whole commit."""
    before = Position(position.sequence, position.index - 1)
    with suppress(Invalid):  # the pool would name `before`, which nobody typed
        entries = (await link.ask(EventsQuery(before), EventsPage)).entries
        if entries and entries[0].position == position:
            return entries[0].time_us
    raise Invalid(f"the log has no position {position}. {MOMENT_FORMS}")
