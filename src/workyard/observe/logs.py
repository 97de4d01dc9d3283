"""A task's output: from its worker while it runs, and from the journal once it has ended."""

import codecs
import time
from collections.abc import Iterator
from typing import TextIO

from workyard.model.errors import printable, say
from workyard.model.result import Detail
from workyard.observe.explain import find_task
from workyard.observe.runs import ObservedRun
from workyard.observe.task_history import TaskHistory, printed, task_histories
from workyard.pickling.interpreter import log_records
from workyard.wire.requests import ReadOutput

STREAMS = ("stdout", "stderr")
_POLL_S = 0.3
_FULL_READ_BYTES = 1 << 19
_JOURNAL_POLLS = 10

Piece = tuple[str, bytes]
"""A stream's name, and more of it."""


class OutputWriter:
    """Writes bytes as they are, except that they cannot drive a terminal."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def write(self, data: bytes) -> None:
        if self._file.isatty():
            # A carriage return can harm nothing but its own line, and progress meters need it.
            self._file.write("\r".join(map(printable, self._decoder.decode(data).split("\r"))))
        else:
            self._file.buffer.write(data)
        self._file.flush()


class OutputReader:
    def __init__(self, run: ObservedRun, task_id: int) -> None:
        self._run = run
        self._task_history, self._live = find_task(run, task_id)
        self._id = self._live.id if self._live else task_id
        self._offsets = dict.fromkeys(STREAMS, 0)
        self._attempt: int | None = None

    def pieces(self, follow: bool) -> Iterator[Piece]:
        if self._live:
            yield from self._from_worker(follow)
            if self._live:
                return
            self._task_history = self._ended_task_history()
        yield from self._from_journal()

    def _from_worker(self, follow: bool) -> Iterator[Piece]:
        while task := self._live:
            self._look_at(task.attempt)
            most = 0
            for stream, offset in self._offsets.items():
                if data := self._run.ask_if_live(ReadOutput(task.id, stream, offset), bytes | None):
                    self._offsets[stream], most = offset + len(data), max(most, len(data))
                    yield stream, log_records.as_bytes(data)
            if most < _FULL_READ_BYTES and follow:
                time.sleep(_POLL_S)
            self._live = next(iter(self._run.tasks(ids=[task.id])), None)
            if most < _FULL_READ_BYTES and self._live and not follow:
                if not any(self._offsets.values()):
                    say(f"no output yet: the task is {task.state}")
                return

    def _look_at(self, attempt: int) -> None:
        if attempt != self._attempt and any(self._offsets.values()):
            say("the task was started again, so its output starts over")
            self._offsets = dict.fromkeys(STREAMS, 0)
        self._attempt = attempt

    def _ended_task_history(self) -> TaskHistory | None:
        """The journal may lag a little behind the manager, as it does on NFS."""
        task_history = None
        for _ in range(_JOURNAL_POLLS if self._run.directory else 0):
            assert self._run.directory
            if (
                task_history := task_histories(self._run.directory, {self._id}).get(self._id)
            ) and task_history.result:
                break
            time.sleep(_POLL_S)
        return task_history

    def _from_journal(self) -> Iterator[Piece]:
        attempts = self._task_history.attempts if self._task_history else []
        last = next((attempt.result for attempt in reversed(attempts) if attempt.result), None)
        if not (last and self._run.directory):
            say("no output was kept: no attempt has a result in the run's journal")
            return
        self._look_at(last.attempt)
        detail = last.detail or Detail()
        for stream, data in zip(STREAMS, (detail.stdout, detail.stderr), strict=True):
            yield from (
                (stream, log_records.as_bytes(chunk))
                for chunk in printed(self._run.directory, data, self._offsets[stream])
            )
