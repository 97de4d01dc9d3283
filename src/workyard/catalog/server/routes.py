"""From a request's path to its reply."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import unquote

from msgspec.structs import asdict

from workyard.catalog.dialect import dumps
from workyard.catalog.filters import RecordFilter
from workyard.catalog.reading import Reading, snapshot_of
from workyard.catalog.server import pages, render
from workyard.catalog.server.changes import ChangeLog
from workyard.catalog.server.entry import StoredRecord
from workyard.catalog.server.history import CatalogHistory
from workyard.catalog.server.store import MAX_FILTER_CPU_S, RecordStore
from workyard.model.errors import BadInput
from workyard.model.records import Sampled

MAX_PAST_QUERIES = 2
_ORIGIN = re.compile(r"https?://[^/]*")
_HISTORY = re.compile(r"/history/([0-9]{1,11})(/.*)?")
_UPDATES = re.compile(r"/updates/([0-9]{1,11})/([0-9]{1,11})/(.+)")
_ONE_RECORD = re.compile(r"/(detail|samples)/(.*)")
_MOST_SAMPLES = 300
_LISTINGS = {
    "/query.json": render.as_json,
    "/query.text": render.as_text,
    "/query.newclassads": render.as_classads,
}


@dataclass
class Reply:
    body: Iterable[bytes] | AsyncIterator[bytes]
    content_type: str = "text/plain"
    status: HTTPStatus = HTTPStatus.OK


def refusal(status: HTTPStatus, reason: str) -> Reply:
    return Reply([f"{reason}\n".encode(errors="replace")], status=status)


@dataclass
class Routes:
    name: str
    store: RecordStore
    history: CatalogHistory
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_PAST_QUERIES))

    def turn(self, target: str) -> AbstractAsyncContextManager[None]:
        """A query about the past holds its own copy of the records, so only a few run at once."""
        return self._turns if "/history/" in target or "/updates/" in target else nullcontext()

    async def reply(self, target: str, now: float) -> Reply:
        path = _ORIGIN.sub("", target, count=1) if target.startswith("http") else target
        try:
            if found := _HISTORY.fullmatch(path):
                # Times are whole seconds, so "as of T" takes in all of that second.
                moment = min(int(found[1]) + 0.999999, now)
                past = RecordStore(await self.history.at(moment))
                return await self._from_store(past, found[2] or "/", f"/history/{found[1]}", moment)
            if found := _UPDATES.fullmatch(path):
                wanted = RecordFilter(_filter_in(found[3]))
                return Reply(self._changes(int(found[1]), min(int(found[2]) + 0.999999, now), wanted))
            return await self._from_store(self.store, path or "/", "", now)
        except BadInput as error:
            return refusal(HTTPStatus.BAD_REQUEST, str(error))

    async def _from_store(self, store: RecordStore, path: str, prefix: str, now: float) -> Reply:
        if path.startswith("/query/"):
            return Reply(render.as_json(store.select(_filter_in(path.removeprefix("/query/")), now)))
        if path in _LISTINGS:
            return Reply(_LISTINGS[path](store.select("true", now)))
        if path in ("/", "/query.html"):
            page = pages.front(store.select("true", now), f"Catalog on {self.name}", prefix, now)
            return Reply(page, "text/html")
        if found := _ONE_RECORD.fullmatch(path):
            key = unquote(found[2])
            entry = store.get(key, now) or self.history.latest(key, now)
            samples = await self._samples(entry) if entry else []
            if found[1] == "samples":
                return Reply([dumps(list(map(asdict, samples)))])
            return Reply(pages.detail(key, entry, samples, prefix, now), "text/html")
        return refusal(HTTPStatus.NOT_FOUND, "no such page; try / or /query.json")

    async def _samples(self, entry: StoredRecord) -> list[Sampled]:
        """One manager's history. An earlier or later one on its port has the same key, and is left out."""
        read = Reading(entry.record)
        start = min(read.count("starttime"), read.count("lastheardfrom"))
        return [
            Sampled.of(snapshot_of(record))
            async for record in self.history.versions(entry.key, start, _MOST_SAMPLES)
            if record.get("starttime") == read.get("starttime")
        ]

    async def _changes(self, start: int, end: float, wanted: RecordFilter) -> AsyncIterator[bytes]:
        log = ChangeLog(start)
        yield log.opening().encode()
        async for page in self.history.between(start, end):
            verdicts = wanted.verdicts(
                [entry.record for _, entry in page], odd=len(page), cpu_s=MAX_FILTER_CPU_S
            )
            chosen = [version for version, matched in zip(page, verdicts, strict=True) if matched]
            yield "".join(line for version in chosen for line in log.version(*version)).encode()
        yield "".join(log.until(end)).encode()


def _filter_in(encoded: str) -> str:
    try:
        return base64.b64decode(unquote(encoded), validate=True).decode()
    except ValueError:
        raise BadInput("the filter is not text in base64") from None
