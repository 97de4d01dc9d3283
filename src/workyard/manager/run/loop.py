"""The manager's main loop: its clock, the scheduler's turns, the background work, and the end of all three.

A *turn* is one step of the scheduler, and the carrying out of the actions that it returns. Other code never
takes one, since that would deliver results and start tasks in the middle of whatever it was doing. It
`tell`s the scheduler an event, and one turn follows for all the events that arrived together. Code that
must come after their effects waits for that turn:

    loop.tell(CancelTasks(ids))
    await loop.after_turn(say_goodbye)      # The cancelled tasks' results have been passed on.
"""

import asyncio
import math
import time
import traceback
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from workyard.model.errors import ProtocolError, WorkyardError
from workyard.model.status import ManagerTimes
from workyard.scheduler import Scheduler, events
from workyard.scheduler.actions import Actions
from workyard.system import threads

Value = TypeVar("Value")


class MainLoop:
    def __init__(self, scheduler: Scheduler, carry_out: Callable[[Actions, float], None]) -> None:
        self._asyncio = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._asyncio.create_future()
        self.error: WorkyardError | None = None
        self.releasing = False
        """Whether the run is over for the workers too. If not, they keep their tasks for a next manager."""
        self.times = ManagerTimes()
        self._scheduler, self._carry_out = scheduler, carry_out
        self._clock_offset = time.time() - time.monotonic()
        self._is_turn_due = self._is_stopping = False
        self._after_turn: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf
        self._background: set[asyncio.Task[None]] = set()

    def now(self) -> float:
        """Seconds since the epoch, by a clock that nobody can set back."""
        return time.monotonic() + self._clock_offset

    def tell(self, event: events.Event) -> int | None:
        """Give the scheduler an event, and see that a turn follows."""
        self.wake()
        return self._scheduler.handle(event, self.now())

    def wake(self) -> None:
        """See that a turn follows, once the messages that have already arrived are handled."""
        if not self._is_turn_due:
            self._is_turn_due = True
            self._asyncio.call_soon(self._turn)

    async def after_turn(self, function: Callable[[], Value]) -> Value:
        """Call `function` at a moment when every event so far has had its turn."""
        answer: asyncio.Future[Value] = self._asyncio.create_future()
        self._after_turn.append((function, answer))
        self.wake()
        return await answer

    def after(self, delay_s: float, function: Callable[[], object]) -> asyncio.TimerHandle:
        return self._asyncio.call_later(delay_s, function)

    async def on_thread(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """With `after`, this lets a part wait without asyncio, so that the simulator can drive it."""
        return await threads.shared.run(function, *arguments)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` in the background, until the loop ends. If it raises, so does the manager."""
        task = self._asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._on_background_done)

    def guarded(self, handle: Callable[[Any], None]) -> Callable[[Any], None]:
        """A message handler that ends the loop with a report if it meets a bug."""

        def guard(message: Any) -> None:
            try:
                handle(message)
            except ProtocolError:
                raise
            except Exception as error:
                self._on_bug(error)

        return guard

    def stop(self, error: WorkyardError | None = None, *, release: bool = False) -> None:
        """End after one more turn. The first error is kept, even if it comes while the manager is ending."""
        self.error = self.error or error
        if not self._is_stopping:
            self._is_stopping, self.releasing = True, release
            self.wake()

    async def finish(self) -> None:
        """Stop, and cancel the background work."""
        self.stop()
        await asyncio.wait([self.ended])
        left = set(self._background)
        while left:
            # Before Python 3.12, `wait_for` drops a cancellation that comes together with its result.
            for task in left:
                task.cancel()
            _, left = await asyncio.wait(left, timeout=1.0)

    def _turn(self) -> None:
        self._is_turn_due = False
        if self.ended.done():
            return
        try:
            self._carry_out(self._scheduler.step(now := self.now()), now)
            self._set_alarm(now)
        except Exception as error:
            self._on_bug(error)
            return
        self.times.send_s += self.now() - now
        if self._is_stopping:
            self.ended.set_result(None)
        elif self._after_turn:
            self._call_waiters()

    def _call_waiters(self) -> None:
        # If one of them tells an event, the others wait for that one's turn too.
        while self._after_turn and not self._is_turn_due:
            function, answer = self._after_turn.popleft()
            if not answer.cancelled():
                try:
                    answer.set_result(function())
                except Exception as error:
                    answer.set_exception(error)

    def _set_alarm(self, now: float) -> None:
        # An alarm that is early costs one empty turn, which is cheaper than moving it on every turn.
        deadline = self._scheduler.next_deadline()
        if deadline is not None and deadline < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = deadline
            self._alarm = self._asyncio.call_later(max(deadline - now, 0.001), self._on_alarm)

    def _on_alarm(self) -> None:
        self._alarm, self._alarm_at = None, math.inf
        self.wake()

    def _on_background_done(self, task: "asyncio.Task[None]") -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_bug(error)

    def _on_bug(self, error: BaseException) -> None:
        """End with no further turn: the state may be wrong now, and going on could hang the run."""
        if not self.ended.done():
            report = "".join(traceback.format_exception(error))
            self.error = self.error or WorkyardError(f"the manager met an internal error:\n{report}")
            self._is_stopping, self.releasing = True, False
            self.ended.set_result(None)
