"""A NumPy array that is mapped for writing travels as its file's name, since a copy would lose the writes."""

import mmap
import os
import sys
from typing import Any

from workyard.model.errors import BadInput
from workyard.system.shared_directory import boot_id

KINDS = frozenset({"memmap"})
"""The names of the types that `stand_in` may have something to say about."""

Reduced = tuple[Any, ...]


def stand_in(item: Any) -> Reduced | None:
    return _by_file(item) if type(item).__module__.startswith("numpy") else None


def travels_by_name(item: Any) -> bool:
    """If so, a task sees the file as it is then, whenever the array was pickled."""
    reduced = stand_in(item) if type(item).__name__ in KINDS else None
    return bool(reduced and reduced[0] is _map_again)


def _by_file(array: Any) -> Reduced | None:
    """What a task writes to a mapped file must reach the file."""
    whole = array
    while type(whole.base) is type(array):
        whole = whole.base
    if not (isinstance(whole.base, mmap.mmap) and array.mode in ("r+", "w+") and array.flags.writeable):
        return None
    try:
        status = os.stat(path := os.fspath(array.filename))
    except (OSError, TypeError):
        return _read_only, (array.view(sys.modules["numpy"].ndarray),)
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    layout = (array.shape, array.dtype, offset, array.strides)
    # The time is there for resume, which must not take one content for another.
    return _map_again, (path, status.st_ino, status.st_mtime_ns, boot_id(), layout)


def _read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


def _map_again(path: str, inode: int, _written_at: int, machine: str, layout: tuple[Any, ...]) -> Any:
    import numpy

    if not os.path.exists(path) or os.stat(path).st_ino != inode:
        raise BadInput(
            f"{path} is mapped for writing, and this worker does not see it",
            hint="to send a copy, open it with mode='r'",
        )
    # Two hosts that write to one page of a shared file undo each other's writes.
    whole = numpy.memmap(path, mode="r+" if machine == boot_id() else "r")
    shape, dtype, offset, strides = layout
    array = numpy.ndarray.__new__(numpy.memmap, shape, dtype, whole, offset, strides)
    vars(array).update(vars(whole))
    return array
