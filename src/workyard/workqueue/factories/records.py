"""The records of managers that the factory cannot ask natively: stock ones, and other people's."""

import asyncio
import contextlib
import getpass
from collections.abc import Iterable

from workyard.catalog import dialect, registry
from workyard.catalog.client import catalog_hosts
from workyard.catalog.dialect import Record
from workyard.catalog.discovery import manager_records, name_matcher
from workyard.catalog.reading import Reading
from workyard.client.session.connection import Connection
from workyard.model.errors import Unreachable, WorkyardError
from workyard.model.status import Snapshot
from workyard.wire.requests import GetStatus
from workyard.workqueue.factories.target import Target
from workyard.workqueue.wire.lines import TEXT_LIMIT, Grammar
from workyard.workqueue.wire.stream import Stream, client_context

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


def own_names(pattern: str) -> set[str]:
    matches = name_matcher(pattern, regex=True)
    return {run.name for run in registry.managers() if not run.private and matches(run.name)}


def tasks_waiting(target: Target, foremen: Iterable[str], tls: bool) -> int:
    """How many tasks the managers that match, foremen apart, have yet to hand out."""
    waiting = {}
    for name in [target.label] if target.address else own_names(target.pattern):
        with contextlib.suppress(WorkyardError), Connection(name, timeout_s=3) as manager:
            snapshot = manager.ask(GetStatus(workers=False), Snapshot)
            waiting[name] = sum(shape.waiting for shape in snapshot.demand) + snapshot.tasks_left
    if not (target.address and waiting):
        for name, record in (at_address(target, tls) if target.address else in_catalogs(target)).items():
            waiting.setdefault(name, sum(map(Reading(record).count, ("tasks_waiting", "tasks_left"))))
    return sum(waiting[name] for name in waiting.keys() - foremen)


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
