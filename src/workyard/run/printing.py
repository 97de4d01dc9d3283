"""Print what tasks wrote: at their end or with `--line-buffer` as they run, and with `--tag` labelled."""

import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from workyard.client.session.handle import TaskHandle
from workyard.client.session.session import Session
from workyard.model.data import Data
from workyard.model.task import show_id
from workyard.observe.console import Console
from workyard.run.fields import Row
from workyard.wire.requests import ReadOutput

FOLLOW_S = 0.1
_CHUNK_BYTES = 1 << 20
_OVERLAP_BYTES = 64


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size and (chunk := file.read(min(size, _CHUNK_BYTES))):
        size -= len(chunk)
        yield chunk


@dataclass
class _Printed:
    """The lines of one stream that were printed while its task ran."""

    size: int = 0
    checksum: int = 0
    end: bytes = b""


class Printer:
    """`tag` gives the text to put before a row's lines."""

    def __init__(self, console: Console, tag: Callable[[Row], bytes] | None, follows: bool) -> None:
        self.tag, self.follows = tag, follows
        self._console = console
        self._running: dict[int, None] = {}
        """The next to be asked about comes first."""
        self._printed: dict[tuple[int, bool], _Printed] = {}
        self._due = 0.0

    def write(self, handle: TaskHandle, data: Data, to_stderr: bool = False) -> None:
        """All that an ended task wrote to one stream, less what has been printed."""
        printed = self._printed.pop((handle.id, to_stderr), None) if self.follows else None
        if not (printed or self.tag):
            if data:
                self._console.write(data, to_stderr)
            return
        with self._console.store.open(data) as file:
            checksum = 0
            for chunk in _chunks(file, printed.size if printed else 0):
                checksum = zlib.crc32(chunk, checksum)
            if printed and checksum != printed.checksum:
                self._console.say(f"task {show_id(handle.id)} ran again, and all of its new output follows")
                file.seek(0)
            starts_line = True
            while chunk := file.read(_CHUNK_BYTES):
                self._console.write(self._tagged(handle, chunk, starts_line), to_stderr)
                starts_line = chunk.endswith((b"\n", b"\r"))

    def note_running(self, ids: list[int]) -> None:
        if self.follows:
            self._running |= dict.fromkeys(ids)

    def follow(self, session: Session, only: int | None) -> None:
        """Print the new lines of running tasks, or of `only` one, for as many as there is time to ask."""
        if time.monotonic() < self._due:
            return
        deadline = time.monotonic() + FOLLOW_S
        for task_id in list(self._running):
            del self._running[task_id]
            if handle := session.unfinished.get(task_id):
                self._running[task_id] = None
                if only in (None, task_id):
                    self._print_new_lines(session, handle, to_stderr=False)
                    self._print_new_lines(session, handle, to_stderr=True)
            if time.monotonic() > deadline:
                break
        self._due = time.monotonic() + FOLLOW_S

    def _print_new_lines(self, session: Session, handle: TaskHandle, to_stderr: bool) -> None:
        printed = self._printed.get((handle.id, to_stderr)) or _Printed()
        # The overlap shows whether this is still the attempt whose lines were printed.
        query = ReadOutput(handle.id, "stderr" if to_stderr else "stdout", printed.size - len(printed.end))
        data: bytes = session.ask(query, bytes | None) or b""
        lines = data[len(printed.end) : max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
        if lines and data.startswith(printed.end):
            self._console.write(self._tagged(handle, lines, starts_line=True), to_stderr)
            self._printed[handle.id, to_stderr] = _Printed(
                printed.size + len(lines), zlib.crc32(lines, printed.checksum), lines[-_OVERLAP_BYTES:]
            )

    def _tagged(self, handle: TaskHandle, text: bytes, starts_line: bool) -> bytes:
        if not self.tag:
            return text
        tag = self.tag(handle.tag[0]) + b"\t"
        # A value may hold a line's end too, which must not be tagged in turn.
        body = (b"\r" + tag).join([part.replace(b"\n", b"\n" + tag) for part in text[:-1].split(b"\r")])
        return (tag if starts_line else b"") + body + text[-1:]
