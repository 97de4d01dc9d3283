"""Forked copies of a command's process, which wait to become its manager or its local worker.

A new interpreter would import again what the command already has: `workyard run` of one command took
0.39 s of CPU with these, and 0.58 s without. The copies are made before the command reads its input, so
they are small, and they load the rest while it reads. A user's own program is never forked: it may have
threads, and any amount of memory.
"""

import atexit
import contextlib
import gc
import importlib
import os
import runpy
import signal
import socket
import sys
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

import msgspec

from workyard.system.collector import collector_paused
from workyard.system.daemon import hold_only

MANAGER, WORKER = "workyard.cli.own_manager", "workyard"
_SHARED = ("uvloop", "workyard.wire.dial", "workyard.blobs.archive", "workyard.catalog.registry")
_ROLES = {
    MANAGER: ("manager", "workyard.manager.process", "workyard.workqueue.plug_in"),
    WORKER: (
        "worker",
        "workyard.cli.worker",
        "workyard.worker.service",
        "workyard.worker.lifecycle",
        "workyard.worker.connections.find_manager",
        "workyard.worker.forking.server",
        "workyard.worker.task.commands",
    ),
}
_waiting: dict[str, "Preforked"] = {}


class Preforked:
    """Once started, it answers as a `subprocess.Popen` does."""

    stderr = None

    def __init__(self, module: str) -> None:
        self._surroundings = _surroundings()
        self._status: int | None = None
        self._reaping = threading.Lock()
        self._link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # Python drops a Ctrl-C that comes during its fork hooks, and the copy must not take it for its own.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with theirs:
                self.pid = os.fork()
                if not self.pid:
                    self._link.close()
                    _wait_to_start(module, theirs, mask)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def start(self, words: Sequence[str], descriptors: Sequence[int]) -> bool:
        with self._link, contextlib.suppress(OSError):
            if self._surroundings == _surroundings():
                socket.send_fds(
                    self._link, [msgspec.msgpack.encode(list(map(os.fsencode, words)))], descriptors
                )
                return True
        self.kill()
        self.wait()
        return False

    def tell(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self._link.send(data)

    def poll(self) -> int | None:
        if self._reaping.acquire(blocking=False):
            try:
                self._reap(os.WNOHANG)
            finally:
                self._reaping.release()
        return self._status

    def wait(self) -> int:
        with self._reaping:
            self._reap(0)
        assert self._status is not None
        return self._status

    def kill(self) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def _reap(self, flags: int) -> None:
        try:
            if self._status is None and (ended := os.waitpid(self.pid, flags))[0]:
                self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:  # Whoever started this command had SIGCHLD ignored.
            self._status = 0


def prepare(*, worker: bool) -> None:
    """For a command that has its process to itself, and has started no thread and opened no file."""
    if not (sys.stdin and sys.stdout and sys.stderr):
        return
    _load(_SHARED)
    atexit.register(_dismiss)
    with contextlib.suppress(OSError):
        for module in (WORKER, MANAGER) if worker else (MANAGER,):
            _waiting[module] = Preforked(module)


def expect_resume(directory: Path) -> None:
    """Have the manager's copy read this run's journal while the command reads its own input."""
    if copy := _waiting.get(MANAGER):
        copy.tell(os.fsencode(directory))


def start(module: str, words: Sequence[str], descriptors: Sequence[int]) -> Preforked | None:
    """Run `module` in a waiting copy, if there is one.

    The first descriptor becomes its standard input, and the numbers of the others follow `words`.
    """
    copy = _waiting.pop(module, None)
    return copy if copy and copy.start(words, descriptors) else None


def _load(modules: Iterable[str]) -> None:
    with collector_paused():
        for name in modules:
            importlib.import_module(name)


def _surroundings() -> tuple[bytes, dict[bytes, bytes]]:
    return os.getcwdb(), dict(os.environb)


def _dismiss() -> None:
    for copy in _waiting.values():
        copy.kill()
        copy.wait()


def _wait_to_start(module: str, link: socket.socket, mask: Iterable[int]) -> NoReturn:
    status = 1
    try:
        _detach(link.fileno())
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        role, *needs = _ROLES[module]
        with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
            name.write(f"yard-{role}")
        _load(needs)
        words, descriptors, _, _ = socket.recv_fds(link, 1 << 16, 8)
        if words and not descriptors:
            _read_ahead(Path(os.fsdecode(words)))
            words, descriptors, _, _ = socket.recv_fds(link, 1 << 16, 8)
        link.close()
        if descriptors:
            os.dup2(descriptors[0], 0)
            os.close(descriptors[0])
            sys.argv[1:] = [*map(os.fsdecode, msgspec.msgpack.decode(words)), *map(str, descriptors[1:])]
            runpy.run_module(module, run_name="__main__")
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else 1
    except KeyboardInterrupt:
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)


def _read_ahead(directory: Path) -> None:
    from workyard.journal import opening
    from workyard.journal.directory import RunDirectory

    gc.disable()  # The manager turns it on again, once it has its journal.
    opening.read_ahead(RunDirectory(directory))


def _detach(kept: int) -> None:
    """Leave the terminal's signals, and hold nothing of the command's but its standard error."""
    os.setsid()
    for other in _waiting.values():
        other._link.close()
    hold_only(kept)
