"""The fork server's templates, and the requests for slots that wait on each."""

import contextlib
import select
import socket
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from workyard.worker.forking.templates import process
from workyard.worker.forking.templates.blueprint import Blueprint
from workyard.worker.machine import process_tree
from workyard.worker.machine.workspace import Workspace

_UNUSED_KEPT = 2
_decode = msgspec.msgpack.Decoder(process.SlotStarted).decode


class PendingFork(NamedTuple):
    """For one slot, with its two descriptors."""

    number: int
    orders: int
    progress_fd: int


@dataclass(eq=False)
class _Template:
    blueprint: Blueprint
    link: socket.socket
    waiting: deque[PendingFork] = field(default_factory=deque)
    """The first has been sent to it."""
    slots: set[int] = field(default_factory=set)
    go_between: int = 0
    """The latest, or zero if it has forked no slot."""


class Templates:
    """`fork` forks the fork server, and `on_born` is told each new slot's request and process id."""

    def __init__(
        self,
        workspace: Workspace,
        poller: "select.poll",
        fork: Callable[[], int],
        on_born: Callable[[PendingFork, int], None],
    ) -> None:
        self._workspace, self._poller, self._fork, self._on_born = workspace, poller, fork, on_born
        self.stranded: deque[tuple[PendingFork, Blueprint | None]] = deque()
        """The requests of dead templates, for the fork server to make again. None if that would be no use."""
        self._by_pid: dict[int, _Template] = {}
        self._unshared: set[Blueprint] = set()
        self._leaving: set[int] = set()
        """Templates and go-betweens that will soon exit, and until then may have a slot below them."""

    def pids(self) -> set[int]:
        return self._by_pid.keys() | self._leaving

    def descriptors(self) -> Iterator[int]:
        yield from (template.link.fileno() for template in self._by_pid.values())
        for request in self._requests():
            yield from (request.orders, request.progress_fd)

    def awaits(self, number: int) -> bool:
        return any(request.number == number for request in self._requests())

    def take(self, request: PendingFork, blueprint: Blueprint) -> bool:
        """False if the fork server can fork that slot itself."""
        if blueprint in self._unshared:
            blueprint = msgspec.structs.replace(blueprint, libraries=())
        if not blueprint.needs_template():
            return False
        alike = (template for template in self._by_pid.values() if template.blueprint == blueprint)
        template = next(alike, None) or self._start(blueprint)
        template.waiting.append(request)
        if len(template.waiting) == 1:
            self._ask(template)
        return True

    def hear(self, descriptor: int) -> None:
        for template in list(self._by_pid.values()):
            if template.link.fileno() == descriptor:
                self._receive(template)

    def bury(self, pid: int) -> None:
        """A child of the fork server has ended."""
        self._leaving.discard(pid)
        for template in self._by_pid.values():
            template.slots.discard(pid)
        if not (dead := self._by_pid.pop(pid, None)):
            return
        # A slot that it was forking has either reported by now, or will fail to and exit.
        dead.link.shutdown(socket.SHUT_RDWR)
        self._receive(dead)
        self._close(dead)
        if not dead.go_between and dead.blueprint.libraries:
            self._unshared.add(dead.blueprint)
        elif dead.go_between and process_tree.read_proc(dead.go_between, "stat"):
            self._leaving.add(dead.go_between)
        hopeless = not (dead.go_between or dead.blueprint.libraries)
        self.stranded += [(request, None if hopeless else dead.blueprint) for request in dead.waiting]

    def end_idle(self) -> None:
        self._unshared.clear()
        for pid in [pid for pid, template in self._by_pid.items() if not template.waiting]:
            self._end(pid)

    def _requests(self) -> Iterator[PendingFork]:
        yield from (request for request, _ in self.stranded)
        for template in self._by_pid.values():
            yield from template.waiting

    def _start(self, blueprint: Blueprint) -> _Template:
        unused = [pid for pid, template in self._by_pid.items() if not (template.waiting or template.slots)]
        for pid in unused[:-_UNUSED_KEPT]:
            self._end(pid)
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            if not (pid := self._fork()):
                ours.close()
                process.start(blueprint, self._workspace, theirs)
        ours.setblocking(False)
        self._poller.register(ours, select.POLLIN)
        self._by_pid[pid] = _Template(blueprint, ours)
        return self._by_pid[pid]

    def _ask(self, template: _Template) -> None:
        number, *descriptors = template.waiting[0]
        with contextlib.suppress(OSError):  # It has died, and `bury` will follow.
            socket.send_fds(template.link, [b"%d" % number], descriptors)

    def _receive(self, template: _Template) -> None:
        try:
            data = template.link.recv(64)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._ignore(template)
            return
        born = _decode(data)
        if process_tree.read_proc(born.pid, "stat"):
            template.slots.add(born.pid)
            template.go_between = born.go_between
            self._on_born(template.waiting.popleft(), born.pid)
            process_tree.send([born.go_between], process.RELEASE)
            if template.waiting:
                self._ask(template)

    def _end(self, pid: int) -> None:
        """It has no request in hand, so it exits when its link closes."""
        template = self._by_pid.pop(pid)
        self._close(template)
        self._leaving.add(pid)

    def _ignore(self, template: _Template) -> None:
        with contextlib.suppress(KeyError):
            self._poller.unregister(template.link)

    def _close(self, template: _Template) -> None:
        self._ignore(template)
        template.link.close()
