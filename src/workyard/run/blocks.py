"""`--pipe`: cut a stream into blocks of whole lines, each of which is one task's standard input."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator, Sequence

from workyard.model.errors import BadInput
from workyard.run.fields import Row
from workyard.run.sources import describe

DEFAULT_BYTES = 1 << 20
_MOST_OVERHANG = 1 << 30
_WINDOW_BYTES = 64 << 20


class Blocks:
    """Rows of one block each. It has `lines` lines if that is given, and otherwise about `size` bytes."""

    columns: Sequence[str] = ()

    def __init__(self, path: str, size: int, lines: int | None, has_header: bool, end: bytes) -> None:
        self._size, self._path, self._lines, self._has_header, self._end = size, path, lines, has_header, end
        self._largest = 1

    def window(self, cores: int) -> int:
        """How many blocks may wait on the disk."""
        return max(2 * cores, _WINDOW_BYTES // self._largest)

    def count(self) -> None:
        return None

    def batches(self) -> Iterator[list[Row]]:
        header, pending, lines = None if self._has_header else b"", bytearray(), 0
        for data in self._reads(pending):
            pending += data
            # A read that fills no block has reached the end.
            lines += (
                data.count(self._end) if self._lines else self._end in data and not len(pending) % self._size
            )
            if len(pending) > self._size + _MOST_OVERHANG:
                hint = "check that it is text, and give a larger --block"
                raise BadInput(f"{describe(self._path)} has a block that runs 1 GB past its size", hint)
            if header is None and (first := pending.find(self._end) + 1):
                header = bytes(pending[:first])
                del pending[:first]
                lines -= bool(self._lines)
            if header is not None and lines >= (self._lines or 1):
                count, lines = divmod(lines, self._lines or 1)
                start, blocks = 0, list[Row]()
                with memoryview(pending) as view:
                    for cut in self._cuts(pending, count):
                        blocks.append((header + view[start:cut],))
                        self._largest, start = max(self._largest, cut - start), cut
                del pending[:start]
                yield blocks
        if pending and header is not None:
            yield [(header + pending,)]

    def _reads(self, pending: bytearray) -> Iterator[bytes]:
        with open(0 if self._path == "-" else self._path, "rb", closefd=self._path != "-") as file:
            if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
                # Its writer then wakes less often. The account may have used up its room for pipes.
                with contextlib.suppress(OSError):
                    fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, DEFAULT_BYTES)
            size = self._size
            while data := file.read1(DEFAULT_BYTES) if self._lines else file.read(size - len(pending) % size):
                yield data

    def _cuts(self, pending: bytearray, count: int) -> Iterator[int]:
        """Where the whole blocks end, of which there are `count` if they go by lines."""
        if not self._lines:
            yield from filter(None, [pending.rfind(self._end) + 1])
            return
        cut = 0
        for _ in range(count):
            for _ in range(self._lines):
                cut = pending.index(self._end, cut) + 1
            yield cut
