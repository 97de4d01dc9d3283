"""Empty a function slot's pipes into its files while a call runs. `worker.task.stdio` is the slot's side."""

import asyncio
import contextlib
import errno
import fcntl
import os
import select
import time

from workyard.system import threads
from workyard.worker.task import progress_file
from workyard.worker.task.progress_file import PIPE_BYTES, PRINTED, STREAM_FILES

_MUCH_BYTES = 16 << 10
_SHORTEST_REST_S, _LONGEST_REST_S = 0.001, 0.05
_LONGEST_TRIP_S = 0.02


class PrintCopier:
    """It rests between trips, for longer while little comes, so that lines do not each wake the worker."""

    def __init__(self, readers: list[int], directory: bytes, progress_fd: int) -> None:
        """It closes the descriptors, in `finish`."""
        self._readers, self._directory, self._progress_fd = readers, directory, progress_fd
        self._loop = asyncio.get_running_loop()
        self._rest_s = _SHORTEST_REST_S
        self._trip: asyncio.Future[bool] | None = None
        self._is_stopped = False
        self._listen()

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._stop_listening()

    async def finish(self) -> None:
        """The slot is dead. Copy its last words."""
        self.stop()
        if self._trip:
            await asyncio.wait([self._trip])
        await threads.shared.finish(self._copy)
        for descriptor in (*self._readers, self._progress_fd):
            os.close(descriptor)

    def _listen(self) -> None:
        for reader in () if self._is_stopped else self._readers:
            self._loop.add_reader(reader, self._on_readable)

    def _stop_listening(self) -> None:
        for reader in self._readers:
            self._loop.remove_reader(reader)

    def _on_readable(self) -> None:
        self._stop_listening()
        self._trip = threads.shared.run(self._copy_while_much_comes)
        self._trip.add_done_callback(self._rest)

    def _rest(self, trip: "asyncio.Future[bool]") -> None:
        self._rest_s = _SHORTEST_REST_S if trip.result() else min(2 * self._rest_s, _LONGEST_REST_S)
        self._loop.call_later(self._rest_s, self._listen)

    def _copy_while_much_comes(self) -> bool:
        """Whether much came."""
        if self._copy() < _MUCH_BYTES:
            return False
        poller, until = select.poll(), time.monotonic() + _LONGEST_TRIP_S
        for reader in self._readers:
            poller.register(reader, select.POLLIN)
        while time.monotonic() < until and poller.poll(1) and self._copy():
            pass
        return True

    def _copy(self) -> int:
        """How many bytes there were, or zero while the slot is copying them itself."""
        try:
            fcntl.lockf(self._readers[0], fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return 0
        size, mark = 0, progress_file.read(self._progress_fd, PRINTED) or 1
        progress_file.write(self._progress_fd, PRINTED, mark)
        for reader, name in zip(self._readers, STREAM_FILES, strict=True):
            try:
                with contextlib.suppress(BlockingIOError):
                    size += len(data := os.read(reader, PIPE_BYTES))
                    with open(self._directory + name, "ab") as file:
                        file.write(data)
            except OSError as error:
                progress_file.write(self._progress_fd, PRINTED, -(error.errno or errno.EIO))
        fcntl.lockf(self._readers[0], fcntl.LOCK_UN)
        return size
