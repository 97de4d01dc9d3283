"""A worker's private directory, and clearing away those that killed workers left behind."""

import contextlib
import errno
import fcntl
import os
import signal

from workyard.model.data import Data
from workyard.model.errors import BadInput
from workyard.model.task import show_id
from workyard.model.units import MB
from workyard.worker.machine import disk, process_tree

MARK = b"WORKYARD_WORKSPACE"
"""In the environment of all that a worker starts, so that the next worker can tell whose they were."""


def uncopied_key(digest: bytes) -> bytes:
    """What a blob is cached under once a task has been given its very file. See
    `worker.cache.uncopied_inputs`."""
    return digest + b"\0"


class Workspace:
    """Where things are. The worker and its slots each have one of these."""

    def __init__(self, root: bytes) -> None:
        self.root = root
        self.cache = root + b"/cache"
        self._owner: int | None = None

    def make(self) -> None:
        """Make whatever is missing, and lock it for as long as this process lives."""
        os.makedirs(self.root, 0o700, exist_ok=True)
        owner = os.lstat(self.root).st_uid
        if self._owner not in (None, owner):
            raise PermissionError(errno.EPERM, "Another user has taken its name", self.root)
        self._owner = owner
        os.makedirs(self.cache, exist_ok=True)
        if not os.path.exists(self.root + b"/lock"):
            lock = os.open(self.root + b"/locking", os.O_RDWR | os.O_CREAT, 0o600)
            # Where the filesystem has no locks there is no file of that name, and nobody sweeps this up.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.rename(self.root + b"/locking", self.root + b"/lock")

    def free_bytes(self) -> int:
        space = os.statvfs(self.root)
        return space.f_bavail * space.f_frsize

    def try_writing(self, size: int) -> None:
        """Raises OSError unless a file of that size could be written and cached."""
        path, cached = self.root + b"/trial", self.cache + b"/trial"
        try:
            with open(path, "wb") as file:
                # Some filesystems have more room than they say, and a quota leaves less.
                file.write(bytes(1 if self.free_bytes() > size else size + 1))
            os.rename(path, cached)
            path = cached
        except OSError as error:
            error.filename = self.root
            raise
        finally:
            disk.remove(path)

    def cached(self, digest: bytes) -> bytes:
        return self.cache + b"/" + digest.hex().encode()

    def read(self, data: Data) -> bytes:
        if isinstance(data, bytes):
            return data
        with open(self.cached(data.digest), "rb") as file:
            return file.read()

    def slot(self, number: int) -> bytes:
        return self.root + b"/slot-%d" % number

    def numbered_sandbox(self, task: int) -> bytes:
        return self.root + b"/t." + show_id(task).encode()


def create(parent: str | None) -> Workspace:
    chosen = parent or os.environ.get("_CONDOR_SCRATCH_DIR") or os.environ.get("TMPDIR") or "/tmp"
    name = _prefix() + b"%d-%s" % (os.getpid(), os.urandom(4).hex().encode())
    workspace = Workspace(os.path.join(os.path.realpath(os.fsencode(chosen)), name))
    try:
        workspace.make()
        workspace.try_writing(MB)
    except OSError as error:
        disk.remove(workspace.root)
        hint = "name another directory with $TMPDIR, or with a worker's --workdir DIR"
        raise BadInput(f"cannot work in {chosen}: {error.strerror}", hint=hint) from None
    return workspace


def sweep_beside(workspace: Workspace) -> None:
    """End the processes and remove the files of this user's dead workers on this host."""
    parent = os.path.dirname(workspace.root)
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            root = os.path.join(parent, name)
            if name.startswith(_prefix()) and root != workspace.root and _is_abandoned(root):
                _end_marked(root)
                disk.remove(root)


def _prefix() -> bytes:
    # Locks may hold on one host only, so each host sweeps only its own.
    return b"workyard-%d@%s@" % (os.getuid(), os.fsencode(os.uname().nodename))


def _is_abandoned(root: bytes) -> bool:
    try:
        if os.lstat(root).st_uid != os.getuid() or os.path.islink(root):
            return False
        with open(root + b"/lock", "r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _end_marked(root: bytes) -> None:
    mark = MARK + b"=" + root
    for _ in range(10):
        marked = [
            pid for pid in process_tree.pids() if mark in process_tree.read_proc(pid, "environ").split(b"\0")
        ]
        if not marked:
            return
        children = process_tree.census()
        below = [process.pid for pid in marked for process in process_tree.descendants(pid, children)]
        process_tree.send({*marked, *below} - {os.getpid()}, signal.SIGKILL)
