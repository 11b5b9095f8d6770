"""The dashboard's routes. All of them only read."""

from collections.abc import Awaitable, Callable

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from jobtrail.client.link import Link
from jobtrail.events.errors import Error, Refused
from jobtrail.events.ids import Position, now_us
from jobtrail.web import metrics, pages
from jobtrail.web.access import TokenGate
from jobtrail.web.rendering import templates
from jobtrail.web.visit import Visit, time_at

_PAGES = {
    "/": pages.overview,
    "/queue": pages.queue,
    "/jobs/{id}": pages.job,
    "/shares": pages.shares,
    "/nodes": pages.nodes,
    "/reservations": pages.reservations,
    "/audit": pages.audit,
}
_STATUSES = {"invalid": 400, "forbidden": 403, "not_found": 404}
_UNAVAILABLE = 503


async def dashboard(link: Link, token: str) -> Starlette:
    app = Starlette(
        routes=[
            *(_route(path, ask) for path, ask in _PAGES.items()),
            Route("/metrics", _metrics),
            Route("/healthz", _health),
            Mount("/static", StaticFiles(packages=[("jobtrail.web", "static")])),
        ],
        middleware=[Middleware(TokenGate, token=token)],
    )
    app.state.link = link
    app.state.began_us = await time_at(link, Position(1, 0))
    return app


def _route(path: str, ask: Callable[[Visit], Awaitable[pages.Values]]) -> Route:
    async def respond(request: Request) -> Response:
        visit = Visit(request)
        values: pages.Values = {"visit": visit, "page": ask.__name__, "now_us": now_us(), "problem": None}
        status = 200
        try:
            await visit.go_to_moment()
            values |= await ask(visit)
        except Error as error:
            values["problem"] = str(error)
            status = _STATUSES.get(error.code, _UNAVAILABLE) if isinstance(error, Refused) else _UNAVAILABLE
        return HTMLResponse(templates.get_template(f"{ask.__name__}.html").render(values), status)

    return Route(path, respond)


async def _metrics(request: Request) -> Response:
    return Response(await metrics.scrape(Visit(request)), media_type=CONTENT_TYPE_LATEST)


async def _health(request: Request) -> Response:
    """Whether the pool works. This needs no token, so it tells nothing else."""
    try:
        if (await Visit(request).pool.status()).controller:
            return PlainTextResponse("ok\n")
    except Error:
        return PlainTextResponse("the pool does not answer\n", _UNAVAILABLE)
    return PlainTextResponse("no controller leads\n", _UNAVAILABLE)
