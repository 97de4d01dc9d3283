"""The process from which slots are forked, and which answers for all that they start.

It has one thread, holds no key and runs no task, so it outlives whatever goes wrong elsewhere. When
a slot dies it ends that slot's descendants. When the worker dies, however abruptly, it ends everything
and removes the workspace. When the worker's lease runs out, even because the worker itself is frozen,
it suspends the tasks in the submitter's directory.
"""

import contextlib
import gc
import math
import os
import select
import signal
import socket
import sys
from collections import deque
from typing import NamedTuple

import msgspec

from workyard.worker import disk, family, ledger, uptime
from workyard.worker.keeper_messages import Died, End, Fork, Forked, Lease, ToKeeper
from workyard.worker.slot import process
from workyard.worker.workspace import MARK, Workspace

_SURVIVED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
"""A batch system may signal every process of a job. The worker decides what follows."""
_FIRST_RECHECK_S, _LAST_RECHECK_S = 0.002, 0.2
_decode = msgspec.msgpack.Decoder(ToKeeper).decode


class _Slot(NamedTuple):
    number: int
    ledger: int


class Keeper:
    def __init__(self, link: socket.socket, workspace: Workspace) -> None:
        self._link = link
        self._workspace = workspace
        self._slots: dict[int, _Slot] = {}
        self._outbox: deque[bytes] = deque()
        self._lease = math.inf
        self._alarm = uptime.Alarm()
        self._recheck_s = _FIRST_RECHECK_S
        self._suspended: set[int] = set()
        self._child_ended = family.watch_children()

    def serve(self) -> None:
        """Until the worker has gone."""
        poller = select.poll()
        poller.register(self._child_ended, select.POLLIN)
        poller.register(self._alarm.descriptor, select.POLLIN)
        while True:
            poller.register(self._link, select.POLLIN | (select.POLLOUT if self._outbox else 0))
            for descriptor, events in poller.poll():
                if descriptor == self._alarm.descriptor:
                    continue
                if descriptor == self._child_ended:
                    self._bury()
                elif events == select.POLLOUT:
                    self._link.send(self._outbox.popleft())
                elif not self._obey():
                    return
            self._keep_lease()

    def _obey(self) -> bool:
        data, descriptors, _, _ = socket.recv_fds(self._link, 1024, 2)
        if not data:
            return False
        message = _decode(data)
        if isinstance(message, Lease):
            self._lease = message.until
        elif isinstance(message, Fork):
            self._fork(message, *descriptors)
        else:
            self._end(message)
        return True

    def _fork(self, request: Fork, orders: int, shared: int) -> None:
        runner = process.runner_class(request.functions)
        gc.freeze()
        try:
            pid = os.fork()
        except OSError as error:
            self._tell(Died(request.number, 0, f"cannot start a process: {error.strerror}"))
            os.close(shared)
        else:
            if not pid:
                self._become_slot()
                process.main(runner, self._workspace, request.number, orders, shared)
            self._slots[pid] = _Slot(request.number, shared)
            self._tell(Forked(request.number, pid))
        os.close(orders)

    def _become_slot(self) -> None:
        family.die_with_parent()
        os.close(signal.set_wakeup_fd(-1))
        for number in (*_SURVIVED, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        ledgers = (slot.ledger for slot in self._slots.values())
        for descriptor in (self._link.detach(), self._child_ended, self._alarm.descriptor, *ledgers):
            os.close(descriptor)

    def _end(self, request: End) -> None:
        for pid, slot in self._slots.items():
            if slot.number == request.number:
                if pid in self._suspended:
                    # Before a later lease can wake them.
                    self._signal({pid}, signal.SIGKILL)
                os.kill(pid, signal.SIGKILL)

    def _bury(self) -> None:
        os.read(self._child_ended, 4096)
        dead = []
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if slot := self._slots.pop(ended[0], None):
                    os.close(slot.ledger)
                    self._suspended.discard(ended[0])
                    dead.append(Died(slot.number, os.waitstatus_to_exitcode(ended[1])))
        if dead:
            family.end_descendants(spare=self._slots)
        for message in dead:
            self._tell(message)

    def _keep_lease(self) -> None:
        before, self._suspended = self._suspended, set()
        if (left_s := self._lease - uptime.now()) > 0:
            self._recheck_s = _FIRST_RECHECK_S
        else:
            # Soon at first: whatever thaws a frozen job may wake its tasks just after they were stopped.
            left_s, self._recheck_s = self._recheck_s, min(2 * self._recheck_s, _LAST_RECHECK_S)
            self._suspended = {pid for pid, slot in self._slots.items() if ledger.is_in_origin(slot.ledger)}
            family.stop_at_once(self._suspended)
        self._alarm.ring_in(left_s)
        # Stopping them again catches any process that was forked as they were last stopped.
        self._signal(self._suspended, signal.SIGSTOP)
        self._signal(before - self._suspended, signal.SIGCONT)

    def _signal(self, slots: set[int], number: signal.Signals) -> None:
        children = family.census() if slots else {}
        for pid in slots:
            family.send([pid, *(below.pid for below in family.descendants(pid, children))], number)

    def _tell(self, message: Forked | Died) -> None:
        self._outbox.append(msgspec.msgpack.encode(message))


def main() -> None:
    workspace = Workspace(os.environb[MARK])
    link = socket.socket(fileno=int(sys.argv.pop()))
    link.set_inheritable(False)
    os.setsid()  # Here, since the posix_spawn of conda's Python cannot do it.
    os.chdir("/")
    family.adopt_orphans()
    for number in _SURVIVED:
        signal.signal(number, lambda *_: None)
    try:
        with contextlib.suppress(ConnectionError):
            Keeper(link, workspace).serve()
    finally:
        family.end_descendants()
        disk.remove(workspace.root)
    os._exit(0)
