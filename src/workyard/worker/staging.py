"""Bring into the cache all that a group of tasks will read, before it takes up a slot."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable

from workyard.model.data import Blob, Entry, Kind
from workyard.model.task import Task
from workyard.protocol import parcels
from workyard.protocol.calls import blobs_of
from workyard.protocol.placement import source_key, staged_inputs
from workyard.worker import disk
from workyard.worker.cache import Cache, Hold
from workyard.worker.work import Group, blobs_among

Fetch = Callable[[int, Blob, bytes], Awaitable[None]]
_AT_ONCE = 8


def needs_staging(task: Task) -> bool:
    return bool(_blobs_named(task)) or any(file.url or file.command for file in staged_inputs(task))


def _entries(task: Task) -> list[Entry]:
    return [entry for file in staged_inputs(task) for entry in file.entries]


def _blobs_named(task: Task) -> list[Blob]:
    if task.extra is None:
        return []
    values = blobs_of(parent.result for parent in task.extra.parents if parent.uses_value)
    return blobs_among(task.extra.parts) + values + parcels.blobs_in(_entries(task))


class Stager:
    def __init__(self, cache: Cache, fetch: Fetch) -> None:
        self._cache = cache
        self._fetch = fetch

    def hold_if_present(self, group: Group) -> bool:
        """The quick way, for a group whose blobs are all here. Only its first task may need staging."""
        first = group.tasks[0]
        if any(file.url or file.command for file in staged_inputs(first)) or _packs(first):
            return False
        digests = [blob.digest for blob in group.recipe.blobs + _blobs_named(first)]
        if present := all(digest in self._cache for digest in digests):
            group.hold = self._cache.hold(digests)
        return present

    async def stage(self, group: Group, era: int) -> None:
        """Raises WorkyardError or OSError."""
        first, hold = group.tasks[0], self._cache.hold()
        group.hold = hold
        await self._bring(group, hold, group.recipe.blobs + _blobs_named(first))
        if packs := _packs(first):
            await self._bring(group, hold, await asyncio.to_thread(self._blobs_inside, packs))
        if keys := [
            source_key(file, first, era) for file in staged_inputs(first) if file.url or file.command
        ]:
            self._cache.extend(hold, keys)
            weakref.finalize(hold, self._weigh, keys).atexit = False

    async def _bring(self, group: Group, hold: Hold, blobs: list[Blob]) -> None:
        async def carry() -> None:
            for blob in wanted:
                await self._cache.obtain(blob, lambda blob, path: self._fetch(group.tasks[0].id, blob, path))

        await self._cache.reserve(hold, blobs)
        absent = [blob for blob in blobs if blob.digest not in self._cache]
        wanted = iter(absent)
        carriers = [asyncio.ensure_future(carry()) for _ in absent[:_AT_ONCE]]
        try:
            await asyncio.gather(*carriers)
        finally:
            for carrier in carriers:
                carrier.cancel()

    def _blobs_inside(self, packs: list[Entry]) -> list[Blob]:
        return parcels.blobs_in(parcels.expand(packs, self._cache.workspace.read))

    def _weigh(self, keys: list[bytes]) -> None:
        """A slot fetches URLs and runs commands itself, so their sizes are known only afterwards."""
        for key in keys:
            self._cache.note(key, disk.bytes_used(self._cache.path(key)))


def _packs(task: Task) -> list[Entry]:
    return [entry for entry in _entries(task) if entry.kind is Kind.PACK]
