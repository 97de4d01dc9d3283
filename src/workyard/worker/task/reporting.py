"""Send a task's reports. In a flood only the latest is kept, so that it slows neither task nor manager."""

import contextlib
import reprlib
import sys
import threading
import time
from collections.abc import Callable

from workyard.model.errors import BadInput, WorkyardError, printable
from workyard.pickling.dumping import ResultPickler, dump
from workyard.wire.task_requests import SHOWN_CHARACTERS, Report

_MOST_BYTES = 1 << 20
_BURST = 10_000
_PER_SECOND = 100
"""After the burst. In both, a report counts once more for each `_UNIT_BYTES`."""
_UNIT_BYTES = 4096
_WAIT_S = 0.1

_short = reprlib.Repr()
_short.maxdict = _short.maxlist = _short.maxtuple = 8


def _report_of(value: object) -> Report:
    try:
        body, parts = dump(value, b"".join, pickler=ResultPickler())  # type: ignore[arg-type]
    except Exception as error:
        raise BadInput(f"a report cannot be pickled: {error}", hint="report plain values") from None
    shown = value if type(value) is str else _short.repr(value)
    report = Report([body, *parts], printable(shown[:SHOWN_CHARACTERS]))  # type: ignore[list-item]
    if (size := sum(map(len, report.pieces))) > _MOST_BYTES:
        raise BadInput(
            f"a report of {size:,} bytes is over the limit of {_MOST_BYTES:,}", hint="return it instead"
        )
    return report


class Reporter:
    def __init__(self, tell: Callable[[Report], None]) -> None:
        self._tell = tell
        self._lock = threading.RLock()
        self._allowance, self._counted_at = float(_BURST), time.monotonic()
        self._latest: Report | None = None
        """It waits for its turn."""
        self._timer: threading.Timer | None = None
        self._has_skipped = False

    def report(self, value: object) -> None:
        report = _report_of(value)
        with self._lock:
            if self._latest and not self._has_skipped:
                self._has_skipped = True
                print(
                    "workyard: a task reports too often, so some of its reports are skipped", file=sys.stderr
                )
            self._latest = report
            self._send_or_wait()

    def finish(self) -> None:
        """The last report always arrives."""
        with self._lock, contextlib.suppress(WorkyardError):
            if self._timer:
                self._timer.cancel()
            self._send()

    def _send_or_wait(self) -> None:
        now = time.monotonic()
        self._allowance = min(_BURST, self._allowance + (now - self._counted_at) * _PER_SECOND)
        self._counted_at = now
        if self._allowance > 0:
            self._send()
        elif self._latest and not self._timer:
            self._timer = threading.Timer(_WAIT_S, self._on_timer)
            self._timer.daemon = True
            self._timer.start()

    def _on_timer(self) -> None:
        with self._lock, contextlib.suppress(WorkyardError):
            self._timer = None
            self._send_or_wait()

    def _send(self) -> None:
        report, self._latest = self._latest, None
        if report:
            self._allowance -= 1 + sum(map(len, report.pieces)) // _UNIT_BYTES
            self._tell(report)
