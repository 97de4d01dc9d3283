"""HTTP as stock clients speak it: one request for each connection, and a plain body that ends with it.

They cannot read chunked or compressed bodies, and they end lines as they please.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

from workyard.catalog.server.routes import Reply, Routes, refusal
from workyard.model.errors import BadInput

MAX_LINE_BYTES = 16_384
_MAX_HEADERS = 100
_WRITE_BYTES = 1 << 16


async def answer(routes: Routes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        method, target = await _request(reader)
    except BadInput as error:
        await _deliver(writer, "GET", refusal(HTTPStatus.BAD_REQUEST, str(error)))
        return
    async with routes.turn(target):
        if not writer.is_closing():
            await _deliver(writer, method, await routes.reply(target, time.time()))


async def _deliver(writer: asyncio.StreamWriter, method: str, reply: Reply) -> None:
    head = _head(reply)
    if method == "HEAD":
        writer.write(head)
    elif isinstance(reply.body, AsyncIterator):
        await _stream(writer, head, reply.body)
    else:
        await _send(writer, head, reply.body)


async def _request(reader: asyncio.StreamReader) -> tuple[str, str]:
    try:
        words = (await reader.readline()).decode("latin-1").split()
        if len(words) < 2:
            raise BadInput("that is not an HTTP request")
        for _ in range(_MAX_HEADERS):
            if not (await reader.readline()).strip():
                return words[0], words[1]
    except BadInput:
        raise
    except ValueError:
        raise BadInput(f"a line of the request is over {MAX_LINE_BYTES:,} bytes") from None
    raise BadInput(f"the request has over {_MAX_HEADERS} headers")


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


def _head(reply: Reply) -> bytes:
    return (
        f"HTTP/1.1 {reply.status.value} {reply.status.phrase}\r\n"
        f"Date: {_date(int(time.time()))}\r\n"
        "Server: workyard\r\n"
        "Connection: close\r\n"
        "Access-Control-Allow-Origin: *\r\n"
        "X-Content-Type-Options: nosniff\r\n"
        "Content-Security-Policy: default-src 'none'; style-src 'unsafe-inline'\r\n"
        f"Content-Type: {reply.content_type}; charset=utf-8\r\n\r\n"
    ).encode()


async def _send(writer: asyncio.StreamWriter, head: bytes, body: Iterable[bytes]) -> None:
    """A small reply is one write. A large one goes at the reader's pace, and lets other clients in."""
    pieces, size = [head], 0
    for piece in body:
        pieces.append(piece)
        size += len(piece)
        if size >= _WRITE_BYTES:
            writer.writelines(pieces)
            pieces, size = [], 0
            await writer.drain()
            await asyncio.sleep(0)
    writer.writelines(pieces)


async def _stream(writer: asyncio.StreamWriter, head: bytes, body: AsyncIterator[bytes]) -> None:
    writer.write(head)
    try:
        async for piece in body:
            writer.write(piece)
            await writer.drain()
    except BadInput as error:
        writer.write(f"# cut short: {error}\n".encode())
