"""A child's future. Any sign that the task waits for it makes the task lend its cores."""

from typing import TYPE_CHECKING, Any, Protocol

from workyard.client.future import Future, Owner, Value


class Waiter(Owner, Protocol):
    def wait_for(self, future: "ChildFuture[Any]") -> None: ...
    def watch(self) -> None: ...


class ChildFuture(Future[Value]):
    owner: Waiter
    key: bytes

    if not TYPE_CHECKING:

        @property
        def _waiters(self):
            """`wait` and `as_completed` reach this before they block."""
            self.done()
            return self._watched().waiters

    def is_settled(self) -> bool:
        return super().done()

    def done(self) -> bool:
        if not (is_done := super().done()):
            self.owner.watch()
        return is_done

    def _wait(self, timeout: float | None) -> None:
        if timeout is None:
            self.owner.wait_for(self)
        if self._state != "FINISHED":
            super()._wait(timeout)
