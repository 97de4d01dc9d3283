"""The one heap of things to do later. Nothing is cancelled: each callback checks that it still applies.

Timers fire only inside a step, in order of time and then of setting, so a replay fires them alike.
"""

import heapq
import itertools
from collections.abc import Callable
from typing import Any


class Timers:
    def __init__(self) -> None:
        self.heap: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def at(self, when: float, call: Callable[..., object], *arguments: Any) -> None:
        heapq.heappush(self.heap, (when, next(self._order), call, arguments))

    def fire(self, now: float) -> None:
        while self.heap and self.heap[0][0] <= now:
            _, _, call, arguments = heapq.heappop(self.heap)
            call(*arguments)
