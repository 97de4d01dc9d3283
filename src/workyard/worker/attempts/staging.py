"""Bring into the cache all that a group of tasks will read, before it takes up a slot."""

import asyncio
from collections.abc import Awaitable, Callable, Container

from workyard.blobs import archive
from workyard.blobs.sandbox_rules import source_key, staged_inputs
from workyard.blobs.store import VisibleStore
from workyard.model.data import Blob, Data, TreeEntry
from workyard.model.result import blobs_of
from workyard.model.task import Task
from workyard.system import threads
from workyard.worker.attempts.groups import AttemptGroup, blobs_among
from workyard.worker.cache.cache import Cache, Hold
from workyard.worker.cache.uncopied_inputs import UncopiedInputs
from workyard.worker.task.linked_inputs import visible_blobs

Fetch = Callable[[int, Blob, bytes], Awaitable[None]]
_AT_ONCE = 8


def needs_staging(task: Task, in_sight: Container[Blob] = ()) -> bool:
    """Large arguments that are `in_sight` need none."""
    unseen = any(blob not in in_sight for blob in _arguments(task))
    return unseen or bool(_files(task)) or _is_obtained(task)


def _files(task: Task) -> list[Blob]:
    return archive.blobs_in(_entries(task)) + blobs_among([task.extra.checkpoint] if task.extra else [])


def _entries(task: Task) -> list[TreeEntry]:
    return [entry for file in staged_inputs(task) for entry in file.entries]


def _arguments(task: Task) -> list[Blob]:
    if task.extra is None:
        return []
    results = [parent.result for parent in task.extra.parents if parent.uses_value and parent.result]
    values = [blob for result in results for blob in blobs_of(result)]
    return blobs_among(task.extra.parts) + values


def _blobs_named(group: AttemptGroup) -> list[Blob]:
    first, known_spec = group.tasks[0], group.known_spec
    files = _files(first)
    if not group.in_place:
        return known_spec.blobs + _arguments(first) + files
    # A function is read in place as its arguments are. Modules are imported from long after their task.
    return [
        blob for blob in known_spec.blobs if blob is known_spec.spec.modules or blob not in group.in_place
    ] + files


def _is_obtained(task: Task) -> bool:
    return any(file.url or file.command for file in staged_inputs(task))


class Stager:
    def __init__(self, cache: Cache, fetch: Fetch, uncopied_inputs: UncopiedInputs | None = None) -> None:
        self._cache = cache
        self._fetch = fetch
        self._uncopied_inputs = uncopied_inputs
        self.in_sight = VisibleStore()

    def hold_if_present(self, group: AttemptGroup) -> bool:
        """The quick way, for a group whose blobs are all here. Only its first task may need staging."""
        first, known_spec = group.tasks[0], group.known_spec
        modules = known_spec.spec.modules
        if first.extra is None and modules and len(known_spec.blobs) == 1 and modules.digest in self._cache:
            group.hold = self._cache.share(modules.digest)  # The slots that have loaded them hold them too.
            return True
        if _is_obtained(first) or _packs(first):
            return False
        digests = [blob.digest for blob in _blobs_named(group)]
        if present := all(digest in self._cache for digest in digests):
            group.hold = self._cache.hold(digests)
        return present

    async def stage(self, group: AttemptGroup, era: int) -> None:
        """Raises WorkyardError or OSError."""
        first, hold = group.tasks[0], self._cache.hold()
        group.hold = hold
        named = await self._less_linked(group, _blobs_named(group))
        # Such a file has a second hard link, and `gzip` in a workflow's rule would refuse it.
        uncopied = None if group.known_spec.spec.mirrors_origin else self._uncopied_inputs
        new = uncopied.suitable(archive.blobs_in(_entries(first)), named) if uncopied else []
        await self._bring(group, hold, named)
        if first.extra and first.extra.checkpoint:
            self._cache.use_once(first.extra.checkpoint.digest)
        if first.extra and not group.known_spec.spec.function:
            for stdin in blobs_among(first.extra.parts):
                self._cache.use_once(stdin.digest)
        if packs := _packs(first):
            inside = await threads.shared.run(self._blobs_inside, packs)
            await self._bring(group, hold, await self._less_linked(group, inside, self._cache.workspace.read))
        else:
            for blob in new:
                self._cache.give(hold, blob.digest)
        if keys := [
            source_key(file, first, era) for file in staged_inputs(first) if file.url or file.command
        ]:
            self._cache.extend(hold, keys)
            # A slot fetches URLs and runs commands itself, so their sizes are known only afterwards.
            self._cache.after(hold, self._cache.weigh, keys)

    async def _less_linked(
        self, group: AttemptGroup, blobs: list[Blob], read: Callable[[Data], bytes] | None = None
    ) -> list[Blob]:
        """Less those that the sandbox will link to. With `read`, files that are listed in packs count too."""
        if not (group.known_spec.spec.links_inputs and group.known_spec.sees_origin):
            return blobs
        linked = await threads.shared.run(visible_blobs, staged_inputs(group.tasks[0]), read)
        return [blob for blob in blobs if blob not in linked]

    async def _bring(self, group: AttemptGroup, hold: Hold, blobs: list[Blob]) -> None:
        async def fetch(blob: Blob, path: bytes) -> None:
            task = group.tasks[0].id
            if not (self._uncopied_inputs and await self._uncopied_inputs.recover(task, blob, path)):
                await self._fetch(task, blob, path)

        async def carry() -> None:
            for blob in wanted:
                await self._cache.obtain(blob, fetch)

        await self._cache.reserve(hold, blobs)
        absent = [blob for blob in blobs if blob.digest not in self._cache]
        wanted = iter(absent)
        if len(absent) < 2:
            await carry()
            return
        carriers = [asyncio.ensure_future(carry()) for _ in absent[:_AT_ONCE]]
        try:
            await asyncio.gather(*carriers)
        finally:
            for carrier in carriers:
                carrier.cancel()

    def _blobs_inside(self, packs: list[TreeEntry]) -> list[Blob]:
        return archive.blobs_in(archive.expand(packs, self._cache.workspace.read))


def _packs(task: Task) -> list[TreeEntry]:
    return [entry for entry in _entries(task) if archive.hides_blobs(entry)]
