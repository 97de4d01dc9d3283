"""Prove that a worker sees the submitter's directory, and not just another with the same path."""

import contextlib
import functools
import os

from workyard.model.settings import RUNS
from workyard.model.task import Origin


@functools.cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def make_origin(path: bytes, *, mark: bool) -> Origin:
    """`mark` leaves a file for workers on other hosts, if the directory is writable, until `unmark`."""
    status, marker = os.stat(path), b""
    if mark:
        name = os.fsencode(f"{RUNS}/.origin-{os.urandom(12).hex()}")
        with contextlib.suppress(OSError):
            os.makedirs(os.path.join(path, os.fsencode(RUNS)), exist_ok=True)
            os.close(os.open(os.path.join(path, name), os.O_CREAT | os.O_WRONLY, 0o644))
            marker = name
    return Origin(path, boot_id(), status.st_dev, status.st_ino, marker)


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
    return bool(origin.marker) and os.path.exists(os.path.join(origin.path, origin.marker))
