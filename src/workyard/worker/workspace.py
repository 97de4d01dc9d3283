"""A worker's private directory, and clearing away those that killed workers left behind."""

import contextlib
import fcntl
import os
import signal

from workyard.model.data import Data
from workyard.model.errors import BadInput
from workyard.model.task import show_id
from workyard.worker import disk, family

MARK = b"WORKYARD_WORKSPACE"
"""In the environment of all that a worker starts, so that the next worker can tell whose they were."""


def gift_key(digest: bytes) -> bytes:
    """What a blob is cached under once a task has been given its very file. See `worker.gifts`."""
    return digest + b"\0"


class Workspace:
    """Where things are. The worker and its slots each have one of these."""

    def __init__(self, root: bytes) -> None:
        self.root = root
        self.cache = root + b"/cache"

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
    """A new workspace, locked for as long as this process lives."""
    chosen = parent or os.environ.get("_CONDOR_SCRATCH_DIR") or os.environ.get("TMPDIR") or "/tmp"
    name = _prefix() + b"%d-%s" % (os.getpid(), os.urandom(4).hex().encode())
    workspace = Workspace(os.path.join(os.path.realpath(os.fsencode(chosen)), name))
    try:
        os.makedirs(workspace.root, 0o700)
        os.mkdir(workspace.cache)
        lock = os.open(workspace.root + b"/locking", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise BadInput(f"cannot work in {chosen}: {error.strerror}", hint="give --workdir DIR") from None
    # Where the filesystem has no locks there is no file of that name, and nobody sweeps this up.
    with contextlib.suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(workspace.root + b"/locking", workspace.root + b"/lock")
    return workspace


def sweep_beside(workspace: Workspace) -> None:
    """End the processes and remove the files of this user's dead workers on this host."""
    parent = os.path.dirname(workspace.root)
    with contextlib.suppress(PermissionError):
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
        marked = [pid for pid in family.pids() if mark in family.read_proc(pid, "environ").split(b"\0")]
        if not marked:
            return
        children = family.census()
        below = [process.pid for pid in marked for process in family.descendants(pid, children)]
        family.send({*marked, *below} - {os.getpid()}, signal.SIGKILL)
