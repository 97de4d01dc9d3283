"""Send what running tasks print, for `Spec.streams_output`. The result still has all of it."""

import asyncio
from collections.abc import Awaitable, Callable, Container

from workyard.model.task import Task
from workyard.wire.messages import FromTask
from workyard.wire.task_requests import Printed
from workyard.worker import background
from workyard.worker.engine import Listener
from workyard.worker.slots.pool import SlotPool
from workyard.worker.slots.slot import Slot

_LOOK_S = 0.2


class OutputStreamer:
    def __init__(
        self,
        pool: SlotPool,
        tail: Callable[[int, bytes, int], Awaitable[bytes]],
        listener: Callable[[], Listener],
    ) -> None:
        self._pool, self._tail, self._listener = pool, tail, listener
        self._followed: set[tuple[int, int]] = set()

    def follow(self, running: Container[int]) -> None:
        for slot in self._pool.busy.values():
            task = slot.current if slot.group and slot.group.known_spec.spec.streams_output else None
            if task and task.id in running and (slot.number, task.id) not in self._followed:
                self._followed.add((slot.number, task.id))
                background.start(self._follow(slot, task))

    async def _follow(self, slot: Slot, task: Task) -> None:
        offsets = {b"stdout": 0, b"stderr": 0}
        while slot.is_running(task.id, task.attempt):
            for stream, offset in offsets.items():
                data = await self._tail(task.id, stream, offset)
                # Whole lines keep tasks' output, characters and log records apart.
                data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
                # Once the task has ended, the file may hold the next one's output.
                if data and slot.is_running(task.id, task.attempt):
                    offsets[stream] += len(data)
                    printed = Printed(stream == b"stderr", offset, data)
                    self._listener().request(FromTask(task.id, task.attempt, printed))
            await asyncio.sleep(_LOOK_S)
        self._followed.discard((slot.number, task.id))
