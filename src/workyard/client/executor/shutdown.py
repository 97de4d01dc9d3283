"""How an executor ends: by `shutdown`, by leaving its block, by being dropped, or with the program."""

import os
import sys
import threading
from collections.abc import Callable

from workyard.client.executor.futures_table import FuturesTable, on_own_thread
from workyard.model.errors import InUse, say
from workyard.model.units import count
from workyard.system.process_limit import start_thread

_open: "set[Shutdown]" = set()
_exiting = threading.Event()


class Shutdown:
    """Brings an executor's session to an end. It outlives an Executor that is dropped."""

    def __init__(self, table: FuturesTable) -> None:
        self._table = table
        self._lock = threading.Lock()
        self.last_looks: list[Callable[[], None]] = []
        """Called once every task has ended, while the manager can still be asked."""
        self.directory: bytes | None = None
        """That of the named run which it started."""
        _open.add(self)

    def begin(self) -> None:
        if self in _open and not self._table.draining:
            self._table.draining = True
            threading.Thread(target=self.finish, name="workyard-shutdown", daemon=True).start()

    def finish(self) -> None:
        if self not in _open:
            return
        self._table.draining = True
        self._table.next_turn()
        try:
            self._table.drain()
            self._table.end_calls()
            while self.last_looks:
                self.last_looks.pop()()
        except BaseException:
            self.cancel(running=True)
            self._close()
            raise
        if self._table.session.followed and not self.directory and not _exiting.is_set():
            start_thread(self._close_once_followed_end, "workyard-shutdown")
        else:
            self._close()

    def detach(self) -> None:
        if self in _open:
            self._table.detach()
            self._table.draining = True
            self._close()

    def _close_once_followed_end(self) -> None:
        """Nothing waits for other programs' tasks, but their futures work for as long as this one runs."""
        while True:
            turn = self._table.turn
            if not self._table.session.followed:
                break
            self._table.wait_past(turn)
        self._close()

    def leave(self, error: BaseException | None) -> None:
        """Ctrl-C and a failing `sys.exit` stop the tasks. Any other way out waits for them."""
        if self not in _open:
            return
        if isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and error.code):
            self._table.draining = True
            try:
                self._table.session.await_ended()
            finally:
                self.cancel(running=True)
                self._close()
            return
        if isinstance(error, Exception) and (left := sum(not f.done() for f in self._table.unfinished())):
            say(f"{type(error).__name__}: {error}\nwaiting for {count(left, 'task')}; Ctrl-C stops them")
        self.finish()

    def cancel(self, running: bool) -> None:
        for feeder in list(self._table.feeders):
            feeder.stop()
        self._table.cancel(f for f in self._table.unfinished() if running or not f.running())

    def _close(self) -> None:
        with self._lock:
            if self in _open:
                try:
                    self._table.close()
                finally:
                    _open.discard(self)


def end_if_idle(directory: bytes) -> None:
    """Make way for a new executor of that run, as when a notebook's cell is run again."""
    for ending in [it for it in list(_open) if it.directory == directory]:
        table = ending._table
        # A callback cannot wait for the end of its own executor.
        if table.feeders or on_own_thread() or not all(future.done() for future in table.unfinished()):
            raise InUse(
                f"this program's executor {table.session.run.name!r} still has unfinished tasks",
                hint="wait for them or cancel them, or choose another name",
            )
        ending.finish()


def _leave_all() -> None:
    _exiting.set()
    interactive = hasattr(sys, "ps1")
    for ending in list(_open):
        ending.leave(KeyboardInterrupt() if interactive else getattr(sys, "last_value", None))


# As concurrent.futures does: by the time of `atexit`, no thread can be started.
threading._register_atexit(_leave_all)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_open.clear)
