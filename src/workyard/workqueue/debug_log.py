"""The debug log of a process: what `-d` and `-o` ask of a command, and `specify_debug_log` of a program."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence

from workyard.model import errors, records
from workyard.model.result import Result
from workyard.model.task import show_id


class DebugLog:
    """Events are written while it is on, to stderr unless it has a file. A file also gets every message."""

    def __init__(self) -> None:
        self.on = False
        self.name = "work_queue_python"
        self.limit = 0
        """The size in bytes at which the file moves to FILE.old; 0 for never."""
        self._path = ":stderr"
        errors.message_listeners.append(self._copy_message)

    def send_to(self, path: str) -> None:
        if path not in (":stderr", ":stdout"):
            path = os.path.abspath(path)
            open(path, "a").close()
        self._path = path

    def write(self, text: str) -> None:
        prefix = f"{time.strftime('%Y/%m/%d %H:%M:%S')} {self.name}[{os.getpid()}] wq: "
        lines = "".join(f"{prefix}{line}\n" for line in errors.printable(text).splitlines())
        with contextlib.suppress(OSError):
            if self._path.startswith(":"):
                print(lines, end="", file=getattr(sys, self._path[1:]), flush=True)
                return
            with open(self._path, "a", encoding="utf-8") as file:
                file.write(lines)
                if self.limit and file.tell() > self.limit and os.path.isfile(self._path):
                    os.replace(self._path, f"{self._path}.old")

    def write_records(self, happened: Sequence[records.Record]) -> None:
        self.write("\n".join(line for record in happened for line in _describe(record)))

    def _copy_message(self, message: str) -> None:
        if not self._path.startswith(":"):
            self.write(message)


def _ending(result: Result) -> str:
    if result.detail and result.detail.reused:
        return "in an earlier run"
    why = f": {result.detail.message}" if result.detail and result.detail.message else ""
    return f"after {result.run_s:.3f} s with {result.outcome.name}{why}"


def _describe(record: records.Record) -> Iterator[str]:
    match record:
        case records.Submitted(tasks=tasks):
            yield from (f"task {show_id(task.id)} submitted: {os.fsdecode(task.body)}" for task in tasks)
        case records.Started(ids=ids, worker=worker):
            yield from (f"task {show_id(task_id)} sent to worker {worker}" for task_id in ids)
        case records.Retried(results=results):
            yield from (f"task {show_id(one.id)} will run again {_ending(one)}" for one in results)
        case records.Finished(results=results):
            yield from (f"task {show_id(one.id)} ended {_ending(one)}" for one in results)
        case records.WorkerJoined(offer=offer, address=address):
            yield f"worker {offer.worker} joined from {address}"
        case records.WorkerLeft(worker=worker, why=why):
            yield f"worker {worker} left: {why}"


debug = DebugLog()
