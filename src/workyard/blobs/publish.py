"""Put an output under its final name, whole or not at all. Everything here blocks on the disk."""

import contextlib
import ctypes
import errno
import glob
import os
import shutil
import stat
import time
from typing import NamedTuple

from workyard.model.task import Spec
from workyard.model.units import show_path
from workyard.system.trees import remove, walk

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_SPECIAL = (stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK)
_READER_WAIT_S = 60.0


def counts_direct_writes(spec: Spec) -> bool:
    """Whether an output written straight to its destination is a success."""
    return not spec.strict_outputs or spec.output_grace_s > 0


def describe(error: OSError) -> str:
    reason = str(error.strerror or error)
    path = error.filename2 or error.filename
    return f"{show_path(os.fsencode(path))}: {reason}" if isinstance(path, str | bytes) else reason


class Destination(NamedTuple):
    path: bytes
    mode: int
    """That of what is there now, or zero."""

    @property
    def is_special(self) -> bool:
        """A pipe, socket or device is written to, and never replaced."""
        return stat.S_IFMT(self.mode) in _SPECIAL


def resolve(path: bytes) -> Destination:
    """A link at the destination is followed, as it would be by a program that wrote there."""
    path = path.rstrip(b"/")
    if not stat.S_ISLNK(mode := _mode_of(path, follow=False)):
        return Destination(path, mode)
    # The links under /dev/fd lead to pipes that have no path.
    target = Destination(path, _mode_of(path, follow=True))
    return target if target.is_special else Destination(os.path.realpath(path), target.mode)


def _mode_of(path: bytes, *, follow: bool) -> int:
    try:
        return os.stat(path, follow_symlinks=follow).st_mode
    except OSError:
        return 0


def _draft_prefix(directory: bytes, run: str, task_id: int) -> bytes:
    return b"%s/.workyard-%s-%d-" % (directory, run.encode(), task_id)


def new_draft(destination: Destination | None, private: bytes, run: str, task_id: int) -> bytes:
    """An unused name beside the destination, so that a rename can finish the job, or else in `private`."""
    directory = (
        destination.path.rpartition(b"/")[0] if destination and not destination.is_special else private
    )
    draft = b"%s%s.part" % (_draft_prefix(directory, run, task_id), os.urandom(4).hex().encode())
    if not os.access(directory + b"/", os.W_OK):
        # This makes the directory, or raises the reason why it cannot be written.
        os.makedirs(draft)
        os.rmdir(draft)
    return draft


def is_draft(path: bytes) -> bool:
    return (name := path.rpartition(b"/")[2]).startswith(b".workyard-") and name.endswith(b".part")


def sweep_drafts(destination: bytes, run: str, task_id: int) -> None:
    """Remove what a killed manager was receiving."""
    clear(
        glob.glob(
            glob.escape(_draft_prefix(resolve(destination).path.rpartition(b"/")[0], run, task_id))
            + b"*.part"
        )
    )


def clear(paths: list[bytes]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            remove(path)


def say_kept(destination: bytes, kept: bytes) -> str:
    return (
        f"the output {show_path(destination)} replaced a directory that held other files, or edited ones. "
        f"That one is now {show_path(kept)}."
    )


def publish(draft: bytes, destination: Destination, *, merge: bool) -> bytes | None:
    """Move a draft into place. Returns where an older directory was kept, if it held other files."""
    if destination.is_special:
        _write_to_special(draft, destination)
    elif not (stat.S_ISDIR(destination.mode) and os.path.isdir(draft)):
        os.rename(draft, destination.path)
    elif merge:
        _merge(draft, destination.path)
    else:
        return _replace_directory(draft, destination.path)
    return None


def check_fit(draft: bytes, destination: Destination) -> None:
    """Raise if a file would have to replace a directory, or a directory a file."""
    is_directory = stat.S_ISDIR(destination.mode)
    if destination.mode and not destination.is_special and is_directory != os.path.isdir(draft):
        number = errno.EISDIR if is_directory else errno.ENOTDIR
        raise OSError(number, os.strerror(number), destination.path)


def nest(draft: bytes, outer: bytes, name: bytes) -> None:
    """Move a draft to `name` inside another, which may have a copy of it already."""
    parent = os.path.dirname(path := outer + b"/" + name)
    if not (os.path.realpath(parent) + b"/").startswith(os.path.realpath(outer) + b"/"):
        raise OSError(0, "it lies behind a link in another output", name)
    os.makedirs(parent, exist_ok=True)
    clear([path])
    os.rename(draft, path)


def _write_to_special(draft: bytes, destination: Destination) -> None:
    if stat.S_ISSOCK(destination.mode):
        raise OSError(0, "a socket cannot take an output", destination.path)
    if os.path.isdir(draft):
        raise OSError(0, "a pipe or device cannot take a directory", destination.path)
    try:
        with open(draft, "rb") as source, open(_open_special(destination), "wb") as sink:
            os.set_blocking(sink.fileno(), True)
            shutil.copyfileobj(source, sink)
    except OSError as error:
        # Without its number, since a device that is full says nothing of the run's disk.
        raise OSError(0, error.strerror, destination.path) from None
    os.unlink(draft)


def _open_special(destination: Destination) -> int:
    deadline = time.monotonic() + _READER_WAIT_S
    while time.monotonic() < deadline:
        try:
            return os.open(destination.path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            if error.errno != errno.ENXIO or not stat.S_ISFIFO(destination.mode):
                raise
        time.sleep(0.02)
    raise OSError(0, f"nothing read from this pipe within {_READER_WAIT_S:g} s")


def _merge(draft: bytes, directory: bytes) -> None:
    for name in os.listdir(draft):
        source, path = draft + b"/" + name, directory + b"/" + name
        target = Destination(path, _mode_of(path, follow=False))
        if target.mode and os.path.islink(source):
            if target.is_special:
                raise OSError(0, "a link cannot replace a pipe, socket or device", path)
            os.rename(source, path)
        else:
            publish(source, target, merge=True)
    os.rmdir(draft)


def _replace_directory(draft: bytes, destination: bytes) -> bytes | None:
    if (os.getcwdb() + b"/").startswith(os.path.realpath(destination).rstrip(b"/") + b"/"):
        raise OSError(0, "an output cannot replace the directory that the run is in", destination)
    others = any(not os.path.lexists(os.path.join(draft, name)) for name, _ in walk(destination))
    kept = destination + b".replaced-" + os.urandom(3).hex().encode()
    # The exchange must not leave the old directory under a draft's name, which a restart would sweep away.
    os.rename(draft, kept)
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    # Network filesystems cannot exchange two names.
    if not exchange or exchange(_AT_FDCWD, kept, _AT_FDCWD, destination, _RENAME_EXCHANGE):
        os.rename(kept, draft)
        os.rename(destination, kept)
        os.rename(draft, destination)
    if others:
        return kept
    clear([kept])
    return None
