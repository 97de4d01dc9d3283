"""`map` over a window. A thread reads the input, so that input that blocks holds up no result.

In `for x in yard.map(f, itertools.count())`, the `Feeder` submits calls and queues their futures, and
`MapResults` takes them in order. The feeder pauses while too many tasks are unfinished, their arguments are
too large, or too many results are unread.
"""

import contextlib
import math
import operator
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, TimeoutError
from itertools import repeat
from typing import Any

from workyard.client.executor.futures_table import FEEDER_NAME, FuturesTable
from workyard.client.executor.map_watch import InputWatch, ItemWatch, Who
from workyard.client.future import Future, Value
from workyard.client.session.window import STATUS_S, Window
from workyard.client.submission.calling import MapCalls
from workyard.model.data import Blob
from workyard.model.errors import BadInput
from workyard.model.task import Task
from workyard.system.process_limit import start_thread

_WINDOW_BYTES = 256 << 20
_UNREAD_WINDOWS = 8
_HEAD_START_S = 2.0
_BLOCKED_S = 0.1
_STALLED_S = 0.5
"""Pickling an item may need a lock that the caller holds, such as that of a module which it is importing."""
_SLOW_INPUT_S = 0.005
"""A shorter wait for the input is not worth two checks."""


class Feeder:
    """Submits a map's calls while few enough are unfinished, and few enough results are unread."""

    def __init__(
        self, table: FuturesTable, calls: MapCalls, inputs: Iterable[Any], window: int | None
    ) -> None:
        self.unread: deque[Future[Any]] = deque()
        self.error: BaseException | None = None
        self.ended = self.closed = self._is_unbounded = False
        self.wanted = threading.Event()
        """Set when the reader has something to take. It clears this before it waits."""
        self.wanted.set()
        self.crowded = False
        self._table, self._calls = table, calls
        self._window = Window(table.session, window)
        self._in_flight: dict[int, int] = {}
        """The size of each task, by id. Its future would keep a result alive after it was read."""
        self._bytes = 0
        self._lock = threading.Lock()
        self._primed = threading.Event()
        # A copy is cheap, and the caller may go on to change a list.
        inputs = [tuple(each) if type(each) in (list, dict, set) else each for each in inputs]
        self._inputs = [iter(each) for each in inputs]
        self._sequences = inputs if all(type(each) in (tuple, range, repeat) for each in inputs) else None
        """The inputs, if reading them runs no code."""
        self.submitted = self.checked = 0
        """Counts of calls. The result of one that is not checked may come of a changed input."""
        self._watch: InputWatch | None = None
        self.items: ItemWatch | None = None

    def start(self) -> None:
        """An input that flows is read before this returns, up to a window, as the standard `map` would."""
        if self._sequences is None and not self._window.fixed:
            self._watch = InputWatch(self._inputs)
            self._watch.note_sent(self._calls.mapped_arrays())
        self._table.feeders.add(self)
        start_thread(self._run, FEEDER_NAME)
        # To watch a list's items costs more than to send them, so a list is given longer.
        patience_s, head_start_s = (_STALLED_S, math.inf) if self._sequences else (_BLOCKED_S, _HEAD_START_S)
        give_up_at, before = time.monotonic() + head_start_s, 0
        while not self._primed.wait(patience_s) and before < self.submitted and time.monotonic() < give_up_at:
            before = self.submitted
        if self._sequences and not (self.ended or self._window.fixed):
            self.items = ItemWatch([it for it in self._sequences if type(it) is tuple], self.submitted)
            self.items.check(self.submitted)
            repeats = [it for it in self._sequences if type(it) is repeat]
            self._watch = InputWatch(self.items.followed + repeats, runs_code=False)
        self.check(thorough=True, starts="program")
        self._sequences = None

    def check(self, thorough: bool = False, starts: Who | None = None, stops: Who | None = None) -> None:
        """Raises if the program has changed what the rest of the input depends on."""
        submitted = self.submitted
        if watch := self._watch:
            watch.check(thorough, starts, stops)
        self.checked = max(self.checked, submitted)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            futures = self._table.unfinished(self._in_flight)
        self.unread.clear()
        self._end()
        self._table.cancel(futures)

    def stop(self) -> None:
        """Read no more input. The results so far can still be taken, and then CancelledError is raised."""
        with self._lock:
            self.closed = True
        self.error = CancelledError("the executor was shut down before the map's input ended")
        self._end()

    def submit_rest(self) -> None:
        """Return once the whole input is submitted, whatever the window. Raises what reading it raised."""
        self._is_unbounded = True
        self._table.next_turn()
        while True:
            turn = self._table.turn
            if self.ended:
                break
            self._table.wait_past(turn)
        if self.error:
            raise self.error

    def drop_results(self) -> None:
        self.unread = deque(maxlen=0)
        self.make_room()

    def make_room(self) -> None:
        self.crowded = False
        self._table.next_turn()

    @property
    def unread_limit(self) -> int:
        return self._window.fixed or _UNREAD_WINDOWS * self._window.size

    def _run(self) -> None:
        call, enter, room = self._calls.make, self._table.enter, self._wait_for_room()
        try:
            for args in zip(*self._inputs, strict=False):
                handle = call(args)
                size = _size(handle.task)
                if watch := self._watch:
                    watch.note_sent(args)
                    if time.monotonic() > watch.due:
                        self.check()
                with self._lock:
                    if self.closed:
                        return
                    self.submitted += 1
                    self.unread.append(enter(handle))
                    self._in_flight[handle.id] = size
                if self.items and self.submitted >= self.items.due:
                    self.items.check(self.submitted)
                if not self.wanted.is_set():
                    self.wanted.set()
                room -= 1
                self._bytes += size
                if room <= 0 or self._bytes > _WINDOW_BYTES:
                    left = min(operator.length_hint(each, -1) for each in self._inputs)
                    self._window.expect(None if left < 0 else left)
                    self._primed.set()
                    self.check(stops="input")
                    if not (room := self._wait_for_room()):
                        return
                    self.check(starts="input")
            self._window.expect(0)
        except BaseException as error:
            self.error = error
        finally:
            self._finish_watch()
            self._window.abandon()
            self._end()

    def _finish_watch(self) -> None:
        """The input is read no further, so from now on the program may change what it likes."""
        try:
            if not self.closed:
                self.check(thorough=True)
                if self.items:
                    self.items.check(self.submitted)
            self._watch = None
        except BadInput as error:
            self.error = error

    def _end(self) -> None:
        self.ended = True
        self.wanted.set()
        self._primed.set()
        self._table.feeders.discard(self)
        self._table.next_turn()

    def _wait_for_room(self) -> int:
        """How many more to submit, or 0 once the map is closed."""
        table, unfinished, window = self._table, self._table.session.unfinished, self._window
        while not self.closed:
            turn, self.crowded = table.turn, True
            if self._is_unbounded:
                self._bytes = 0
                return window.size
            with self._lock:
                self._in_flight = {key: size for key, size in self._in_flight.items() if key in unfinished}
            self._bytes = sum(self._in_flight.values())
            active = len(self._in_flight) - len(table.session.held.intersection(self._in_flight))
            room = (window.size if self._bytes <= _WINDOW_BYTES else 2 * window.cores) - active
            unread_room = room if table.draining else self.unread_limit - len(self.unread)
            self.crowded = unread_room <= 0
            if min(room, unread_room) > 0:
                if min(room, unread_room) < active // 4:
                    # This pass took time in proportion to the window, so let more finish before the next.
                    time.sleep(active * 1e-6)
                return min(room, unread_room)
            window.poll()
            table.wait_past(turn, None if self.crowded else STATUS_S)
        return 0


