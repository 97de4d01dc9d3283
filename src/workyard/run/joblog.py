"""`--joblog`: a line for each ended task, in GNU parallel's format; and `--retry-failed`, which reads it."""

import os
import signal
import socket
import time
from collections.abc import Container, Iterator
from typing import NamedTuple

from workyard.blobs.store import BlobStore
from workyard.model.data import Data
from workyard.model.errors import BadInput
from workyard.model.result import Outcome, Result
from workyard.run.fields import Row

COLUMNS = ("Seq", "Host", "Starttime", "JobRuntime", "Send", "Receive", "Exitval", "Signal", "Command")
_HEADER = "\t".join(COLUMNS).encode() + b"\n"


class LogEntry(NamedTuple):
    number: int
    host: bytes
    started_at: float
    run_s: float
    sent: int
    received: int
    exit_code: int
    """-1 for a failure that no exit code shows."""
    signal: int
    command: bytes


def size_of(data: Data) -> int:
    return len(data) if isinstance(data, bytes) else data.size


def entry_for(result: Result, number: int, command: bytes, sent: int) -> LogEntry:
    detail = result.detail
    assert detail
    code = detail.exit_code or 0
    if detail.outcome is Outcome.TIMEOUT:
        code, killed_by = -1, signal.SIGTERM.value
    elif detail.outcome is Outcome.SUCCESS or (detail.outcome is Outcome.EXIT and code):
        code, killed_by = 128 - code if code < 0 else code, max(0, -code)
    else:
        code, killed_by = -1, max(0, -code)
    host = b":" if detail.host in ("", socket.gethostname()) else detail.host.encode()
    # A slot that was killed reports no start, and neither did a run without a log.
    started_at = detail.started_at or (0.0 if detail.reused else time.time() - result.run_s)
    received = size_of(detail.stdout)
    return LogEntry(number, host, started_at, result.run_s, sent, received, code, killed_by, command)


def _read(path: str) -> Iterator[tuple[int, int, int, bytes]]:
    """Each line's number, bytes sent, exit code (negative for a signal) and command."""
    with open(path, "rb") as file:
        for place, line in enumerate(file, 1):
            cells = line.removesuffix(b"\n").split(b"\t", 8)
            # A last line without its end was cut short, and so may its command be.
            if line.rstrip() != _HEADER.rstrip() and line.strip():
                try:
                    if not line.endswith(b"\n") or line.startswith(b"\t"):
                        raise ValueError
                    code = -int(cells[7]) or int(cells[6])
                    yield int(cells[0]), int(cells[4]), code, cells[8].replace(b"\0", b"\n")
                except (ValueError, IndexError):
                    hint = "correct or remove the line, or give another --joblog"
                    raise BadInput(f"line {place} of {path} is not a whole line of a job log", hint) from None


def failed_in(path: str, ok_exit: Container[int]) -> list[Row]:
    """The command and number of each task whose latest line is a failure."""
    failed: dict[int, bytes] = {}
    for number, sent, code, command in _read(path):
        if sent:
            raise BadInput(
                f"task {number} of {path} was sent input, which no log holds", "give --resume instead"
            )
        failed.pop(number, None)
        if code not in ok_exit:
            failed[number] = command
    return [(command, b"%d" % number) for number, command in sorted(failed.items())]


class JobLog:
    """With `resumes`, the log goes on, and gains a reused task only if it lacks that one."""

    def __init__(self, path: str, appends: bool, resumes: bool) -> None:
        self._known = {hash(line) for line in _read(path)} if resumes and os.path.isfile(path) else set()
        self._file = open(path, "ab" if appends or resumes else "wb")  # noqa: SIM115
        if not os.fstat(self._file.fileno()).st_size:
            self._file.write(_HEADER)
        self.flush, self.close = self._file.flush, self._file.close

    def add(self, entry: LogEntry, row: Row, result: Result, store: BlobStore) -> None:
        line = entry.number, entry.sent, -entry.signal or entry.exit_code, entry.command
        if not (result.detail and result.detail.reused and hash(line) in self._known):
            command = entry.command.replace(b"\n", b"\0")
            self._file.write(b"%d\t%b\t%.3f\t%10.3f\t%d\t%d\t%d\t%d\t%b\n" % (*entry[:-1], command))
