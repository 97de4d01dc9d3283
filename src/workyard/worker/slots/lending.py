"""Free the cores of a task that waits for its children, from its first wait until none is unfinished."""

from collections.abc import Awaitable, Callable

import msgspec

from workyard.wire.messages import FromTask
from workyard.wire.task_requests import Exchange, has_unfinished
from workyard.worker.slots.execution import Execution
from workyard.worker.slots.slot import Slot


async def pass_on_exchange(
    execution: Execution,
    pass_on: Callable[[Slot, FromTask], Awaitable[msgspec.Raw | None]],
    slot: Slot,
    message: FromTask,
) -> msgspec.Raw | None:
    assert isinstance(message.request, Exchange)
    if message.request.seen is None:
        return await pass_on(slot, message)
    execution.lend(slot, message)
    answer = await pass_on(slot, message)
    if execution.pool.lending.get(slot) is message and not (answer and has_unfinished(answer)):
        execution.pool.take_back(slot)
    return answer