def _size(task: Task | None) -> int:
    assert task
    if task.extra is None:
        return len(task.body)
    return len(task.body) + sum(
        part.size if isinstance(part, Blob) else len(part) for part in task.extra.parts
    )


class MapResults(Iterator[Value]):
    """What `map` returns. Closing it, or dropping it half read, cancels the rest."""

    def __init__(self, feeder: Feeder, timeout_s: float | None) -> None:
        self._feeder = feeder
        self._deadline = None if timeout_s is None else time.monotonic() + timeout_s
        self._taken = 0
        self._begun = self._is_checked = False

    def __next__(self) -> Value:
        feeder, self._begun = self._feeder, True
        try:
            future = feeder.unread.popleft() if feeder.unread else self._wait_for_next()
            if feeder.crowded and len(feeder.unread) <= feeder.unread_limit * 7 // 8:
                feeder.make_room()
            if future is not None:
                self._taken += 1
                if feeder.items and self._taken > feeder.items.checked:
                    feeder.items.check(feeder.submitted)
                if self._taken > feeder.checked or not self._is_checked:
                    feeder.check(thorough=not self._is_checked)
                    self._is_checked = True
                return future.result(self._deadline and self._deadline - time.monotonic())
        except BaseException as error:
            feeder.close()
            if isinstance(error, StopIteration):
                raise RuntimeError("the mapped function raised StopIteration") from error
            raise
        raise StopIteration

    def _wait_for_next(self) -> Future[Value] | None:
        feeder = self._feeder
        while True:
            feeder.wanted.clear()
            ended = feeder.ended
            if feeder.unread:
                return feeder.unread.popleft()
            if ended:
                error, feeder.error = feeder.error, None
                if error:
                    raise error
                return None
            if feeder.wanted.wait(_SLOW_INPUT_S):
                continue
            feeder.check(stops="program")
            if not feeder.wanted.wait(self._deadline and self._deadline - time.monotonic()):
                raise TimeoutError("the input of map gave nothing in time")
            feeder.check(starts="program")

    def close(self) -> None:
        self._feeder.close()

    def __del__(self) -> None:
        feeder = self._feeder
        if not feeder.closed and (feeder.unread or not feeder.ended):
            # The collector may have interrupted a thread that holds one of the locks these take.
            with contextlib.suppress(RuntimeError):
                feeder.closed = self._begun
                threading.Thread(target=feeder.close if self._begun else feeder.drop_results).start()
