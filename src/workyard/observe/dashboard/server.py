"""Serve a board on loopback, to those who have the token."""

import contextlib
import hmac
import re
import socket
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from workyard.model.errors import BadInput, WorkyardError
from workyard.observe.dashboard import downloads
from workyard.observe.dashboard.board import Board
from workyard.observe.dashboard.downloads import Download
from workyard.observe.dashboard.page import json_of, page
from workyard.observe.dashboard.task_view import OutputPlace, as_text
from workyard.observe.index.search import TaskFilter
from workyard.observe.index.timeline import Window
from workyard.system import threads

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_JSON = "application/json"

Query = TypeVar("Query")


def _attachment(name: str) -> dict[str, str]:
    plain = re.sub(r"[^\w.-]+", "_", name)
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(plain)}"}


def _refusal(error: Exception) -> web.Response:
    return web.Response(status=404, text=json_of(str(error)), content_type=_JSON, headers=_HEADERS)


def _route(answer: Callable[[web.Request], str | bytes], content_type: str) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            body = await threads.shared.run(answer, request)
        except (WorkyardError, OSError) as error:
            return _refusal(error)
        body = body.encode() if isinstance(body, str) else body
        response = web.Response(
            body=body, headers={**_HEADERS, "Content-Type": f"{content_type}; charset=utf-8"}
        )
        response.enable_compression()
        return response

    return handle


def _download(begin: Callable[[web.Request], Download], content_type: str) -> Handler:
    """An error after the first piece breaks the connection, so that the browser keeps no partial file."""

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            name, pieces = await threads.shared.run(begin, request)
            piece = await threads.shared.run(next, pieces, None)
        except (WorkyardError, OSError) as error:
            return _refusal(error)
        headers = {**_HEADERS, **_attachment(name), "Content-Type": f"{content_type}; charset=utf-8"}
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            while piece is not None:
                await response.write(piece)
                piece = await threads.shared.run(next, pieces, None)
        return response

    return handle


def _given(request: web.Request, kind: type[Query]) -> Query:
    try:
        return msgspec.convert({name: it for name, it in request.query.items() if it}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"the address is wrong: {error}") from None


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

    def json_route(answer: Callable[[str, Query], object], kind: type[Query]) -> Handler:
        return _route(lambda request: json_of(answer(run(request), _given(request, kind))), _JSON)

    def download(begin: Callable[[Board, str, Query], Download], kind: type[Query], of_type: str) -> Handler:
        return _download(lambda request: begin(board, run(request), _given(request, kind)), of_type)

    routes = {
        "/": _route(lambda _: page(), "text/html"),
        "/saved": _download(lambda request: downloads.saved_page(board, run(request)), "text/html"),
        "/listing": _route(lambda _: json_of(board.listing()), _JSON),
        "/picture": _route(lambda request: json_of(board.picture(run(request))), _JSON),
        "/task": _route(
            lambda request: json_of(board.task(run(request), request.query.get("id", ""))), _JSON
        ),
        "/read": _route(lambda request: json_of(board.read_on(run(request))), _JSON),
        "/tasks": json_route(board.tasks, TaskFilter),
        "/tasks.csv": download(downloads.tasks_csv, TaskFilter, "text/csv"),
        "/time": json_route(board.time_spent, Window),
        "/output": json_route(lambda key, place: as_text(board.output(key, place)), OutputPlace),
        "/output.txt": download(downloads.whole_output, OutputPlace, "text/plain"),
        "/metrics": _route(lambda _: board.metrics(), "text/plain; version=0.0.4"),
    }
    app = web.Application(middlewares=[check_token])
    app.add_routes([web.get(path, handler) for path, handler in routes.items()])
    return app


def serve(board: Board, listener: socket.socket, token: str) -> None:
    web.run_app(application(board, token), sock=listener, print=None, access_log=None, shutdown_timeout=1)
