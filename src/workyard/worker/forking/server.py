"""The process from which slots and their templates are forked, and which answers for all that they start.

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

from workyard.worker.forking.templates.blueprint import Blueprint
from workyard.worker.forking.templates.table import PendingFork, Templates
from workyard.worker.machine import disk, process_tree, uptime
from workyard.worker.machine.workspace import MARK, Workspace
from workyard.worker.task import process, progress_file
from workyard.worker.task.fork_messages import (
    ENDING_LIMIT_S,
    Died,
    End,
    EndTemplates,
    Fork,
    Forked,
    Lease,
    Terminate,
    ToForkServer,
)

_SURVIVED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
"""A batch system may signal every process of a job. The worker decides what follows."""
_JUST_NOW_S = 2.0
_FIRST_RECHECK_S, _LAST_RECHECK_S = 0.002, 0.2
_decode_blueprint = msgspec.msgpack.Decoder(Blueprint).decode
_decode = msgspec.msgpack.Decoder(ToForkServer).decode


class _Slot(NamedTuple):
    number: int
    progress_fd: int


class ForkServer:
    def __init__(self, link: socket.socket, workspace: Workspace) -> None:
        self._link = link
        self._workspace = workspace
        self._slots: dict[int, _Slot] = {}
        self._outbox: deque[bytes] = deque()
        self._lease = math.inf
        self._alarm = uptime.Alarm()
        self._recheck_s = _FIRST_RECHECK_S
        self._suspended: set[int] = set()
        self._child_ended, self._wakeup = process_tree.watch_children()
        self._poller = select.poll()
        self._templates = Templates(workspace, self._poller, self._fork, self._on_born)
        self._ending: dict[int, bool] = {}
        """The slots that are to end, by number, and whether gently."""
        self._terminated_at = -math.inf
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def serve(self) -> None:
        """Until the worker has gone."""
        poller = self._poller
        poller.register(self._child_ended, select.POLLIN)
        poller.register(self._alarm.descriptor, select.POLLIN)
        while True:
            poller.register(self._link, select.POLLIN | (select.POLLOUT if self._outbox else 0))
            for descriptor, events in poller.poll():
                if descriptor == self._alarm.descriptor:
                    continue
                if descriptor == self._child_ended:
                    self._clean_up()
                elif descriptor != self._link.fileno():
                    self._templates.hear(descriptor)
                elif events == select.POLLOUT:
                    # The worker may have gone, with its last words still to be read.
                    with contextlib.suppress(ConnectionError):
                        self._link.send(self._outbox.popleft())
                elif not self._obey():
                    return
            self._start_stranded()
            self._keep_lease()

    def wait_for_endings(self) -> None:
        """Once the worker has gone, wait for the slots that are closing their files, and end the rest."""
        until = min(self._lease, uptime.now() + ENDING_LIMIT_S)
        while gentle := {pid for pid, slot in self._slots.items() if self._ending.get(slot.number)}:
            process_tree.end_descendants(spare=gentle)
            if not select.select([self._child_ended], [], [], max(0.0, until - uptime.now()))[0]:
                return
            self._clean_up()

    def _obey(self) -> bool:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._link, 1024, 3)
        except ConnectionResetError:
            return True  # The worker left messages unread. Its own are still to be had.
        if not data:
            return False
        message = _decode(data)
        if isinstance(message, Lease):
            self._lease = message.until
        elif isinstance(message, Fork):
            request, blueprint = PendingFork(message.number, *descriptors[:2]), None
            for descriptor in descriptors[2:]:
                with open(descriptor, "rb") as file:
                    file.seek(0)
                    blueprint = _decode_blueprint(file.read())
            self._start(request, message.functions, blueprint)
        elif isinstance(message, EndTemplates):
            self._templates.end_idle()
        elif isinstance(message, Terminate):
            self._terminate(message)
        else:
            self._end(message)
        return True

    def _start(self, request: PendingFork, functions: bool, blueprint: Blueprint | None) -> None:
        runner = process.runner_class(functions)
        try:
            if blueprint and self._templates.take(request, blueprint):
                return
            pid = self._fork()
        except OSError as error:
            self._refuse(
                request, f"cannot start a process: {error.strerror}", isinstance(error, BlockingIOError)
            )
            return
        if not pid:
            process.main(runner, self._workspace, *request)
        self._on_born(request, pid)

    def _fork(self) -> int:
        """The child is left with nothing of the fork server's, but for the request in hand."""
        gc.freeze()
        if pid := os.fork():
            return pid
        process_tree.die_with_parent()
        signal.set_wakeup_fd(-1)
        os.close(self._wakeup)
        for number in (*_SURVIVED, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        inherited = [*(slot.progress_fd for slot in self._slots.values()), *self._templates.descriptors()]
        for descriptor in (self._link.detach(), self._child_ended, self._alarm.descriptor, *inherited):
            os.close(descriptor)
        return 0

    def _on_born(self, request: PendingFork, pid: int) -> None:
        os.close(request.orders)
        self._slots[pid] = _Slot(request.number, request.progress_fd)
        self._tell(Forked(request.number, pid))
        if self._ending.get(request.number) is False:
            os.kill(pid, signal.SIGKILL)

    def _refuse(self, request: PendingFork, reason: str, over_process_limit: bool = False) -> None:
        os.close(request.orders)
        os.close(request.progress_fd)
        self._ending.pop(request.number, None)
        self._tell(Died(request.number, 0, reason, over_process_limit))

    def _on_sigterm(self, *_: object) -> None:
        self._terminated_at = uptime.now()

    def _pid_of(self, number: int) -> int:
        return next((pid for pid, slot in self._slots.items() if slot.number == number), 0)

    def _terminate(self, request: Terminate) -> None:
        """If this process has had the signal, so has the whole job. A second one could abort a save."""
        if not (pid := self._pid_of(request.number)) or uptime.now() < self._terminated_at + _JUST_NOW_S:
            return
        if request.functions:
            os.kill(pid, signal.SIGTERM)
            return
        # A shell runs its trap only after its child, so no child may start unseen.
        stopped = process_tree.stop_at_once([pid])
        below = [process.pid for process in process_tree.descendants(pid, process_tree.census())]
        process_tree.send(below, signal.SIGTERM)
        if pid not in self._suspended:
            process_tree.send({*stopped, *below}, signal.SIGCONT)

    def _end(self, request: End) -> None:
        pid = self._pid_of(request.number)
        if pid or self._templates.awaits(request.number):
            self._ending[request.number] = request.gently
        if pid and not request.gently:
            if pid in self._suspended:
                # Before a later lease can wake them.
                self._signal({pid}, signal.SIGKILL)
            os.kill(pid, signal.SIGKILL)

    def _clean_up(self) -> None:
        os.read(self._child_ended, 4096)
        dead, strays = [], False
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                strays = True
                self._templates.bury(ended[0])
                if slot := self._slots.pop(ended[0], None):
                    os.close(slot.progress_fd)
                    self._suspended.discard(ended[0])
                    self._ending.pop(slot.number, None)
                    dead.append(Died(slot.number, os.waitstatus_to_exitcode(ended[1])))
        if strays:
            process_tree.end_descendants(spare=self._slots.keys() | self._templates.pids())
        for message in dead:
            self._tell(message)

    def _start_stranded(self) -> None:
        while self._templates.stranded:
            request, blueprint = self._templates.stranded.popleft()
            if blueprint:
                self._start(request, True, blueprint)
            else:
                self._refuse(
                    request, "Python does not start with its environment; the worker's log may say why"
                )

    def _keep_lease(self) -> None:
        before, self._suspended = self._suspended, set()
        if (left_s := self._lease - uptime.now()) > 0:
            self._recheck_s = _FIRST_RECHECK_S
        else:
            # Soon at first: whatever thaws a frozen job may wake its tasks just after they were stopped.
            left_s, self._recheck_s = self._recheck_s, min(2 * self._recheck_s, _LAST_RECHECK_S)
            self._suspended = {
                pid for pid, slot in self._slots.items() if progress_file.is_in_origin(slot.progress_fd)
            }
            process_tree.stop_at_once(self._suspended)
        self._alarm.ring_in(left_s)
        # Stopping them again catches any process that was forked as they were last stopped.
        self._signal(self._suspended, signal.SIGSTOP)
        self._signal(before - self._suspended, signal.SIGCONT)

    def _signal(self, slots: set[int], number: signal.Signals) -> None:
        children = process_tree.census() if slots else {}
        for pid in slots:
            process_tree.send(
                [pid, *(below.pid for below in process_tree.descendants(pid, children))], number
            )

    def _tell(self, message: Forked | Died) -> None:
        self._outbox.append(msgspec.msgpack.encode(message))


def main() -> None:
    workspace = Workspace(os.environb[MARK])
    link = socket.socket(fileno=int(sys.argv.pop()))
    link.set_inheritable(False)
    os.setsid()  # Here, since the posix_spawn of conda's Python cannot do it.
    os.chdir("/")
    process_tree.adopt_orphans()
    for number in _SURVIVED:
        signal.signal(number, lambda *_: None)
    try:
        fork_server = ForkServer(link, workspace)
        fork_server.serve()
        fork_server.wait_for_endings()
    finally:
        process_tree.end_descendants()
        disk.remove(workspace.root)
    os._exit(0)
