"""Measure, copy and remove trees that a task has had its way with. Everything here blocks."""

import contextlib
import os
import stat

from workyard.system.copying import copy_whole
from workyard.system.trees import Children, Member, children_of, path_of


def listing(root: bytes, children: Children = children_of) -> list[Member]:
    """The relative path and status of everything under a directory, even as it changes."""
    found, pending = [], [b""]
    while pending:
        above = pending.pop()
        with contextlib.suppress(OSError):
            inside = children(path_of(root, above))
            inside = [(above + b"/" + name, status) for name, status in inside] if above else inside
            found += inside
            pending += [name for name, status in inside if stat.S_ISDIR(status.st_mode)]
    return found


def bytes_used(path: bytes) -> int:
    """The space that a file or directory takes; zero if there is none."""
    try:
        status = os.lstat(path)
    except OSError:
        return 0
    if not stat.S_ISDIR(status.st_mode):
        return status.st_blocks * 512
    return sum(inner.st_blocks for _, inner in listing(path)) * 512


def remove(path: bytes) -> bool:
    """Remove a file or tree, whatever its modes and depth, as far as can be. Says whether it is gone."""
    pending, directories, failed = [path], [], False
    while pending:
        item = pending.pop()
        try:
            os.unlink(item)
        except IsADirectoryError:
            directories.append(item)
            with contextlib.suppress(OSError):
                os.chmod(item, 0o700)
                pending += [item + b"/" + name for name in os.listdir(item)]
        except OSError:
            failed = True
    for directory in reversed(directories):
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    return not ((failed or directories) and os.path.lexists(path))


def empty(directory: bytes, spare: bytes = b"") -> bool:
    """Remove what a small directory holds, but for one name. Says whether it is now as good as new."""
    try:
        status = os.lstat(directory)
        if not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o700 != 0o700 or status.st_size > 4096:
            return False
        return all(remove(directory + b"/" + name) for name in os.listdir(directory) if name != spare)
    except OSError:
        return False


def copy_file(source: bytes, target: bytes, mode: int) -> None:
    """Create `target`, sharing the source's blocks where the filesystem can."""
    with open(source, "rb", buffering=0) as old, open(target, "xb", buffering=0) as new:
        copy_whole(old.fileno(), new.fileno())
        os.fchmod(new.fileno(), mode)


def copy(source: bytes, target: bytes) -> None:
    """Copy a file or tree with its modes and links."""
    import shutil

    if os.path.isdir(source):
        shutil.copytree(os.fsdecode(source), os.fsdecode(target), symlinks=True)
    else:
        copy_file(source, target, os.stat(source).st_mode & 0o777)
