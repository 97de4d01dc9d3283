"""Copy between two open files."""

import os

_CHUNK_BYTES = 1 << 20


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
