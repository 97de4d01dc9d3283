"""Only the main loop takes turns, and other code can wait for one."""

import asyncio

import pytest

from workyard.manager.run.loop import MainLoop
from workyard.model.errors import BadInput
from workyard.model.policy import Policy
from workyard.model.steering import CancelTasks
from workyard.model.task import Spec, Task
from workyard.scheduler import Scheduler, events


def loop_with_tasks(*ids):
    """With the list that the ids of finished tasks go to."""
    finished = []
    loop = MainLoop(Scheduler(Policy()), lambda actions, now: finished.extend(r.id for r in actions.finished))
    loop.tell(events.Submitted(Spec(id=1, category="c"), [Task(key, 1, b"") for key in ids]))
    return loop, finished


def test_a_waiter_sees_the_effects_of_what_an_earlier_waiter_told():
    async def main():
        loop, finished = loop_with_tasks(1, 2)
        loop.tell(CancelTasks([1]))
        assert finished == []
        first, _, last = await asyncio.gather(
            loop.after_turn(finished.copy),
            loop.after_turn(lambda: loop.tell(CancelTasks([2]))),
            loop.after_turn(finished.copy),
        )
        assert (first, last) == ([1], [1, 2])

    asyncio.run(main())


def test_a_waiters_error_is_its_own():
    async def main():
        loop, _ = loop_with_tasks(1)
        with pytest.raises(ZeroDivisionError):
            await loop.after_turn(lambda: 1 / 0)
        assert not loop.ended.done()

    asyncio.run(main())


def test_a_stop_passes_on_the_last_results_and_keeps_its_first_reason():
    async def main():
        loop, finished = loop_with_tasks(1)
        loop.tell(CancelTasks([1]))
        loop.stop(error := BadInput("first"))
        loop.stop(BadInput("second"), release=True)
        await loop.finish()
        assert (finished, loop.error, loop.releasing) == ([1], error, False)

    asyncio.run(main())
