"""Blobs on the worker's disk, named by content, and evicted least recently used first.

A blob cannot be evicted while a `Hold` names it, and a hold ends when it is garbage collected:

    await cache.reserve(hold := cache.hold(), [blob])   # may wait for other holds to end
    await cache.obtain(blob, fetch)                     # now it is at cache.path(blob.digest)
"""

import asyncio
import contextlib
import itertools
import os
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable

from workyard.blobs.bulk_messages import Sealed
from workyard.model.data import Blob
from workyard.model.errors import WorkyardError
from workyard.model.units import MB, show_size
from workyard.system.threads import Threads
from workyard.worker.cache import spare_files
from workyard.worker.machine import disk
from workyard.worker.machine.workspace import Workspace, uncopied_key

_RECHECK_S = 1.0
_RESULTS_KEPT_BYTES = 256 * MB
"""Few results are wanted again here, and those that are, soon."""
_SPARE_BYTES = 1024 * MB
_SLOW_TO_DELETE_BYTES = 16 * MB


class Hold:
    """Keeps blobs in the cache for as long as anything refers to it."""

    def __init__(self) -> None:
        self.digests: list[bytes] = []
        self.is_broken = False
        """Some of them may have been deleted by another program."""


class Cache:
    """It keeps within half of the disk on offer, since each input is also copied into a sandbox."""

    def __init__(self, workspace: Workspace, disk_mb: int, on_released: Callable[[], None]) -> None:
        self.workspace = workspace
        self._spares = spare_files.directory_in(workspace.root)
        self._on_released = on_released
        self._loop = asyncio.get_running_loop()
        self._disk = disk_mb * MB
        self._sizes: dict[bytes, int] = {}
        """What is on the disk, oldest first."""
        self._used = 0
        self._promised: dict[bytes, int] = {}
        """What is held and has room set aside, but has not arrived."""
        self._holds: Counter[bytes] = Counter()
        self._passing: weakref.WeakSet[Hold] = weakref.WeakSet()
        """The holds that will end without needing more space, so that waiting for them cannot deadlock."""
        self._shared: weakref.WeakValueDictionary[bytes, Hold] = weakref.WeakValueDictionary()
        self._unused: dict[bytes, int] = {}
        """Results that no task has read, oldest first."""
        self._unused_bytes = 0
        self._pins: dict[bytes, list[Hold]] = {}
        self._spent: set[bytes] = set()
        self._single_use: set[bytes] = set()
        self._fresh: set[bytes] = set()
        """Results that are still held for the manager."""
        self._released = asyncio.Event()
        self._evictions = itertools.count()
        self._deleter = Threads(1)
        self._reserving = asyncio.Lock()
        self._loading: weakref.WeakValueDictionary[bytes, asyncio.Lock] = weakref.WeakValueDictionary()

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._sizes

    @property
    def is_full_of_results(self) -> bool:
        """Whether it is full of results that the manager has yet to take."""
        return self._used > self._disk // 2 and any(digest not in self._pins for digest in self._fresh)

    def path(self, digest: bytes) -> bytes:
        return self.workspace.cached(digest)

    def hold(self, digests: Iterable[bytes] = (), *, lasting: bool = False) -> Hold:
        hold = Hold()
        self.after(hold, self._release, hold.digests)
        self.extend(hold, digests)
        if not lasting and hold.digests:
            self._passing.add(hold)
        return hold

    def share(self, digest: bytes) -> Hold:
        """A lasting hold on one blob, which costs next to nothing while another has it too."""
        if not (hold := self._shared.get(digest)):
            hold = self._shared[digest] = self.hold([digest], lasting=True)
        return hold

    def make_lasting(self, hold: Hold) -> None:
        """Its task now waits for others, so none may wait for it to end."""
        self._passing.discard(hold)

    def after(self, hold: Hold, call: Callable[[list[bytes]], None], digests: list[bytes]) -> None:
        """Call this on the loop once the hold has gone, wherever the garbage collector noticed that."""

        def post() -> None:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(call, digests)

        weakref.finalize(hold, post).atexit = False

    def extend(self, hold: Hold, digests: Iterable[bytes]) -> None:
        for digest in digests:
            hold.digests.append(digest)
            self._holds[digest] += 1
            if digest in self._sizes:
                self._sizes[digest] = self._sizes.pop(digest)
                self._unused_bytes -= self._unused.pop(digest, 0)

    async def reserve(self, hold: Hold, blobs: list[Blob]) -> None:
        """Add these to the hold, once there is room for those that are absent. First come, first served."""
        sizes = {blob.digest: blob.size for blob in blobs}
        if (total := sum(sizes.values())) > self._disk:
            raise WorkyardError(
                f"they take {show_size(total / MB)}, and it has {show_size(self._disk / MB)} of disk"
            )
        self._passing.discard(hold)
        if self._absent(sizes):
            async with self._reserving:
                while not self._make_room(sum(self._absent(sizes).values()), sizes) and self._passing:
                    self._released.clear()
                    with contextlib.suppress(asyncio.TimeoutError):
                        await asyncio.wait_for(self._released.wait(), _RECHECK_S)
        self._promised |= self._absent(sizes)
        self.extend(hold, sizes)
        self._passing.add(hold)

    async def obtain(self, blob: Blob, fetch: Callable[[Blob, bytes], Awaitable[None]]) -> None:
        """Get a reserved blob if it is absent. Of several who want it, one fetches at a time."""
        async with self._loading.setdefault(blob.digest, asyncio.Lock()):
            if blob.digest not in self._sizes:
                draft = Sealed(self.path(blob.digest) + b".part")
                await fetch(blob, draft)
                self._enter(blob.digest, draft, blob.size)

    def adopt(self, paths: dict[bytes, bytes]) -> Hold:
        """Move in the blobs of a result, given by digest."""
        self._fresh.update(digest for digest in paths if digest not in self._sizes)
        hold = self.hold(paths)
        for digest, path in paths.items():
            self._enter(digest, path, os.stat(path).st_size)
        self._make_room(0, {})
        return hold

    def pin(self, digests: list[bytes]) -> None:
        """Keep these until `unpin`, as the parts of a temporary result."""
        for digest in digests:
            self._pins.setdefault(digest, []).append(self.hold([digest], lasting=True))

    def unpin(self, digests: list[bytes] | None = None) -> None:
        """Release these, or all. Nobody will want them again, so they go as soon as no task holds them."""
        every = (digest for digest, holds in self._pins.items() for _ in holds)
        for digest in list(every) if digests is None else digests:
            if holds := self._pins.get(digest):
                self._spent.add(digest)
                holds.pop()
                if not holds:
                    del self._pins[digest]

    def use_once(self, digest: bytes) -> None:
        """No later task will want this blob, so it goes as soon as none holds it."""
        self._single_use.add(digest)

    def weigh(self, keys: list[bytes]) -> None:
        """Account for entries that a slot may have made or changed."""
        for key in keys:
            self._used -= self._sizes.pop(key, 0)
            if os.path.lexists(self.path(key)):
                self._sizes[key] = disk.bytes_used(self.path(key))
                self._used += self._sizes[key]
        self._make_room(0, {})

    def give(self, hold: Hold, digest: bytes) -> None:
        """If only this hold wants the blob, mark its file as one that may be altered."""
        if self._holds[digest] != 1 or digest not in self._sizes:
            return
        # Once it has its new name, no other process on this host can come to share the file.
        os.rename(self.path(digest), uncopied := self.path(key := uncopied_key(digest)))
        if os.stat(uncopied).st_nlink > 1:
            os.rename(uncopied, self.path(digest))
            return
        self._sizes[key] = self._sizes.pop(digest)
        self.extend(hold, [key])
        self.after(hold, self.weigh, [key])

    def start_over(self) -> None:
        """Forget the blobs whose files have gone, and make room by removing all that nothing holds."""
        for digest in list(self._sizes):
            if digest not in self._holds or not os.path.lexists(self.path(digest)):
                disk.remove(self.path(digest))
                self._evict(digest)
        disk.remove(self._spares)
        for hold in (*self._passing, *self._shared.values()):
            hold.is_broken = True
        self._shared.clear()

    def _enter(self, digest: bytes, path: bytes, size: int) -> None:
        self._promised.pop(digest, None)
        if digest in self._sizes:
            # ext4 flushes a file that is renamed over another.
            os.unlink(path)
        else:
            os.rename(path, self.path(digest))
        self._used += size - self._sizes.pop(digest, 0)
        self._sizes[digest] = size
        if uncopied_key(digest) in self._sizes:
            # Or the next task would be given it too.
            self._evict(uncopied_key(digest))

    def _absent(self, sizes: dict[bytes, int]) -> dict[bytes, int]:
        return {
            key: size for key, size in sizes.items() if key not in self._sizes and key not in self._promised
        }

    def _make_room(self, needed: int, spare: dict[bytes, int]) -> bool:
        # Others may have filled the disk since the offer was made.
        budget = min(self._disk, self._used + self.workspace.free_bytes()) // 2
        excess = self._used + sum(self._promised.values()) + needed - budget
        victims = []
        for digest, size in self._sizes.items():
            if excess <= 0:
                break
            if digest not in self._holds and digest not in spare:
                victims.append(digest)
                excess -= size
        for digest in victims:
            self._evict(digest)
        return excess <= 0

    def _evict(self, digest: bytes) -> None:
        self._used -= (size := self._sizes.pop(digest, 0))
        self._unused_bytes -= self._unused.pop(digest, 0)
        self._fresh.discard(digest)
        path = self.path(digest)
        if size >= _SLOW_TO_DELETE_BYTES:
            with contextlib.suppress(OSError):
                os.rename(path, aside := b"%s.%d" % (path, next(self._evictions)))
                self._deleter.run(disk.remove, path := aside)
                return
        disk.remove(path)

    def _set_aside(self, digest: bytes) -> None:
        self._fresh.remove(digest)
        self._unused[digest] = size = self._sizes.get(digest, 0)
        self._unused_bytes += size
        while self._unused_bytes > _RESULTS_KEPT_BYTES:
            self._evict(next(iter(self._unused)))

    def _release(self, digests: list[bytes]) -> None:
        for digest in digests:
            self._holds[digest] -= 1
            if not self._holds[digest]:
                del self._holds[digest]
                self._promised.pop(digest, None)
                if digest in self._spent:
                    self._spent.remove(digest)
                    room = min(_SPARE_BYTES, self._disk // 20)
                    spare_files.offer(self._spares, self.path(digest), self._sizes.get(digest, 0), room)
                    self._evict(digest)
                elif digest in self._single_use:
                    self._single_use.remove(digest)
                    self._evict(digest)
                elif digest in self._fresh:
                    self._set_aside(digest)
        self._released.set()
        self._on_released()
