"""Run fewer tasks at once while the system refuses new processes (`ulimit -u`), or leave if none can run."""

import asyncio
import math
from collections.abc import Callable

from workyard.model.errors import WorkyardError, say
from workyard.system.process_limit import too_many

_PAUSE_S = 0.5
"""For processes that are ending to be gone."""
_THROTTLED_S = 600.0
_MOST_REFUSALS = 20


class Throttle:
    def __init__(self, on_eased: Callable[[], None], give_up: Callable[[WorkyardError], None]) -> None:
        self.most_tasks: float = math.inf
        self.refusals = 0
        """Of a lone task, since any task last ran."""
        self._on_eased, self._give_up = on_eased, give_up
        self._timer: asyncio.TimerHandle | None = None

    def on_refused(self, busy: int) -> None:
        """`busy` counts the refused task too. Halving it leaves room for what the tasks start themselves."""
        if not self.most_tasks:
            return
        if self._timer:
            self._timer.cancel()
        else:
            error = too_many()
            say(f"{error.args[0]}, so fewer tasks will run at once\n  next: {error.hint}")
        self.refusals += busy == 1
        if self.refusals >= _MOST_REFUSALS:
            self._give_up(too_many())
        self.most_tasks = 0
        self._timer = asyncio.get_running_loop().call_later(_PAUSE_S, self._allow, max(1, busy // 2))

    def _allow(self, most_tasks: float) -> None:
        self.most_tasks = most_tasks
        if most_tasks < math.inf:
            self._timer = asyncio.get_running_loop().call_later(_THROTTLED_S, self._allow, math.inf)
        self._on_eased()
