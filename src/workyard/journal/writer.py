"""Appends records from a thread, so that a slow filesystem never stalls the manager's loop."""

import asyncio
import contextlib
import os
import queue
from collections.abc import Callable
from pathlib import Path

from workyard.journal.format import encode
from workyard.model.records import Record
from workyard.system.process_limit import start_thread
from workyard.system.threads import Threads

_SHORT_BYTES = 8192


class Writer:
    """`on_error` is called once if a write fails. Nothing is written, or reported as written, after that.

    On a disk that cannot hang, `at_once` is offered each short write, and says whether it made it.
    """

    def __init__(
        self,
        path: Path,
        on_error: Callable[[OSError], None],
        at_once: Callable[[Callable[[], None]], bool] | None = None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        self.size = os.fstat(self._descriptor).st_size
        """The file's size once everything appended so far is written."""
        self.failed = False
        self._on_error, self._at_once = on_error, at_once
        self._queued = self._done = 0
        self._committed = self.size
        self._waiting: set[asyncio.Event] = set()
        self._pending: list[bytes] = []
        self._queue: queue.SimpleQueue[tuple[list[bytes], Callable[[], None] | None]] = queue.SimpleQueue()
        self._syncer = Threads(1)
        start_thread(self._write_forever, "journal")

    def append(self, record: Record) -> None:
        data = encode(record)
        self.size += len(data)
        self._pending.append(data)

    def commit(self, then: Callable[[], None] | None = None) -> None:
        """Write what was appended, and call `then` on the loop once a killed manager could not lose it.

        That may be before this returns.
        """
        if not (self._pending or then):
            return
        is_short, self._committed = self.size - self._committed < _SHORT_BYTES, self.size
        may_skip_thread = is_short and self._done == self._queued and not self.failed
        if may_skip_thread and self._at_once and self._at_once(self._write_now) and not self._pending:
            if then:
                then()
        else:
            self._queued += 1
            self._queue.put((self._pending, then))
            self._pending = []

    def _write_now(self) -> None:
        """What cannot be written is left for the thread, which reports the error."""
        data = b"".join(self._pending)
        with contextlib.suppress(OSError):
            rest = data[os.write(self._descriptor, data) :]
            self._pending = [rest] if rest else []

    async def written(self) -> None:
        """Wait until what was appended is written, or has failed to be."""
        written = asyncio.Event()
        self._waiting.add(written)
        self.commit(written.set)
        try:
            if not self.failed:
                await written.wait()
        finally:
            self._waiting.discard(written)

    async def sync(self) -> bool:
        """Wait until a crash of the whole machine could not lose what was appended. False if it failed."""
        await self.written()
        try:
            await self._syncer.run(os.fdatasync, self._descriptor)
        except OSError as error:
            self._fail(error)
        return not self.failed

    def _fail(self, error: OSError) -> None:
        if not self.failed:
            self.failed = True
            self._on_error(error)
        for written in self._waiting:
            written.set()

    def _write_forever(self) -> None:
        while True:
            commits = [self._queue.get()]
            while not self._queue.empty():
                commits.append(self._queue.get())
            data = memoryview(b"".join([record for records, _ in commits for record in records]))
            try:
                while data:
                    data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                self._loop.call_soon_threadsafe(self._fail, error)
                return
            self._loop.call_soon_threadsafe(self._on_written, [then for _, then in commits])

    def _on_written(self, calls: list[Callable[[], None] | None]) -> None:
        """They are counted on the loop, so that no later commit's call can overtake them."""
        for then in calls:
            if then:
                then()
            self._done += 1
