"""How far a long input is submitted ahead of its results.

A window keeps every worker busy, and bounds the memory of the client and the manager. Tasks in
`Session.held` take no place in it: their results wait for a verdict that only later tasks can bring.
"""

import time

from workyard.client.session.session import Session
from workyard.model.status import Snapshot
from workyard.wire.messages import Ask
from workyard.wire.requests import Expect, GetStatus

_LEAST_TASKS = 10_000
STATUS_S = 1.0


class Window:
    """Its size follows the pool, unless it is `fixed`."""

    def __init__(self, session: Session, fixed: int | None = None) -> None:
        self.cores = 1
        self.fixed = fixed
        self._session = session
        self._status_due = time.monotonic() + STATUS_S / 5
        self._left: int | None = 0

    @property
    def size(self) -> int:
        return self.fixed or max(_LEAST_TASKS, 4 * self.cores)

    def poll(self, at_once: bool = False) -> Snapshot | None:
        """The run's status, if it was time to ask for it."""
        if not at_once and time.monotonic() < self._status_due:
            return None
        snapshot: Snapshot = self._session.ask(GetStatus(workers=False), Snapshot)
        self.cores, self._status_due = max(1, int(snapshot.pool.total.cores)), time.monotonic() + STATUS_S
        return snapshot

    def expect(self, tasks_left: int | None) -> None:
        """Tell the manager what lies beyond the window, so that its total and its time left are right.

        None says that there is more, of unknown length.
        """
        if tasks_left != self._left:
            self._left = tasks_left
            self._session.post(Ask(-1, Expect(tasks_left)))

    def abandon(self) -> None:
        """What was expected will not be submitted. It stays in the total, as not done."""
        if self._left or (self._left is None and self._session.run.lifetime == "served"):
            self._session.post(Ask(-1, Expect(0, abandoned=self._left or 0)))
            self._left = 0
