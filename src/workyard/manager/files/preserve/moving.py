"""Move files without losing any. Everything here blocks on the disk."""

import errno
import os
import shutil

from workyard.journal.output_owners import is_directory

REPLACED = b".workyard-replaced"


def move(source: bytes, target: bytes) -> None:
    """As a rename, but to any filesystem, and into a directory that is made if need be."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy = b"%s/.workyard-%s.part" % (os.path.dirname(target), os.urandom(4).hex().encode())
        shutil.move(os.fsdecode(source), os.fsdecode(copy))
        os.rename(copy, target)


def move_missing(source: bytes, target: bytes) -> None:
    """Move what `target` does not have yet. No link is followed."""
    if not os.path.lexists(target):
        move(source, target)
    elif is_directory(source) and is_directory(target):
        for name in os.listdir(source):
            move_missing(source + b"/" + name, target + b"/" + name)


def move_aside(path: bytes) -> bytes:
    """Move a file to a hidden directory beside it, and return its new path."""
    parent, name = os.path.split(path)
    target = os.path.join(parent, REPLACED, name)
    if os.path.lexists(target):
        target += b"." + os.urandom(3).hex().encode()
    move(path, target)
    return target


def inside(directory: bytes, name: bytes) -> bytes:
    """A path for `name` under `directory`, even if it is absolute or leads upward."""
    parts = os.path.normpath(name).split(b"/")
    return os.path.join(directory, *(b"__" if part == b".." else part for part in parts))
