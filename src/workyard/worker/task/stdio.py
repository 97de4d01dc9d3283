"""A function slot's standard streams, which no call can spoil for the next.

They are pipes, since `> /dev/stdout` would truncate a file. The slot empties them into its files at the end
of each call. Its worker does so meanwhile, and after a crash: a thread here would stall behind compiled code
that holds the GIL. A lock on the first pipe keeps the two from putting the text out of order.
"""

import contextlib
import ctypes
import faulthandler
import fcntl
import io
import os
import select
import socket
import sys
from typing import TYPE_CHECKING, Any

from workyard.worker.machine import process_tree
from workyard.worker.task.progress_file import PIPE_BYTES, PRINTED, STREAM_FILES

if TYPE_CHECKING:
    from workyard.worker.task.runner import Clock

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
    """Sends all output to files, a line at a time. `orders_fd` leads to the worker."""

    def __init__(self, directory: bytes, merged: bool, header: "Clock", orders_fd: int) -> None:
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
        self.files = [os.open(directory + name, flags, 0o600) for name in STREAM_FILES]
        self._header = header
        self._readers, self.writers = zip(os.pipe(), os.pipe(), strict=True)
        self._sources = [os.open(os.devnull, os.O_RDONLY), self.writers[0], self.writers[not merged]]
        poller = select.poll()
        for number, reader in enumerate(self._readers, 1):
            os.set_blocking(reader, False)
            poller.register(reader, select.POLLIN)
            poller.register(number, 0)
        self.poll = poller.poll
        """Finds something if a pipe holds text, or a stream's descriptor has been closed."""
        with socket.socket(fileno=os.dup(orders_fd)) as orders:
            orders.setblocking(True)  # Whatever default time-out an import has set.
            socket.send_fds(orders, [b"|"], self._readers)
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
        # A subprocess shares this flag, and Node.js or ssh may leave it off. A full pipe then loses text.
        os.set_blocking(1, True)
        os.set_blocking(2, True)

    def empty_pipes(self) -> None:
        """The files then have all that was printed so far."""
        fcntl.lockf(self.writers[0], fcntl.LOCK_EX)
        try:
            mark, self._header[PRINTED] = int(self._header[PRINTED]), 0.0
            for ready, _ in self.poll(0):
                if ready not in self._readers:
                    self._restore_descriptors()
                    continue
                data, file = os.read(ready, PIPE_BYTES), self.files[self._readers.index(ready)]
                while data:
                    data = data[os.write(file, data) :]
        finally:
            fcntl.lockf(self.writers[0], fcntl.LOCK_UN)
        if mark < 0:
            raise OSError(-mark, os.strerror(-mark))

    def leave_pipes(self) -> None:
        """For the process's exit, by which time its worker may have gone."""
        with contextlib.suppress(OSError):
            self.empty_pipes()
            for writer, file in zip(self.writers, self.files, strict=True):
                os.dup2(file, writer, inheritable=False)
            self._restore_descriptors()

    def _restore_descriptors(self) -> None:
        for number, source in enumerate(self._sources):
            os.dup2(source, number)
