"""A session's hold on its manager: start it or dial it, greet it, and do so again when it is lost."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from workyard.client.launch import LocalWorker, OwnManager, unasked_cores
from workyard.client.session.sender import receive
from workyard.model.errors import Unreachable, WorkyardError
from workyard.model.settings import ManagerSettings
from workyard.system.process_limit import require_room
from workyard.wire.framing import frame
from workyard.wire.messages import Notice, Open, Opened, Refusal, ToClient

_REDIAL_MINUTES = 15
_RESTARTS_IN_A_ROW = 5
_CLIENT_THREADS, _MANAGER_THREADS, _WORKER_PROCESSES = 6, 7, 7
"""What each needs to run one task at a time."""


class Reconnector:
    def __init__(
        self, manager: ManagerSettings | str, greeting: Open, catalog: str | None, say: Callable[[str], None]
    ) -> None:
        self.link: socket.socket
        self.incoming: Iterator[tuple[ToClient, int]]
        self.own_manager = OwnManager(manager) if isinstance(manager, ManagerSettings) else None
        self.worker: LocalWorker | None = None
        self.restarts = 0
        """Since the last sign that the manager can do its work."""
        self.reads_journal = False
        """Whether a run's journal may stand in for a manager that has ended."""
        self._target = manager if isinstance(manager, str) else ""
        self._greeting, self._catalog, self._say = greeting, catalog, say

    def open(
        self, local_cores: int | str | None, flags: Sequence[str], give_up: Callable[[Exception], None]
    ) -> Opened:
        """The local worker starts while the manager does."""
        require_room(
            _CLIENT_THREADS
            + _MANAGER_THREADS * bool(self.own_manager)
            + _WORKER_PROCESSES * bool(local_cores)
        )
        self._connect()
        try:
            if local_cores:
                cores = unasked_cores(self._say) if local_cores == "auto" else local_cores
                flags = [*flags, "--cores", str(cores)] if cores else flags
                locate = self.own_manager.address if self.own_manager else lambda: self._target
                may_detach = not self.own_manager or bool(self.own_manager.settings.directory)
                is_alone = bool(self.own_manager and self.own_manager.settings.private)
                self.worker = LocalWorker(locate, list(flags), give_up, may_detach, is_alone)
            return self._greet_or_read_journal()
        except BaseException:
            self.release()
            raise

    def reopen(self, closing: threading.Event) -> Opened:
        if self.own_manager:
            self._say(f"the manager died (exit status {self.own_manager.wait()}); starting it again")
        else:
            self._say(f"lost the connection to {self._target}; trying again for {_REDIAL_MINUTES} minutes")
        deadline, pause_s = time.monotonic() + 60 * _REDIAL_MINUTES, 0.05
        while not closing.is_set():
            self.link.close()
            self.restarts += 1
            if self.own_manager and self.restarts > _RESTARTS_IN_A_ROW:
                raise Unreachable(f"the manager died {_RESTARTS_IN_A_ROW} times in a row")
            try:
                self._connect()
                if self.worker:
                    self.worker.follow_manager()
                return self._greet()
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
            closing.wait(pause_s := min(2 * pause_s, 5))
        raise WorkyardError("the session is closed")

    def cut(self) -> None:
        with contextlib.suppress(OSError):
            self.link.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        """Wait for the processes that were started here to exit."""
        self.link.close()
        if self.worker:
            self.worker.stop()
        if self.own_manager:
            self.own_manager.wait()
        if self.worker:
            self.worker.wait()

    def detach(self) -> None:
        """Leave the manager and the local worker running."""
        if self.worker:
            self.worker.detach()
        if self.own_manager:
            self.own_manager.detach()
        self.worker = self.own_manager = None

    def disown(self) -> None:
        """A forked child's copies would keep the manager and the worker alive after the program's end."""
        self.link.close()
        if self.worker:
            self.worker.let_go()

    def _connect(self) -> None:
        if self.own_manager:
            self.link = self.own_manager.start()
        else:
            from workyard.client.session.ended_run import reach

            self._greeting.name, self.link = reach(self._target, self._catalog, self._fallback)

    @property
    def _fallback(self) -> Literal["none", "finished", "any"]:
        return "none" if not self.reads_journal else "any" if self._greeting.session is None else "finished"

    def _greet_or_read_journal(self) -> Opened:
        """A detached run may end between taking the connection and answering."""
        try:
            return self._greet()
        except Unreachable:
            if not self.reads_journal:
                raise
        self.link.close()
        self._connect()
        return self._greet()

    def _greet(self) -> Opened:
        with contextlib.suppress(OSError):
            self.link.sendall(frame(self._greeting), socket.MSG_NOSIGNAL)
        self.incoming = receive(self.link)
        for message, _ in self.incoming:
            if isinstance(message, Opened):
                self._greeting.session, self._greeting.run = message.session, message.run.run
                return message
            if isinstance(message, Refusal):
                raise message.error()
            if isinstance(message, Notice):
                self._say(message.text)
        raise Unreachable("the manager ended before it answered")
