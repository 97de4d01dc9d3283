"""The terminal of a command that runs tasks: their output, messages, and progress beneath both."""

import contextlib
import functools
import os
import shutil
import sys
import time
from collections.abc import Callable
from typing import BinaryIO, ParamSpec

from workyard.blobs.store import BlobStore
from workyard.display.view import one_line
from workyard.model.data import Data
from workyard.model.errors import is_hangup, say, silence

_REDRAW_S = 0.1
_FIRST_LINE_S = 10.0
_LONGEST_GAP_S = 300.0

_Arguments = ParamSpec("_Arguments")


def _outlives_terminal(show: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """The run goes on when its terminal has gone. The journal keeps what tasks print."""

    @functools.wraps(show)
    def guarded(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        try:
            show(*args, **kwargs)
        except OSError as error:
            if not (gone := [stream for stream in (sys.stdout, sys.stderr) if is_hangup(error, stream)]):
                raise
            for stream in gone:
                silence(stream)

    return guarded


class Console:
    """Use it from one thread. Progress is a bar on a terminal, and otherwise a line now and then."""

    def __init__(self, progress: bool = True) -> None:
        self.store = BlobStore()
        """Has tasks' large output. Whoever opens the session sets it."""
        self._has_bar = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._shares_screen = self._has_bar and sys.stdout.isatty()
        self._gap_s = _REDRAW_S if self._has_bar else _FIRST_LINE_S
        self._due = time.monotonic() + self._gap_s if progress else float("inf")
        self._drawn = self._mid_line = False
        self._last: BinaryIO = sys.stdout.buffer

    @property
    def due_in_s(self) -> float:
        """How long until `progress` would show anything."""
        return max(0.0, self._due - time.monotonic())

    @_outlives_terminal
    def write(self, data: Data, to_stderr: bool = False) -> None:
        """A task's output, byte for byte."""
        stream = sys.stderr.buffer if to_stderr else sys.stdout.buffer
        if stream is not self._last:
            self._last.flush()
            self._last = stream
        if on_screen := to_stderr or self._shares_screen:
            self.clear()
        if isinstance(data, bytes):
            stream.write(data)
        else:
            with self.store.open(data) as file:
                shutil.copyfileobj(file, stream, 1 << 20)
                data = os.pread(file.fileno(), 1, max(0, data.size - 1))
        if on_screen and data:
            self._mid_line = not data.endswith(b"\n")

    @_outlives_terminal
    def flush(self) -> None:
        self._last.flush()

    @_outlives_terminal
    def say(self, message: str) -> None:
        self._new_line()
        say(message)

    @_outlives_terminal
    def progress(self, text: str, share: float | None) -> None:
        """`share` is how much is done, if that is known."""
        if self.due_in_s:
            return
        if self._has_bar:
            self._new_line()
            print(_bar(one_line(text), share), end="", file=sys.stderr, flush=True)
            self._drawn = True
        else:
            self.say(text)
            self._gap_s = min(2 * self._gap_s, _LONGEST_GAP_S)
        self._due = time.monotonic() + self._gap_s

    @_outlives_terminal
    def clear(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn = False

    def _new_line(self) -> None:
        self.flush()
        self.clear()
        if self._mid_line:
            print(file=sys.stderr)
            self._mid_line = False


def _bar(text: str, share: float | None) -> str:
    columns = 80
    with contextlib.suppress(OSError):
        columns = os.get_terminal_size(sys.stderr.fileno()).columns or columns
    if share is not None:
        width = max(5, min(30, columns - 72))
        filled = int(width * share)
        text = f"[{'#' * filled}{'.' * (width - filled)}] {int(100 * share)}% {text}"
    return text[: columns - 1]
