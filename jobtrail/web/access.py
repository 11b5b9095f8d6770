"""Who may look: whoever has the token."""

from secrets import compare_digest

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

_OPEN_TO_ALL = "/healthz"
_HEADERS = {
    # Should users' text ever escape its escaping, the browser still runs none of it.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class TokenGate(BaseHTTPMiddleware):
    """Lets a request through if it has the token in its URL, in its Authorization header or in a cookie."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        super().__init__(app)
        self._token = token

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        _, port = request.scope.get("server") or ("", "")
        cookie = f"jobtrail-{port}"  # browsers share a host's cookies between its ports
        in_url = self._is_token(request.query_params.get("token", ""))
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        admitted = in_url or self._is_token(bearer) or self._is_token(request.cookies.get(cookie, ""))
        if admitted or request.scope["path"] == _OPEN_TO_ALL:
            response = await call_next(request)
        else:
            advice = "This needs the dashboard's token. Open the whole URL that `jobtrail web` printed.\n"
            response = PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
        if in_url:
            response.set_cookie(cookie, self._token, httponly=True, secure=request.scope["scheme"] == "https")
        response.headers.update(_HEADERS)
        return response

    def _is_token(self, offered: str) -> bool:
        return compare_digest(offered.encode(), self._token.encode())
