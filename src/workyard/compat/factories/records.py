"""The records of managers that the factory cannot ask natively: stock ones, and other people's."""

import asyncio
import contextlib
import getpass

from workyard.catalog import dialect
from workyard.catalog.client import catalog_hosts
from workyard.catalog.dialect import Record
from workyard.catalog.discovery import manager_records
from workyard.compat.factories.target import Target
from workyard.model.errors import Unreachable
from workyard.protocol.wq.lines import TEXT_LIMIT, Grammar
from workyard.protocol.wq.stream import Stream, client_context

# A stock manager answers only while its program is in `wait`.
_ANSWER_S = 15.0


def in_catalogs(target: Target) -> dict[str, Record]:
    """The newest record of each name. This user's own Workyard runs linger there after they end."""
    catalogs = catalog_hosts(target.catalogs)
    records = asyncio.run(manager_records(catalogs, target.pattern, regex=True)) if catalogs else []
    return {
        record["project"]: record
        for record in reversed(records)
        if not ("workyard" in record and record.get("owner") == getpass.getuser())
    }


def at_address(target: Target, tls: bool) -> dict[str, Record]:
    try:
        [record] = dialect.loads(asyncio.run(asyncio.wait_for(_ask(target, tls), _ANSWER_S)))
        return {target.label: dict(record)}
    except (OSError, ValueError, TypeError, asyncio.TimeoutError):
        raise Unreachable(f"no manager at {target.label} gives its status") from None


def _pieces() -> Grammar[None]:
    while True:
        yield (yield -TEXT_LIMIT)


async def _ask(target: Target, tls: bool) -> bytes:
    """Unlike work_queue_status, a factory may have the password."""
    assert target.address
    _, stream = await asyncio.get_running_loop().create_connection(
        lambda: Stream[bytes](_pieces(), target.password),
        *target.address,
        ssl=client_context() if tls else None,
    )
    with contextlib.closing(stream.transport):
        await stream.authenticate()
        stream.transport.write(b"queue_status\n")
        answer = bytearray()
        with contextlib.suppress(Unreachable):  # the answer ends when the connection does
            while len(answer) < TEXT_LIMIT:
                answer += await stream.receive()
        return bytes(answer)
