"""Pack a task's checkpoint directory and send it to the manager: when the task asks, and when it stops."""

import asyncio
import itertools
import os
from collections.abc import Awaitable, Callable
from typing import Any

from workyard.blobs import checkpoint_file
from workyard.model.data import Blob
from workyard.model.errors import WorkyardError
from workyard.model.reports import describe
from workyard.model.task import Task
from workyard.model.units import MB, show_size
from workyard.system import threads
from workyard.system.trees import walk
from workyard.wire.messages import FromTask
from workyard.wire.task_requests import SaveCheckpoint
from workyard.worker.attempts.groups import AttemptGroup
from workyard.worker.cache.cache import Cache, Hold
from workyard.worker.engine import Listener
from workyard.worker.machine import disk
from workyard.worker.slots.slot import Slot
from workyard.worker.task.checkpoint import path_in

_SPARE_BYTES = 64 * MB
"""Left free on the disk, for other tasks."""


class CheckpointSender:
    def __init__(self, cache: Cache, disk_mb: int, listener: Callable[[], Listener]) -> None:
        self._cache, self._disk_mb, self._listener = cache, disk_mb, listener
        self._holds: dict[asyncio.Future[Any], Hold] = {}
        self._drafts = itertools.count()

    async def on_take(self, slot: Slot, message: FromTask) -> None:
        assert slot.group
        slot.upload = await self._take(slot.directory, slot.group, message.id, message.attempt)

    async def on_await(self, slot: Slot, message: FromTask) -> None:
        if slot.upload:
            await asyncio.shield(slot.upload)

    async def send_last(self, directory: bytes, group: AttemptGroup, task: Task) -> None:
        """For a task that stopped within its grace. Raises WorkyardError."""
        if os.path.isdir(path_in(directory)) and (
            upload := await self._take(directory, group, task.id, task.attempt)
        ):
            await upload

    async def _take(
        self, directory: bytes, group: AttemptGroup, task_id: int, attempt: int
    ) -> "Awaitable[object] | None":
        draft = b"%s.%d" % (path_in(directory), next(self._drafts))
        limit_mb = group.allocation.disk_limit_mb
        try:
            blob, content = await threads.shared.finish(self._pack, path_in(directory), draft, limit_mb)
            hold = self._cache.adopt({blob.digest: draft})
        except OSError as error:
            await threads.shared.run(disk.remove, draft)
            raise WorkyardError(f"cannot pack the checkpoint: {describe(error)}") from None
        self._cache.use_once(blob.digest)
        answer = self._listener().request(FromTask(task_id, attempt, SaveCheckpoint(blob, content), 1))
        if not answer:
            return None
        self._holds[upload := asyncio.ensure_future(answer)] = hold
        upload.add_done_callback(self._on_uploaded)
        return upload

    def _on_uploaded(self, upload: "asyncio.Future[Any]") -> None:
        del self._holds[upload]
        if not upload.cancelled():
            upload.exception()  # Its task may be dead, and never ask.

    def _pack(self, root: bytes, draft: bytes, limit_mb: int) -> tuple[Blob, bytes]:
        members = walk(root)
        size_mb = sum(status.st_size for _, status in members) / MB
        free_mb = max(0, self._cache.workspace.free_bytes() - _SPARE_BYTES) / MB
        for room_mb, whose in (
            (limit_mb or self._disk_mb, "the task has" if limit_mb else "the worker has"),
            (max(free_mb, 1), "its copy would have"),
        ):
            if size_mb > room_mb:
                raise WorkyardError(
                    f"the checkpoint takes {show_size(size_mb)}, and {whose} {show_size(room_mb)} of disk",
                    hint="keep less in the checkpoint directory, or give the task more disk",
                )
        return checkpoint_file.write(root, members, draft)
