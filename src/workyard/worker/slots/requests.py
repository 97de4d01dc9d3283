"""Take the requests of running tasks, and answer them or pass them on. See `wire.task_requests`."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from workyard.model.errors import WorkyardError
from workyard.wire.framing import FRAME_LIMIT, frame
from workyard.wire.messages import Answer, FromTask
from workyard.worker.engine import Listener
from workyard.worker.slots.slot import Slot

_decode = msgspec.msgpack.Decoder(FromTask).decode


class SlotRequests:
    def __init__(self, listener: Callable[[], Listener]) -> None:
        self.handlers: dict[type, Callable[[Slot, FromTask], Awaitable[Any]]] = {}
        """What one returns or raises is the answer. It is cancelled if the slot ends."""
        self._listener = listener

    def accept(self, slot: Slot, connection: socket.socket) -> None:
        serving = asyncio.ensure_future(self._serve(slot, connection))
        slot.exit_output.add_done_callback(lambda _: serving.cancel())

    async def pass_on(self, slot: Slot, message: FromTask) -> msgspec.Raw | None:
        answer = self._listener().request(message)
        return await answer if answer else None

    async def _serve(self, slot: Slot, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError, msgspec.DecodeError):
            while True:
                size = int.from_bytes(await reader.readexactly(4), "big")
                message = _decode(await reader.readexactly(size))
                writer.write(frame(await Answer.of(0, self._handle(slot, message, size))))

    async def _handle(self, slot: Slot, message: FromTask, size: int) -> Any:
        if not slot.is_running(message.id, message.attempt):
            raise WorkyardError("this attempt of the task has ended")
        if size > FRAME_LIMIT // 2:
            raise WorkyardError(f"a task cannot send more than {FRAME_LIMIT // 2:,} bytes at once")
        return await self.handlers.get(type(message.request), self.pass_on)(slot, message)
