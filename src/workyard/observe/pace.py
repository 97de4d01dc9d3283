"""How fast a run goes, and how long the rest will take."""

from collections import deque

from workyard.model.units import show_duration

_LEAST_WINDOW_S = 30.0
_LEAST_TASKS = 50


class Pace:
    """The rate over the latest fifth of the run. Long tasks end in waves, so a short window would swing."""

    def __init__(self, started_at: float) -> None:
        self._started_at = started_at
        self._points = deque([(started_at, 0)])
        self._latest = (started_at, 0)

    def note(self, at: float, ended: int) -> None:
        """`ended` counts the tasks that have run so far, and no reused ones."""
        points, self._latest = self._points, (at, ended)
        if ended < points[-1][1]:
            points.clear()
        window_s = max(_LEAST_WINDOW_S, (at - self._started_at) / 5)
        if not points or at - points[-1][0] >= window_s / 100:
            points.append(self._latest)
        while len(points) > 1 and at - points[1][0] >= window_s and ended - points[1][1] >= _LEAST_TASKS:
            points.popleft()

    @property
    def per_s(self) -> float:
        (then, before), (now, ended) = self._points[0], self._latest
        return (ended - before) / (now - then) if now > then else 0.0

    def left_s(self, remaining: int) -> float | None:
        return remaining / self.per_s if self.per_s and remaining else None

    def words(self, remaining: int) -> list[str]:
        """The rate and the time left, as far as they are known."""
        left_s = self.left_s(remaining)
        left = [] if left_s is None else [f"about {show_duration(max(1, float(f'{left_s:.2g}')))} left"]
        return [show_rate(self.per_s), *left] if self.per_s else []


def show_rate(per_s: float) -> str:
    unit, scale = ("s", 1) if per_s >= 1 else ("min", 60) if per_s >= 1 / 60 else ("h", 3600)
    amount = per_s * scale
    return f"{amount:,.0f}/{unit}" if amount >= 10 else f"{amount:.2g}/{unit}"
