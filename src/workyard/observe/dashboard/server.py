"""Serve a board on loopback, to those who have the token."""

import hmac
import re
import socket
from collections.abc import Callable
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler

from workyard.model.errors import WorkyardError
from workyard.observe.dashboard.board import Board
from workyard.observe.dashboard.page import json_of, page
from workyard.system import threads

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_JSON = "application/json"


def _attachment(name: str) -> dict[str, str]:
    plain = re.sub(r"[^\w.-]+", "_", name)
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(plain)}"}


def _route(
    answer: Callable[[web.Request], str | bytes],
    content_type: str,
    file_name: Callable[[web.Request], str] | None = None,
) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            headers = _attachment(await threads.shared.run(file_name, request)) if file_name else {}
            body = await threads.shared.run(answer, request)
        except (WorkyardError, OSError) as error:
            return web.Response(status=404, text=json_of(str(error)), content_type=_JSON, headers=_HEADERS)
        body = body.encode() if isinstance(body, str) else body
        response = web.Response(
            body=body, headers={**_HEADERS, **headers, "Content-Type": f"{content_type}; charset=utf-8"}
        )
        response.enable_compression()
        return response

    return handle


def application(board: Board, token: str) -> web.Application:
    # No cookie is used: a browser would send it to every other port of localhost as well.
    @web.middleware
    async def check_token(request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.query.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not hmac.compare_digest(given.encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(
                text="Open the whole address that `workyard dashboard` printed, with its token.\n"
            )
        return await handler(request)

    def run(request: web.Request) -> str:
        return request.query.get("run", "")

    def named(ending: str) -> Callable[[web.Request], str]:
        return lambda request: board.picture(run(request)).overview.name + ending

    routes = {
        "/": _route(lambda _: page(), "text/html"),
        "/saved": _route(lambda request: page(board.saved(run(request))), "text/html", named(".html")),
        "/listing": _route(lambda _: json_of(board.listing()), _JSON),
        "/picture": _route(lambda request: json_of(board.picture(run(request))), _JSON),
        "/task": _route(
            lambda request: json_of(board.task(run(request), request.query.get("id", ""))), _JSON
        ),
        "/metrics": _route(lambda _: board.metrics(), "text/plain; version=0.0.4"),
    }
    app = web.Application(middlewares=[check_token])
    app.add_routes([web.get(path, handler) for path, handler in routes.items()])
    return app


def serve(board: Board, listener: socket.socket, token: str) -> None:
    web.run_app(application(board, token), sock=listener, print=None, access_log=None, shutdown_timeout=1)
