"""The watcher's process: it hears from slots, the kernel and the manager, and keeps the ledger."""

import contextlib
import fcntl
import functools
import os
import select
import socket
import sys
import time
from collections import Counter
from typing import NoReturn

import msgspec

from workyard.system import inotify, marks, own_opens
from workyard.worker.opens import messages
from workyard.worker.opens.directories import Directories
from workyard.worker.opens.ledger import Command, Ledger, source_of

_PAUSE_MS = 2
"""After some events. Waking for each one would cost more than the command's own open does."""
_PIPE_BYTES = 1 << 20
_ANNOUNCED_S = 0.25
"""An open that was announced so long ago has failed, or was in no watched directory."""
_decode = msgspec.msgpack.Decoder(messages.ToWatcher).decode


def main(door: socket.socket, workspace: bytes) -> NoReturn:
    """Each slot sends its own link through `door`. If this ends, their commands go on unwatched."""
    try:
        try:
            watcher = _Watcher(door, workspace)
        except OSError:
            while True:  # The user has no inotify queue left.
                os.close(socket.recv_fds(door, 1, 1)[1][0])
        watcher.serve()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


class _Watcher:
    def __init__(self, door: socket.socket, workspace: bytes) -> None:
        self._door, self._events = door, inotify.Inotify()
        with contextlib.suppress(FileExistsError):
            os.mkfifo(workspace + own_opens.PIPE, 0o600)
        self._pipe = os.open(workspace + own_opens.PIPE, os.O_RDWR | os.O_NONBLOCK)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._announcements = open(self._pipe, "rb", buffering=0)  # noqa: SIM115
        self._announced: dict[bytes, list[float]] = {}
        self._own_open: Counter[bytes] = Counter()
        """The files that Workyard itself has open."""
        self._directories = Directories(self._events, workspace, self._take_events, self._announce)
        self._listings = functools.lru_cache(256)(self._listing)
        self._ledger = Ledger(self._digest, self._directories.aliases, self._names)
        self._links: dict[int, socket.socket] = {}
        self._commands: dict[int, Command] = {}
        """By link."""
        self._new_directories: list[tuple[int, bytes]] = []
        self._real = functools.lru_cache(4096)(os.path.realpath)
        self._session = (0, 0)
        self._taken_at = self._swept_at = time.time()
        self._everything, self._slots = select.poll(), select.poll()
        for descriptor in (self._events.descriptor, self._pipe):
            self._everything.register(descriptor, select.POLLIN)
        self._listen(door.fileno())

    def _listen(self, descriptor: int) -> None:
        for poller in (self._everything, self._slots):
            poller.register(descriptor, select.POLLIN)

    def serve(self) -> NoReturn:
        while True:
            ready = self._slots.poll(_PAUSE_MS) or self._everything.poll()
            heard = [self._hear(descriptor) for descriptor, _ in ready]
            # A command that is not watched does not wait, so it may have opened its files already.
            for descriptor, begin in filter(None, heard):
                if begin and not begin.programs:
                    self._begin(descriptor, begin)
            self._take_events()
            self._watch_new_directories()
            for descriptor, begin in filter(None, heard):
                with contextlib.suppress(ConnectionError):
                    if not begin:
                        self._end(descriptor)
                    elif begin.programs:
                        self._begin(descriptor, begin)

    def _hear(self, descriptor: int) -> tuple[int, messages.ToWatcher] | None:
        if descriptor == self._door.fileno():
            for given in socket.recv_fds(self._door, 1, 1)[1]:
                self._links[given] = socket.socket(fileno=given)
                self._links[given].setblocking(True)
                self._listen(given)
        elif link := self._links.get(descriptor):
            try:
                return descriptor, _decode(messages.receive(link))
            except ConnectionError:
                for poller in (self._everything, self._slots):
                    poller.unregister(descriptor)
                self._links.pop(descriptor).close()
                if running := self._commands.pop(descriptor, None):
                    self._ledger.drop(running)
        return None

    def _begin(self, descriptor: int, begin: messages.Begin) -> None:
        if begin.programs and begin.session != self._session:
            self._session = begin.session
            self._real.cache_clear()
            self._directories.expire()
            self._ledger.forget_if_idle()
        programs = frozenset(map(self._real, begin.programs))
        named = {self._resolved(path): path for path in begin.named} | {path: path for path in programs}
        here = [self._real(begin.directory)] if begin.directory else []
        roots = {*here, *map(os.path.dirname, programs), *map(self._real, begin.libraries)}
        command = self._commands[descriptor] = Command(named, programs, roots, begin.is_beside_user)
        if self._directories.is_crowded:
            self._directories.keep_only({root for one in self._commands.values() for root in one.roots})
        try:
            for root in roots:
                if self._directories.watch(root, is_library=root not in here).is_partial and root in here:
                    command.is_partial = True
        except OSError:
            command.has_gaps = True
        self._ledger.begin(command)
        if programs:
            messages.send(self._links[descriptor], None)

    def _end(self, descriptor: int) -> None:
        command = self._commands.pop(descriptor)
        if command.programs:
            messages.send(self._links[descriptor], self._ledger.end(command))
        else:
            self._ledger.drop(command)

    def _resolved(self, path: bytes) -> bytes:
        directory, _, name = path.rpartition(b"/")
        return os.path.realpath(path) if os.path.islink(path) else self._real(directory) + b"/" + name

    def _announce(self, path: bytes) -> None:
        self._announced.setdefault(path, []).append(time.time())

    def _digest(self, path: bytes) -> bytes:
        self._announce(path)
        return marks.of_file(path) or b""

    def _names(self, directory: bytes, pattern: bytes) -> bytes:
        try:
            return self._listings(directory, pattern, os.stat(directory).st_mtime_ns)
        except OSError:
            return marks.of_names(())

    def _listing(self, directory: bytes, pattern: bytes, _changed_ns: int) -> bytes:
        self._announce(directory)
        return marks.of_names(marks.listed(pattern))

    def _take_events(self) -> None:
        after, self._taken_at = self._taken_at, time.time()
        events, ledger, paths = list(self._events.events()), self._ledger, self._directories.paths
        self._take_announcements(after)
        ledger.begin_batch(after)
        for number, mask, name in events:
            if mask & inotify.OVERFLOW:
                ledger.on_lost_events()
                self._directories.expire()
                self._own_open.clear()
            elif mask & inotify.UNWATCHED:
                self._directories.forget(number)
            elif number in paths:
                if not name:
                    self._take(paths[number][:-1], mask)
                elif not mask & inotify.IS_DIRECTORY:
                    self._take(paths[number] + name, mask)
                elif mask & (inotify.CREATE | inotify.MOVED_TO):
                    self._new_directories.append((number, paths[number] + name))

    def _take(self, path: bytes, mask: int) -> None:
        if mask & inotify.OPEN and self._announced.get(path):
            self._announced[path].pop(0)
            self._own_open[path] += 1
        elif mask & inotify.CLOSE_NOWRITE and path in self._own_open:
            self._own_open -= Counter([path])
        elif not self._ledger.running or mask & inotify.CREATE:
            return
        elif mask & inotify.IS_DIRECTORY:
            if mask & inotify.CLOSE_NOWRITE:
                self._ledger.on_listed(path)
        elif mask & inotify.OPEN:
            self._ledger.on_open(source_of(path))
        elif mask & inotify.CLOSE_NOWRITE:
            self._ledger.on_read(source_of(path))
        elif source_of(path) is path:
            self._ledger.on_write(path, was_open=bool(mask & inotify.CLOSE_WRITE))

    def _take_announcements(self, after: float) -> None:
        if after > self._swept_at + _ANNOUNCED_S:
            self._swept_at, oldest = after, after - _ANNOUNCED_S
            self._announced = {path: at for path, at in self._announced.items() if at and at[-1] > oldest}
        for path in (self._announcements.readall() or b"").split(b"\0"):
            if path[:1] == b"/":
                self._announce(self._resolved(path.rstrip(b"/")))

    def _watch_new_directories(self) -> None:
        while self._new_directories:
            try:
                self._directories.add_new(*self._new_directories.pop())
            except OSError:
                self._ledger.on_lost_events()
