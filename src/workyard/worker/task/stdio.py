"""A function slot's standard streams, which no call can spoil for the next."""

import contextlib
import ctypes
import faulthandler
import io
import os
import sys
from typing import Any

from workyard.worker.machine import process_tree

NAMES = (b"/stdout", b"/stderr")
_LINE_BUFFERED = 1


class _Lasting:
    """Dropping a wrapper closes the stream below it, to which a logging handler may still write."""

    flush: Any

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.flush()


class _Writer(_Lasting, io.BufferedWriter):
    def detach(self) -> Any:
        return io.FileIO(self.fileno(), "w", closefd=False)


class _Reader(_Lasting, io.BufferedReader):
    pass


class _Text(_Lasting, io.TextIOWrapper):
    def detach(self) -> Any:
        self.flush()
        return self.buffer


class StandardStreams:
    """Sends all output to files, which no amount of it can block, a line at a time."""

    def __init__(self, directory: bytes, merged: bool) -> None:
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
        self.files = [os.open(directory + name, flags, 0o600) for name in NAMES]
        self._sources = (os.open(os.devnull, os.O_RDONLY), self.files[0], self.files[not merged])
        # A library that was imported in the template may hold on to the first streams.
        self._first = (sys.stdout, sys.stderr)
        for stream in self._first:
            stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        self._restore_descriptors()
        self.stdin = _Text(_Reader(io.FileIO(0, closefd=False)), "utf-8")
        self.stdout, self.stderr = (
            _Text(_Writer(io.FileIO(number, "w", closefd=False)), "utf-8", "backslashreplace", None, True)
            for number in (1, 2)
        )
        vars(sys).update(__stdin__=self.stdin, __stdout__=self.stdout, __stderr__=self.stderr)
        self.restore()
        process_tree.libc.setvbuf(
            ctypes.c_void_p.in_dll(process_tree.libc, "stdout"), None, _LINE_BUFFERED, 0
        )
        faulthandler.enable(2)

    def restore(self) -> None:
        """Flush what a call has put in their place, and put them back."""
        if sys.stdout is not self.stdout or sys.stderr is not self.stderr or sys.stdin is not self.stdin:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            # Dropping a replacement may close its descriptor, so that is restored last.
            del stream
            sys.stdin, sys.stdout, sys.stderr = self.stdin, self.stdout, self.stderr
        self._restore_descriptors()

    def _restore_descriptors(self) -> None:
        for number, source in enumerate(self._sources):
            os.dup2(source, number)
