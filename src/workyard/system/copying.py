"""Copy between two open files."""

import fcntl
import os

from workyard.system.preallocation import preallocate

_CHUNK_BYTES = 1 << 20
_CLONE = 0x40049409


def copy_whole(source: int, target: int) -> None:
    """Fill a new file, sharing the source's blocks where the filesystem can."""
    try:
        fcntl.ioctl(target, _CLONE, source)
    except OSError:
        preallocate(target, os.fstat(source).st_size)
        # shutil would truncate the new file, after which ext4 flushes it on closing.
        copy_range(source, target)


def copy_range(source: int, target: int, offset: int = 0, length: int = 1 << 62) -> None:
    """Append that part of `source` to `target`, or as much of it as there is."""
    end = offset + length
    try:
        while offset < end and (sent := os.sendfile(target, source, offset, min(end - offset, 1 << 30))):
            offset += sent
    except OSError:
        # GPFS and Lustre can refuse `sendfile`, with various errors. One such as a full disk comes again.
        while data := os.pread(source, min(end - offset, _CHUNK_BYTES), offset):
            offset += os.write(target, data)
