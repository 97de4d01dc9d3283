"""Prove that a worker sees the submitter's directory, and not just another with the same path."""

import contextlib
import functools
import os

from blake3 import blake3

from workyard.model.settings import RUNS
from workyard.model.task import Origin

_SECRET_BYTES = 16


@functools.cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def _marker_for(secret: bytes) -> bytes:
    """The name is the content's digest, so whoever knows the name can check that a worker read the file."""
    return os.fsencode(f"{RUNS}/.origin-{blake3(secret).hexdigest(16)}")


def make_origin(path: bytes, *, mark: bool) -> Origin:
    """`mark` leaves a file for workers on other hosts, if the directory is writable, until `unmark`."""
    status, marker = os.stat(path), b""
    if mark:
        name = _marker_for(secret := os.urandom(_SECRET_BYTES))
        with contextlib.suppress(OSError):
            os.makedirs(os.path.join(path, os.fsencode(RUNS)), exist_ok=True)
            with open(os.open(os.path.join(path, name), os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
                file.write(secret)
            marker = name
    changed_ns = status.st_ctime_ns if mark and not marker else 0
    return Origin(path, boot_id(), status.st_dev, status.st_ino, marker, os.geteuid(), changed_ns)


def unmark(origin: Origin) -> None:
    if origin.marker:
        marker = os.path.join(origin.path, origin.marker)
        with contextlib.suppress(OSError):
            os.unlink(marker)
            os.rmdir(os.path.dirname(marker))


def sees(origin: Origin) -> bool:
    """Whether `origin.path` is the submitter's directory in this process too. Blocks on the disk."""
    try:
        status = os.stat(origin.path)
    except OSError:
        return False
    if (origin.boot_id, origin.device, origin.inode) == (boot_id(), status.st_dev, status.st_ino):
        return True
    if origin.marker:
        return os.path.exists(os.path.join(origin.path, origin.marker))
    return bool(origin.changed_ns) and (origin.inode, origin.changed_ns) == (
        status.st_ino,
        status.st_ctime_ns,
    )


def read_proof(origin: Origin) -> bytes:
    """The marker's content, if this process is its owner's. Blocks on the disk."""
    with contextlib.suppress(OSError), open(os.path.join(origin.path, origin.marker), "rb") as file:
        if os.geteuid() in (origin.uid, os.fstat(file.fileno()).st_uid):
            secret = file.read(_SECRET_BYTES)
            # A manager must not be able to have any file of its choice read out to it.
            return secret if is_proof(origin, secret) else b""
    return b""


def is_proof(origin: Origin, proof: bytes) -> bool:
    return origin.marker == _marker_for(proof)
