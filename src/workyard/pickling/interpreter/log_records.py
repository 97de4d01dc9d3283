"""Log records on their way from a call to the program's handlers.

Each is one marked line of JSON in the call's standard error. So it is kept if the process crashes, can come
from a process that the call forked, and is stored, moved and followed as all output is.
"""

import json
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

_MARK = "\x1eworkyard log record "
_LINE = re.compile(re.escape(_MARK) + r"(\{.*\})\n")


class Forwarder(logging.Handler):
    """Stands on each logger that has handlers in the program."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self.setFormatter(logging.Formatter())

    def emit(self, record: logging.LogRecord) -> None:
        # The program passes it up through the loggers itself.
        if vars(record).get("_is_forwarded"):
            return
        try:
            self.format(record)
            fields = {**vars(record), "msg": record.message, "args": None, "exc_info": None, "message": None}
            os.write(self._descriptor, f"{_MARK}{json.dumps(fields, default=str, skipkeys=True)}\n".encode())
        except Exception:
            self.handleError(record)
        vars(record)["_is_forwarded"] = True


def split(text: str) -> Iterator[str | logging.LogRecord]:
    """What was printed and what was logged, in order."""
    for place, piece in enumerate(_LINE.split(text)):
        if fields := place % 2 and _fields(piece):
            record = logging.makeLogRecord(fields)
            if record.levelname == f"Level {record.levelno}":
                record.levelname = logging.getLevelName(record.levelno)
            yield record
        elif piece:
            yield piece


def as_text(text: str) -> str:
    """With each record as `logging.basicConfig` would show it."""
    show = logging.Formatter(logging.BASIC_FORMAT).format
    return "".join(piece if isinstance(piece, str) else show(piece) + "\n" for piece in split(text))


def as_bytes(output: bytes) -> bytes:
    """The same, leaving all other bytes as they are."""
    return os.fsencode(as_text(os.fsdecode(output))) if _MARK.encode() in output else output


def _fields(line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None
