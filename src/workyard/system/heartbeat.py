"""Tell from a shared directory alone whether a process on another node is alive.

Locks cannot tell: on GPFS, and on Lustre with `localflock`, `flock` is local to a node. Nor can a refused
port, which a dead tunnel gives too. So the process keeps a small file that names it, touches the file
every second, and removes it when it ends.

    with Heartbeat(path, on_error):   # in the process
        ...
    is_alive(path)                    # anywhere

On the process's own node the process table answers at once. Any other node watches the file: it is alive
if the file's time changes, and dead if that stands still for SILENCE_S. No two nodes' clocks need agree.
A process that was only frozen, and whose file another has taken meanwhile, learns so at its next beat.
"""

import contextlib
import errno
import functools
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from workyard.system.process_limit import start_thread
from workyard.system.shared_directory import boot_id

BEAT_S = 1.0
SILENCE_S = 15.0
_LONG_AGO_S = 120.0
"""A file that seems this old is watched for only a few beats, in case it is the clocks that differ."""


class Holder(msgspec.Struct, frozen=True):
    host: str = ""
    pid: int = 0
    pid_space: str = ""
    """The boot and the namespace in which `pid` has its meaning."""
    began: str = ""
    """Tells the process from a later one with its pid."""


class LastBeat(NamedTuple):
    holder: Holder
    """Blank if the file cannot be understood."""
    touched_at: float

    @property
    def is_from_here(self) -> bool:
        return (self.holder.host, self.holder.pid_space) == (socket.gethostname(), pid_space())

    @property
    def seems_alive(self) -> bool:
        """Without waiting. It trusts the clocks, so it will do for a display but not for a takeover."""
        if self.is_from_here:
            return process_began(self.holder.pid) == self.holder.began
        return time.time() - self.touched_at < SILENCE_S


def last_beat(path: Path) -> LastBeat | None:
    try:
        # NFS answers a bare `stat` from its cache, but asks the server when a file is opened.
        with path.open("rb") as file:
            content, touched_at = file.read(1024), os.fstat(file.fileno()).st_mtime
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return None
        raise
    try:
        return LastBeat(msgspec.json.decode(content, type=Holder), touched_at)
    except ValueError:
        return LastBeat(Holder(), touched_at)


def is_alive(path: Path) -> bool:
    """Blocks for a beat if the process lives on another node, and for up to SILENCE_S if it died there."""
    if (first := last_beat(path)) is None:
        return False
    if first.is_from_here:
        return first.seems_alive
    patience_s = 3 * BEAT_S if time.time() - first.touched_at > _LONG_AGO_S else SILENCE_S
    # Counting looks, not seconds, means that a watcher that was itself frozen declares nobody dead.
    for _ in range(round(4 * patience_s / BEAT_S)):
        time.sleep(BEAT_S / 4)
        if (latest := last_beat(path)) != first:
            return latest is not None
    return False


class Heartbeat:
    """Entering raises FileExistsError if the file is there: remove it first, once its holder is dead.

    If the file cannot be touched, or is no longer this one's, or `check` raises OSError, the beat ends and
    its thread calls `on_error`.
    """

    def __init__(
        self, path: Path, on_error: Callable[[OSError], None], check: Callable[[], None] = lambda: None
    ) -> None:
        self._path, self._on_error, self._check = path, on_error, check
        self._holder = Holder(socket.gethostname(), os.getpid(), pid_space(), process_began(os.getpid()))
        self._stopped = threading.Event()

    def __enter__(self) -> "Heartbeat":
        file = self._path.open("xb")
        try:
            with file:
                file.write(msgspec.json.encode(self._holder))
        except OSError:
            self._path.unlink()
            raise
        start_thread(self._beat_until_stopped, "heartbeat")
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        with contextlib.suppress(OSError):
            self._confirm()
            self._path.unlink()

    def _beat_until_stopped(self) -> None:
        try:
            while not self._stopped.wait(BEAT_S):
                self._check()
                self._confirm()
                # Unlike a write, this needs no room, so a full disk does not make its holder seem dead.
                os.utime(self._path)
        except OSError as error:
            if not self._stopped.is_set():
                self._on_error(error)

    def _confirm(self) -> None:
        if (beat := last_beat(self._path)) is None:
            raise FileNotFoundError(errno.ENOENT, "it was deleted", str(self._path))
        if beat.holder not in (self._holder, Holder()):
            taker = f"process {beat.holder.pid} on {beat.holder.host} has taken over"
            raise FileExistsError(errno.EEXIST, taker, str(self._path))


@functools.cache
def pid_space() -> str:
    return f"{boot_id()} {os.readlink('/proc/self/ns/pid')}"


def process_began(pid: int) -> str:
    """Empty if there is no such process, or only a zombie."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return ""
    return "" if state in (b"Z", b"X") else fields[18].decode()
