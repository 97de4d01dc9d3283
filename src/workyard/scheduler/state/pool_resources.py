"""A run's own resources, such as licences, which no worker offers and every worker's tasks share.

A task holds its amounts from when it is sent until it leaves its worker, so such tasks are never sent ahead.
If it leaves without a result, its process may still be there, and the amounts *linger*: until a moment after
that worker is heard from, or else for as long as a worker that is cut off takes to end such a task by itself.

For example, a run has two licences, and tasks 1 and 2 hold them. Task 1's worker is lost. Its next attempt
starts when task 2 ends, when that worker comes back, or 35 s later.
"""

from msgspec.structs import replace

from workyard.model.records import Lingering
from workyard.model.resources import FreeResources, Request, Resources
from workyard.model.task import CUT_OFF_GRACE_S, Spec
from workyard.scheduler.state.timers import Timers

KILL_S = 1.0
_SPECS_KEPT = 1024


class PoolResources:
    def __init__(self, total: Resources, timers: Timers, silence_s: float) -> None:
        self.total = total
        self.free = FreeResources(total)
        self.cut_off_s = silence_s + CUT_OFF_GRACE_S + 2 * KILL_S
        """A worker notices within `silence_s` that it is cut off, and then waits for its grace."""
        self.restarted_at = 0.0
        self.asked: set[str] = set()
        self.lingering: dict[object, tuple[str, Resources]] = {}
        """Each with the worker that may still be using it."""
        self._timers = timers
        self._marked: dict[int, tuple[Spec, Spec]] = {}

    def split(self, request: Request) -> tuple[Request, Resources | None]:
        """What a worker must give, and what the run must."""
        ours = {name: amount for name, amount in request.named if name in self.total.amounts}
        if not ours:
            return request, None
        self.asked.update(ours)
        return Request.of({**request.amounts, **dict.fromkeys(ours)}), Resources.of(ours)

    def hold(self, pooled: Resources | None, number: int) -> None:
        if pooled:
            self.free.take(pooled, number)

    def linger(self, lingering: Lingering) -> None:
        if pooled := self.split(Request.of(lingering.held.amounts))[1]:
            self.hold(pooled, 1)
            self.lingering[key := object()] = lingering.worker, pooled
            self._timers.at(lingering.until, self._let_go, key)

    def worker_heard(self, name: str, now: float) -> None:
        """Each of its attempts is now either counted again, or killed."""
        for key, (worker, _) in self.lingering.items():
            if worker == name:
                self._timers.at(now + KILL_S, self._let_go, key)

    def _let_go(self, key: object) -> None:
        if found := self.lingering.pop(key, None):
            self.hold(found[1], -1)

    def marked(self, spec: Spec) -> Spec:
        """As a worker is to see it. The same object each time, so that it is sent only once."""
        if (known := self._marked.get(spec.id)) is None or known[0] is not spec:
            if len(self._marked) >= _SPECS_KEPT:
                self._marked.clear()
            known = self._marked[spec.id] = spec, replace(spec, holds_pool_resource=True)
        return known[1]
