"""Show in the program what its tasks print: as it comes if it is streamed, and the rest when they end."""

import contextlib
import logging
import sys
import zlib
from typing import Any

from workyard.model.errors import is_hangup, silence
from workyard.model.result import Result
from workyard.pickling import loading
from workyard.pickling.interpreter import log_records
from workyard.wire.task_requests import Printed

_NOTHING = 0, 0


class TaskOutput:
    def __init__(self) -> None:
        self.shown: dict[int, list[tuple[int, int]]] = {}
        """By unfinished task: the length and checksum of what was streamed of its stdout and stderr."""

    def stream(self, task_id: int, printed: Printed) -> None:
        shown = self.shown.setdefault(task_id, [_NOTHING, _NOTHING])
        length, checksum = shown[printed.is_stderr] if printed.offset else _NOTHING
        if printed.offset == length:  # After a gap, the rest waits for the result.
            shown[printed.is_stderr] = length + len(printed.data), zlib.crc32(printed.data, checksum)
            show(printed.data, sys.stderr if printed.is_stderr else sys.stdout)

    def show_rest(self, result: Result, find: loading.Find) -> None:
        assert result.detail
        shown = self.shown.get(result.id, [_NOTHING, _NOTHING])
        streams = (result.detail.stdout, sys.stdout), (result.detail.stderr, sys.stderr)
        for (data, stream), (length, checksum) in zip(streams, shown, strict=True):
            with contextlib.suppress(OSError):
                whole = memoryview(loading.view(data, find))
                # What was streamed may have been an earlier attempt's.
                show(whole[length:] if zlib.crc32(whole[:length]) == checksum else whole, stream)


def show(output: bytes | memoryview, stream: Any) -> None:
    """Print what a call printed, and give what it logged to this program's handlers."""
    for piece in log_records.split(str(output, "utf-8", "replace")):
        if isinstance(piece, str):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                encoding = stream.encoding or "utf-8"
                try:
                    stream.write(piece.encode(encoding, "replace").decode(encoding))
                    stream.flush()
                except OSError as error:
                    if is_hangup(error, stream):
                        silence(stream)
        else:
            try:
                logging.getLogger(piece.name).handle(piece)
            except Exception:
                # A faulty handler or filter must not cost the program its results.
                sys.excepthook(*sys.exc_info())
