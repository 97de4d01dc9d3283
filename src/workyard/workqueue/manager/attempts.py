"""The attempts that one stock worker has been given, until each ends.

The protocol cannot take back a task that may not have started. So prefetched tasks wait here, and each
goes to the worker as soon as there is sure to be room for it.
"""

import asyncio
import functools
import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection

from workyard.model.errors import BadInput
from workyard.model.resources import Allocation, FreeResources, Resources
from workyard.model.result import Outcome, Result, failure
from workyard.model.units import show_duration
from workyard.wire.messages import Done, FromWorker, Running
from workyard.workqueue.manager.attempt import StockAttempt
from workyard.workqueue.manager.remote_cache import RemoteCache
from workyard.workqueue.wire import orders
from workyard.workqueue.wire.reports import Report
from workyard.workqueue.wire.stream import Stream

_RUNNING_S = 0.1
_GATHER_S = 0.01
"""While tasks are waiting here, results are gathered for this long, which spares the manager most turns."""
_SPARE_IDS = 1 << 30


class Attempts:
    def __init__(
        self, stream: Stream[Report], remote_cache: RemoteCache, tell: Callable[[FromWorker], None]
    ) -> None:
        self.is_foreman = False
        self.by_id: dict[int, StockAttempt] = {}
        self.by_number: dict[int, StockAttempt] = {}
        """These two hold those that the worker has been sent."""
        self.killed: set[int] = set()
        """Numbers that a batch of results on its way may still use."""
        self._loop, self._stream, self._remote_cache, self._tell = (
            asyncio.get_running_loop(),
            stream,
            remote_cache,
            tell,
        )
        self._waiting: deque[StockAttempt] = deque()
        self._total, self._free = Resources(), FreeResources(Resources())
        self._shapes: Counter[Allocation] = Counter()
        self._watching = 0
        self._serials = itertools.count()
        self._results: list[Result] = []
        self._fresh: list[StockAttempt] = []

    def resize(self, total: Resources) -> None:
        self._free.take(self._total.minus(total), 1)
        self._total = total

    def add(self, attempts: list[StockAttempt]) -> None:
        self._waiting += attempts
        self.advance()

    def advance(self) -> None:
        while self._waiting and (not self.by_id or self._free.count(self._waiting[0].allocation)):
            self._start(self._waiting.popleft())

    def anticipate(self) -> None:
        """The worker has news. If that can only be of an attempt's end, fill its room before asking whose."""
        if self._waiting and self.by_id and not self.killed and not self.is_foreman and not self._watching:
            wants = self._waiting[0].allocation
            if self._shapes.keys() == {wants} and min(self._free.units.values()) >= 0:
                self._start(self._waiting.popleft())

    def recall(self, ids: Collection[int]) -> None:
        for attempt in self._withdraw(set(ids)):
            self.report(failure(attempt.task.id, attempt.task.attempt, Outcome.RETURNED, ""))
        self.advance()

    def kill(self, ids: Collection[int]) -> None:
        self._withdraw(set(ids))
        for task_id in self.by_id.keys() & ids:
            self._stop(self.by_id[task_id])
        self.advance()

    def forget(self, attempt: StockAttempt) -> None:
        """It has ended, and its room is free."""
        del self.by_id[attempt.task.id], self.by_number[attempt.number]
        self._count(attempt, -1)
        if attempt.timer:
            attempt.timer.cancel()

    def clear(self, attempt: StockAttempt) -> None:
        """Have the worker drop all that it holds for an attempt."""
        self._stream.send(orders.KillTask(attempt.number))
        for name in {wanted.cached for wanted in attempt.wanted}:
            self._stream.send(orders.Unlink(name))
        for cached in attempt.inputs:
            self._remote_cache.release(cached)

    def report(self, result: Result) -> None:
        if not self._waiting:
            self._loop.call_soon(self.flush)
        elif not self._results:
            self._loop.call_later(_GATHER_S, self.flush)
        self._results.append(result)

    def flush(self) -> None:
        if results := self._results:
            self._results = []
            self._tell(Done(results))

    def close(self) -> None:
        self._waiting.clear()
        for attempt in list(self.by_id.values()):
            self.forget(attempt)
        self.flush()

    def _withdraw(self, ids: set[int]) -> list[StockAttempt]:
        taken = [attempt for attempt in self._waiting if attempt.task.id in ids]
        if taken:
            self._waiting = deque(attempt for attempt in self._waiting if attempt.task.id not in ids)
        return taken

    def _count(self, attempt: StockAttempt, sign: int) -> None:
        has, extra = attempt.allocation, attempt.task.extra
        self._shapes[has] += sign
        if not self._shapes[has]:
            del self._shapes[has]
        if extra and any(output.watch for output in extra.outputs or ()):
            self._watching += sign
        self._free.take(has, sign)

    def _start(self, attempt: StockAttempt) -> None:
        serial, number = next(self._serials), attempt.task.id
        # Programs expect the sandbox `t.<id>`, but the worker's ids are 32 bits and have no attempt number.
        if not 0 < number < _SPARE_IDS or number in self.killed:
            number = _SPARE_IDS + serial % _SPARE_IDS
        attempt.number, attempt.sent_from = number, self._loop.time()
        self.by_id[attempt.task.id] = self.by_number[number] = attempt
        self._count(attempt, 1)
        try:
            block = attempt.describe(self._remote_cache, serial, foreman=self.is_foreman)
        except BadInput as error:
            self._fail(attempt, Outcome.STAGING, f"a stock worker cannot take it: {error}")
            return
        if self._stream.reads_disk:
            self._stream.send_from_disk(attempt.guarded(block, functools.partial(self._on_read, attempt)))
        else:
            self._stream.send(block)
            self._began(attempt)

    def _on_read(self, attempt: StockAttempt, sent: bool) -> None:
        """Called on the thread that has read the attempt's inputs."""
        if sent:
            self._loop.call_soon_threadsafe(self._began, attempt)
        else:
            self._loop.call_soon_threadsafe(
                self._abandon, attempt, Outcome.STAGING, "its inputs could not be sent"
            )

    def _began(self, attempt: StockAttempt) -> None:
        attempt.started_at = self._loop.time()
        # A stock worker misreads `wall_time`, and looks at the clock only every five seconds.
        if (limit_s := attempt.spec.timeout_s) and self._is_live(attempt):
            reason = f"ran past its time limit of {show_duration(limit_s)}"
            attempt.timer = self._loop.call_later(limit_s, self._abandon, attempt, Outcome.TIMEOUT, reason)
        if not self._fresh:
            self._loop.call_later(_RUNNING_S, self._announce)
        self._fresh.append(attempt)

    def _announce(self) -> None:
        now = self._loop.time()
        ages = {one: now - one.started_at for one in self._fresh if self._is_live(one)}
        self._fresh = [one for one, age_s in ages.items() if age_s < _RUNNING_S / 2]
        if self._fresh:
            self._loop.call_later(_RUNNING_S, self._announce)
        if elapsed_s := {one.task.id: age_s for one, age_s in ages.items() if age_s >= _RUNNING_S / 2}:
            self.flush()
            self._tell(Running(elapsed_s))

    def _is_live(self, attempt: StockAttempt) -> bool:
        return self.by_number.get(attempt.number) is attempt

    def _abandon(self, attempt: StockAttempt, outcome: Outcome, reason: str) -> None:
        if self._is_live(attempt):
            self._fail(attempt, outcome, reason)
            self.advance()

    def _fail(self, attempt: StockAttempt, outcome: Outcome, reason: str) -> None:
        self._stop(attempt)
        attempt.fail(outcome, reason)
        attempt.result.run_s = self._loop.time() - attempt.started_at if attempt.started_at else 0.0
        self.report(attempt.result)

    def _stop(self, attempt: StockAttempt) -> None:
        self.killed.add(attempt.number)
        self.forget(attempt)
        self.clear(attempt)
