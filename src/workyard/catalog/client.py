"""Send records to catalogs and read them back. Only catalogs that the user named are ever contacted."""

import asyncio
import base64
import os
import ssl
import zlib
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

from workyard.catalog import dialect
from workyard.catalog.dialect import Record
from workyard.model.errors import BadInput, Unreachable

DEFAULT_PORT = 9097
UPDATE_INTERVAL_S = 60.0
QUERY_TIMEOUT_S = 15.0
MAX_REPLY_BYTES = 1 << 29
_PLAIN_DATAGRAM_BYTES = 1200
_MAX_DATAGRAM_BYTES = 65507
_STOCK_REQUEST_BYTES = 1000
NO_ANSWER = (OSError, EOFError, BadInput, asyncio.LimitOverrunError, asyncio.TimeoutError)


class CatalogHost(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def catalog_hosts(named: str | None = None) -> list[CatalogHost]:
    """The catalogs in `named` (`HOST[:PORT],...`), or else in `$CATALOG_HOST`. There is no default."""
    text = named or os.environ.get("CATALOG_HOST", "")
    return [_catalog_host(word) for word in text.replace(",", " ").split()]


def _catalog_host(word: str) -> CatalogHost:
    try:
        parts = urlsplit("//" + word.removeprefix("http://"))
        port = int(os.environ.get("CATALOG_PORT", DEFAULT_PORT)) if parts.port is None else parts.port
        if parts.hostname and parts.hostname.encode("idna") and parts.path in ("", "/") and 0 < port < 65535:
            return CatalogHost(parts.hostname, port)
    except ValueError:
        pass
    raise BadInput(f"{word!r} is not the address of a catalog", hint="give HOST or HOST:PORT")


async def publish(hosts: Sequence[CatalogHost], record: Record, timeout_s: float = 5.0) -> list[str]:
    """Send the record to every catalog at once. Returns one complaint for each that could not be reached."""
    data = dialect.dumps(record)
    if len(data) > dialect.MAX_RECORD_BYTES:
        return [f"the record has {len(data):,} bytes, and a catalog takes {dialect.MAX_RECORD_BYTES:,}"]
    complaints = await asyncio.gather(*(_publish_to(host, data, timeout_s) for host in hosts))
    return [complaint for complaint in complaints if complaint]


async def _publish_to(host: CatalogHost, data: bytes, timeout_s: float) -> str:
    send = _send_datagram if os.environ.get("CATALOG_UPDATE_PROTOCOL") == "udp" else _send_stream
    try:
        await asyncio.wait_for(send(host, data), timeout_s)
    except (OSError, asyncio.TimeoutError) as error:
        return f"could not update the catalog at {host}: {why_no_answer(error)}"
    return ""


async def _send_stream(host: CatalogHost, data: bytes) -> None:
    _, writer = await asyncio.open_connection(host.host, host.port + 1)
    with closing(writer):
        writer.write(data)
    await writer.wait_closed()


async def _send_datagram(host: CatalogHost, data: bytes) -> None:
    packet = data if len(data) <= _PLAIN_DATAGRAM_BYTES else dialect.COMPRESSED + zlib.compress(data)
    if len(packet) > _MAX_DATAGRAM_BYTES:
        await _send_stream(host, data)
        return
    transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        asyncio.DatagramProtocol, remote_addr=host
    )
    with closing(transport):
        transport.sendto(packet)


async def query(
    hosts: Sequence[CatalogHost], where: str = "true", timeout_s: float = QUERY_TIMEOUT_S
) -> list[Record]:
    """The records for which the JX expression `where` is true, from the first catalog that answers."""
    if where == "true":
        return await fetch(hosts, where, timeout_s)
    from workyard.catalog.filters import RecordFilter

    return RecordFilter(where).select(await fetch(hosts, where, timeout_s))


async def fetch(hosts: Sequence[CatalogHost], where: str, timeout_s: float = QUERY_TIMEOUT_S) -> list[Record]:
    """Like `query`, but the catalog may return more than was asked for. This spares importing JX."""
    if not hosts:
        raise BadInput("no catalog is named", hint="set CATALOG_HOST, or give --catalog HOST:PORT")
    encoded = base64.b64encode(where.encode(errors="replace")).decode()
    # A stock catalog cuts the filter at its first slash, and refuses long request lines.
    path = "/query.json" if "/" in encoded or len(encoded) > _STOCK_REQUEST_BYTES else f"/query/{encoded}"
    return await get(hosts, path, timeout_s)


async def get(hosts: Sequence[CatalogHost], path: str, timeout_s: float) -> list[Record]:
    """The list of objects at that path, from the first catalog that has it."""
    complaints = []
    for host in hosts:
        try:
            return await asyncio.wait_for(_get_records(host, path), timeout_s)
        except NO_ANSWER as error:
            complaints.append(f"{host}: {why_no_answer(error)}")
    raise Unreachable(
        f"no catalog answered ({'; '.join(complaints)})",
        hint="check the address, or start one: workyard catalog",
    )


async def _get_records(host: CatalogHost, path: str) -> list[Record]:
    reader, writer = await asyncio.open_connection(*host)
    with closing(writer):
        writer.write(f"GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n".encode())
        status = (await reader.readuntil()).strip()
        if status.split()[1:2] != [b"200"]:
            raise BadInput(f"it said {status[:80].decode(errors='replace')!r}")
        while (await reader.readuntil()).strip():
            pass
        return await read_records(reader)


async def read_records(reader: asyncio.StreamReader) -> list[Record]:
    body = bytearray()
    while chunk := await reader.read(1 << 20):
        body += chunk
        if not body.startswith(b"["):
            raise BadInput("its reply is not a list of records")
        if len(body) > MAX_REPLY_BYTES:
            raise BadInput(f"its reply is over {MAX_REPLY_BYTES >> 20} MB")
    if not body:
        raise BadInput("it hung up")
    records = dialect.loads(bytes(body))
    return [record for record in records if isinstance(record, dict)]


def why_no_answer(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and error.errno > 0 and not isinstance(error, ssl.SSLError):
        return os.strerror(error.errno)
    return str(error) or "no answer in time"
