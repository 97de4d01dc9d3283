"""What happens to an update: name its sender, check it, store it and write it to the history."""

import asyncio
import socket
import sqlite3
import time
from collections.abc import Callable
from functools import lru_cache

from workyard.catalog import dialect
from workyard.catalog.server.entry import StoredRecord, admit
from workyard.catalog.server.history import CatalogHistory
from workyard.catalog.server.store import RecordStore
from workyard.model.errors import BadInput, say

_REMEMBERED_NAMES = 100_000
_LOOKUP_S = 2.0
_MAX_WAITING_BYTES = 1 << 26
_COMPLAINT_INTERVAL_S = 10.0


class Intake(asyncio.DatagramProtocol):
    def __init__(
        self,
        store: RecordStore,
        history: CatalogHistory,
        lifetime_s: float,
        on_new: Callable[[StoredRecord], object],
    ) -> None:
        self._store = store
        self._history = history
        self._lifetime_s = lifetime_s
        self._on_new = on_new
        self._loop = asyncio.get_running_loop()
        self._name_of = lru_cache(_REMEMBERED_NAMES)(
            lambda address: self._loop.create_task(_reverse_name(address))
        )
        self._waiting_bytes = 0
        self._commit_due = False
        self._quiet_until = 0.0

    def datagram_received(self, data: bytes, addr: tuple[str, int]) -> None:
        self.take(data, addr[0])

    async def read_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("peername")
        try:
            data = await reader.readexactly(dialect.MAX_RECORD_BYTES + 1)
        except asyncio.IncompleteReadError as whole:
            data = whole.partial
        if data and peer:
            self.take(data, peer[0])

    def take(self, data: bytes, address: str) -> None:
        """The sender's name is part of the key, so its first updates wait, in order, for one look-up."""
        address = address.removeprefix("::ffff:")
        if self._waiting_bytes > _MAX_WAITING_BYTES:
            self.complain(f"dropped an update from {address}: too many are waiting")
            return
        self._waiting_bytes += len(data)
        self._name_of(address).add_done_callback(lambda lookup: self._accept(data, address, lookup))

    def _accept(self, data: bytes, address: str, lookup: "asyncio.Task[str | None]") -> None:
        self._waiting_bytes -= len(data)
        if lookup.cancelled():
            return
        now = time.time()
        try:
            entry = admit(dialect.decode_update(data), address, lookup.result(), now, self._lifetime_s)
            is_new = self._store.get(entry.key, now) is None
            self._store.put(entry)
        except BadInput as error:
            self.complain(f"dropped an update from {address}: {error}")
            return
        self.record(lambda: self._history.add(entry, now))
        if not self._commit_due:
            self._commit_due = True
            self._loop.call_soon(self._commit)
        if is_new:
            self._on_new(entry)

    def _commit(self) -> None:
        self._commit_due = False
        self.record(self._history.commit)

    def record(self, write: Callable[[], bool | None]) -> bool | None:
        """Write to the history. A full disk costs the history, and leaves the live catalog working."""
        try:
            return write()
        except sqlite3.Error as error:
            self.complain(f"cannot write the history in {self._history.path}: {error}")
            return None

    def complain(self, message: str) -> None:
        """Anyone can send rubbish at any rate, so say only some of it."""
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _COMPLAINT_INTERVAL_S
            say(message)


async def _reverse_name(address: str) -> str | None:
    lookup = asyncio.get_running_loop().getnameinfo((address, 0), socket.NI_NAMEREQD)
    try:
        return dialect.to_ascii((await asyncio.wait_for(lookup, _LOOKUP_S))[0])
    except (OSError, asyncio.TimeoutError):
        return None
