"""Share out the manager's open files, so that a crowd of workers leaves enough to do the work with.

A quarter is for the files of transfers, and a sixteenth for clients and for connections that have yet to
say who they are. A worker takes one, and more once large data moves, which most runs never ask for.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sized

from workyard.manager.peers.link import NativeLink
from workyard.scheduler import events
from workyard.system.daemon import raise_file_limit

_OWN = 40
"""The journal, the event loop, and the files that threads are reading or writing."""
_MOST_EACH = 3
"""For messages, for blobs, and for blobs with `fast_tls`."""


class DescriptorBudget:
    def __init__(
        self, workers: Sized, tell: Callable[[events.Event], object], notice_once: Callable[[str], None]
    ) -> None:
        self._limit = limit = raise_file_limit()
        self.files_in = asyncio.Semaphore(limit // 8)
        self.files_out = asyncio.Semaphore(limit // 8)
        self._for_workers = max(3, limit * 11 // 16 - _OWN)
        self.most_connections = self._for_workers + max(4, limit // 16)
        self._workers, self._tell, self._notice_once = workers, tell, notice_once
        self._in_use = 0
        self._each = 0
        """What a worker may come to hold, once they have held too many between them."""

    @contextlib.contextmanager
    def holding(self, number: int = 1) -> Iterator[None]:
        """For as long as a worker's connection lasts."""
        self._in_use += number
        try:
            yield
        finally:
            self._in_use -= number

    def admits(self, number: int = 1) -> bool:
        """Whether there is room for a worker that takes so many."""
        in_use = max(self._in_use, self._each * (len(self._workers) + 1) - 1)
        if in_use + number > self._for_workers:
            self.say_short()
        return in_use + number <= self._for_workers

    def make_room(self, keep: NativeLink) -> None:
        """A worker has opened a further connection. If that is one too many, a recent worker must wait."""
        if self._in_use <= self._for_workers:
            return
        self._each = max(self._each, min(keep.connections, _MOST_EACH))
        self._tell(events.TooManyConnections(keep.name))
        self.say_short()

    def say_short(self) -> None:
        self._notice_once(
            f"further workers must wait: this account may have {self._limit:,} open files, which is "
            f"enough for {self._for_workers:,} workers, or down to a third as many if they move large "
            "data. The run goes on.\n  next: use fewer, larger workers or `workyard worker --relay`, "
            "or ask for a higher `ulimit -Hn`"
        )
