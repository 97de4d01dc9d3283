"""How fast a run goes, and how long the rest will take. Every display shows these figures.

Only time in which some task is on a worker counts, so a wait for the first worker does not lower the rate.
"""

from collections import deque

from workyard.model.status import Forecast, Snapshot
from workyard.model.units import count

_LEAST_WINDOW_S = 30.0
_LEAST_TASKS = 50
_LEAST_OVERDUE_S = 5.0


class Pace:
    """The rate over the latest fifth of the run. Long tasks end in waves, so a short window would swing."""

    def __init__(self, started_at: float) -> None:
        self._noted_at, self._was_busy = started_at, False
        self._busy_s = self._last_ending_s = 0.0
        self._ran = 0
        self._points = deque([(0.0, 0)])
        """Earlier values of `_busy_s` and `_ran`."""

    def note(self, at: float, ran: int, is_busy: bool) -> None:
        """`ran` counts the tasks that have run to their end."""
        points, busy_s = self._points, self._busy_s_at(at, ran)
        if ran != self._ran:
            self._last_ending_s = busy_s
        self._noted_at, self._was_busy, self._busy_s, self._ran = at, is_busy, busy_s, ran
        window_s = max(_LEAST_WINDOW_S, busy_s / 5)
        if busy_s - points[-1][0] >= window_s / 100:
            points.append((busy_s, ran))
        while len(points) > 1 and busy_s - points[1][0] >= window_s and ran - points[1][1] >= _LEAST_TASKS:
            points.popleft()

    def forecast(self, snapshot: Snapshot) -> Forecast:
        """It changes nothing, so the answer does not depend on who has asked before."""
        tasks, is_over = snapshot.tasks, snapshot.run.ended_at is not None
        busy_s = self._busy_s_at(snapshot.run.ended_at or snapshot.at, tasks.ran)
        then_s, ran_then = (0.0, 0) if is_over else self._points[0]
        per_s = (tasks.ran - ran_then) / (busy_s - then_s) if busy_s > then_s else 0.0
        if is_over:
            return Forecast(per_s=per_s or None)
        obstacle = _obstacle(snapshot)
        if per_s <= 0 or not tasks.on_workers:
            return Forecast(obstacle=obstacle)
        left_s = (tasks.unfinished + snapshot.tasks_left) / per_s
        # If none has ended in twice the time that all should have taken, those left are not like the rest.
        quiet_s = busy_s - self._last_ending_s if tasks.ran == self._ran else 0.0
        is_known = snapshot.is_total_known and not obstacle and quiet_s < max(_LEAST_OVERDUE_S, 2 * left_s)
        return Forecast(per_s=per_s, left_s=left_s if is_known else None, obstacle=obstacle)

    def _busy_s_at(self, at: float, ran: int) -> float:
        return self._busy_s + (max(0.0, at - self._noted_at) if self._was_busy or ran != self._ran else 0.0)


def _obstacle(snapshot: Snapshot) -> str:
    pool = snapshot.pool
    if snapshot.tasks.unfinished and not pool.connected:
        return "no worker"
    if snapshot.tasks.waiting and pool.unusable == pool.connected:
        return "no worker takes tasks"
    if unfit := sum(shape.waiting for shape in snapshot.demand if shape.unfit):
        return f"no worker fits {count(unfit, 'task')}"
    if held := sum(each.tasks.waiting for each in snapshot.categories if each.state != "open"):
        return f"{count(held, 'task')} held back by failures"
    return ""
