"""How soon the waiting tasks should be cleared, which sets how many slots short tasks deserve."""

import math

from workyard.factory.planner import CLEAR_WITHIN_S
from workyard.factory.view import ManagerView

_FED_LATELY_S = 30.0


class ClearingTime:
    def __init__(self) -> None:
        self._last = ManagerView()
        self._fed_at = -math.inf
        self._moved_at = -math.inf

    def see(self, view: ManagerView, now: float) -> None:
        if view.submitted != self._last.submitted:
            self._fed_at = now
        if view.settled != self._last.settled or not any(workload.running for workload in view.workloads):
            self._moved_at = now
        self._last = view

    def clear_within_s(self, queue_delay_s: float, now: float) -> float:
        expected_s = max((workload.run_s or 0 for workload in self._last.workloads), default=0)
        if now - self._moved_at > CLEAR_WITHIN_S + 3 * expected_s:
            return 0.0  # the running tasks are not the short ones that they were taken for
        if now - self._fed_at < _FED_LATELY_S:
            return CLEAR_WITHIN_S  # a program that feeds tasks through a window has more than it shows
        # A worker that arrives to less work than it queued for spends most of its life half empty.
        return max(CLEAR_WITHIN_S, 2 * queue_delay_s)
