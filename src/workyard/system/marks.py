"""Marks: a few bytes that tell whether a file, a directory or a wildcard's matches have changed.

A file's mark is its size, its modification time and a digest of its last 64 KB. So a small file counts by its
content, a large one by size and time, and a file that was only added to can be told from one that was
rewritten. A directory's is the number of entries at every depth, and a digest of their names, sizes and
times. What is absent has the empty mark. Marks survive a move, and a copy that keeps times.

Everything here blocks on the disk.
"""

import contextlib
import glob
import itertools
import os
import stat
import struct
from collections.abc import Iterable, Iterator

from blake3 import blake3

from workyard.model.settings import RUNS

_HEAD = struct.Struct("<3q")
_FILE, _TREE = 0, 1
_TAIL_BYTES = 64 << 10
_DIGEST_BYTES = 12
_MOST_ENTRIES = 2_000_000
"""A command may name a whole filesystem, as in `apptainer exec -B /data`."""
_RUNS = os.fsencode(RUNS)
_UNSTORED = (b"/proc/", b"/sys/", b"/dev/")


def is_stored(path: bytes) -> bool:
    """False for what the kernel makes up as it is read."""
    return not (path + b"/").startswith(_UNSTORED) or path.startswith(b"/dev/shm/")


def of_file(path: bytes, known: bytes = b"", *, reopen: bool = False) -> bytes | None:
    """None for a directory. `known` is an earlier mark, which spares reading a file that has not changed.

    After another node's write, an NFS client gives the old size until the file is opened: hence `reopen`.
    """
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return b""
    if not stat.S_ISREG(status.st_mode):
        return None if stat.S_ISDIR(status.st_mode) else b""
    if known.startswith(_head(status)) and not reopen:
        return known
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            head = _head(status := os.fstat(descriptor))
            return known if known.startswith(head) else head + _tail(descriptor, status.st_size)
        finally:
            os.close(descriptor)
    except OSError:
        return _head(status)


def _head(status: os.stat_result) -> bytes:
    return _HEAD.pack(status.st_size, status.st_mtime_ns, _FILE)


def _tail(descriptor: int, size: int) -> bytes:
    length = min(size, _TAIL_BYTES)
    return blake3(os.pread(descriptor, length, size - length)).digest(_DIGEST_BYTES)


def of_trees(roots: Iterable[bytes], base: bytes) -> bytes:
    """Of these paths and all that is under them. Names count from `base`."""
    count = total = 0
    for path, status in itertools.islice(entries_under(roots), _MOST_ENTRIES):
        # A directory's own time also changes with files that came and went.
        head = _head(status) if stat.S_ISREG(status.st_mode) else b""
        count, total = count + 1, total + _number(path.removeprefix(base) + head)
    return _of_sum(count, total)


def entries_under(roots: Iterable[bytes]) -> Iterator[tuple[bytes, os.stat_result]]:
    """In no set order, and without any journal. Links are followed, to each directory once."""
    pending, entered = [iter(sorted(roots))], set()
    while pending:
        for path in pending[-1]:
            try:
                status = os.stat(path)
            except OSError:
                continue
            yield path, status
            if stat.S_ISDIR(status.st_mode) and (status.st_dev, status.st_ino) not in entered:
                entered.add((status.st_dev, status.st_ino))
                with contextlib.suppress(OSError):
                    prefix = path.rstrip(b"/") + b"/"
                    pending.append(map(prefix.__add__, sorted(set(os.listdir(path)) - {_RUNS})))
                    break
        else:
            pending.pop()


def _matches(pattern: bytes) -> list[bytes]:
    return glob.glob(pattern, recursive=True)


def listed(pattern: bytes) -> list[bytes]:
    """A wildcard's matches or, if it ends with a slash, all that is in that directory."""
    if not pattern.endswith(b"/"):
        return _matches(pattern)
    return _matches(pattern + b"*") + [
        path for path in _matches(pattern + b".*") if os.path.basename(path) != _RUNS
    ]


def of_names(paths: Iterable[bytes]) -> bytes:
    return next(of_names_with(paths, ()))


def of_names_with(paths: Iterable[bytes], later: Iterable[bytes]) -> Iterator[bytes]:
    """The mark of the names of `paths`, and then again as each of `later` is added."""
    numbers = [_number(os.path.basename(path)) for path in paths]
    count, total = len(numbers), sum(numbers)
    yield _of_sum(count, total)
    for path in later:
        count, total = count + 1, total + _number(os.path.basename(path))
        yield _of_sum(count, total)


def _number(entry: bytes) -> int:
    return int.from_bytes(blake3(entry).digest(_DIGEST_BYTES), "little")


def _of_sum(count: int, total: int) -> bytes:
    return _HEAD.pack(count, 0, _TREE) + (total % (1 << 8 * _DIGEST_BYTES)).to_bytes(_DIGEST_BYTES, "little")


def size_of(mark: bytes) -> int:
    """A file's bytes or a directory's entries, and -1 for what is absent."""
    return _HEAD.unpack_from(mark)[0] if mark else -1


def time_of(mark: bytes) -> int:
    return _HEAD.unpack_from(mark)[1] if mark else -1


def is_tree(mark: bytes) -> bool:
    return bool(mark) and _HEAD.unpack_from(mark)[2] == _TREE


def same(old: bytes, new: bytes) -> bool:
    if old == new or not (old and new):
        return old == new
    if len(old) == _HEAD.size:
        return new.startswith(old)
    return size_of(old) == size_of(new) <= _TAIL_BYTES and old[_HEAD.size :] == new[_HEAD.size :]


def grew(path: bytes, old: bytes, new: bytes) -> bool:
    """Whether `path`, which is now at `new`, is larger than at `old`, and if a file, was only added to."""
    if size_of(new) <= size_of(old):
        return False
    if not old or is_tree(new):
        return True
    try:
        with open(path, "rb", buffering=0) as file:
            return _tail(file.fileno(), size_of(old)) == old[_HEAD.size :]
    except OSError:
        return False
