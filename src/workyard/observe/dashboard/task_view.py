"""One task as the dashboard shows it, and any part of what any of its attempts printed."""

import codecs

from msgspec import Struct

from workyard.journal.checksums import check
from workyard.model.data import Data
from workyard.model.errors import BadInput
from workyard.model.result import Detail, Outcome
from workyard.observe import explain
from workyard.observe.index.table import TaskIndex
from workyard.observe.logs import STREAMS
from workyard.observe.runs import ObservedRun
from workyard.pickling.interpreter import log_records
from workyard.wire.requests import ReadOutput

PIECE_BYTES = 1 << 18
END_BYTES = 1 << 14


class AttemptView(Struct):
    lines: list[str]
    """The first is its heading."""
    message: str
    sent_at: float
    is_running: bool
    sizes: dict[str, int | None]
    """By stream, with None while it runs. Empty if it was lost with its worker or its manager."""


class TaskView(Struct):
    id: str
    state: str
    facts: list[tuple[str, str]]
    attempts: list[AttemptView]


class OutputPlace(Struct, frozen=True):
    id: str
    attempt: int
    """From 1."""
    stream: str
    offset: int = 0
    """A negative one counts from the end."""


class OutputPiece(Struct):
    data: bytes
    end: int
    """The offset at which to go on."""
    has_more: bool


class OutputText(Struct):
    text: str
    end: int
    has_more: bool


class TaskReader:
    def __init__(self, run: ObservedRun, index: TaskIndex, task_id: int) -> None:
        self._run, self._id = run, task_id
        records = index.records if index.share_read == 1 else None
        self._history, live = explain.find_task(run, task_id, records)
        self._live = None if self._history and self._history.result else live

    def view(self) -> TaskView:
        history, live = self._history, self._live
        report = explain.report_found(self._id, history, live)
        attempts = [
            AttemptView(
                list(explain.attempt_summary(number, attempt)),
                "" if attempt.outcome == "exit" and any(self._sizes(number).values()) else attempt.message,
                attempt.sent_at,
                self._is_running(number),
                self._sizes(number),
            )
            for number, attempt in enumerate(report.attempts, 1)
        ]
        if live and not history and self._is_running(1):
            attempts = [AttemptView([f"Running on {live.worker}"], "", live.attempt, True, self._sizes(1))]
        return TaskView(report.id, report.state.replace("_", " "), explain.report_facts(report), attempts)

    def output(self, place: OutputPlace) -> OutputPiece:
        """It ends with a whole line if more follows, and otherwise with a whole character."""
        is_running = self._is_running(place.attempt)
        if place.stream not in STREAMS:
            raise BadInput(f"a task has no stream called {place.stream!r}")
        if self._live and is_running:
            query = ReadOutput(self._live.id, place.stream, place.offset)
            data = self._run.ask_if_live(query, bytes | None) or b""
        else:
            data = self._stored(place)
        if has_more := len(data) > PIECE_BYTES:
            data = data[: data.rfind(b"\n", 0, PIECE_BYTES) + 1 or PIECE_BYTES]
        if has_more or is_running:
            data = data[: codecs.utf_8_decode(data, "replace", False)[1]]
        if place.offset < 0:
            data = data[data.find(b"\n", 0, len(data) // 2) + 1 :]
        return OutputPiece(log_records.as_bytes(data), place.offset + len(data), has_more)

    def _is_running(self, number: int) -> bool:
        if not (self._live and self._live.state in ("running", "returning", "blocked") and self._live.worker):
            return False
        if not self._history:
            return number == 1
        return 0 < number == len(self._history.attempts) and not self._history.attempts[-1].result

    def _printed(self, number: int) -> dict[str, Data]:
        attempts = self._history.attempts if self._history else []
        if not (0 < number <= len(attempts) and (result := attempts[number - 1].result)):
            return {}
        if (
            result.outcome is Outcome.LOST
            and result.detail
            and not (result.detail.stdout or result.detail.stderr)
        ):
            return {}
        return {stream: getattr(result.detail or Detail(), stream) for stream in STREAMS}

    def _sizes(self, number: int) -> dict[str, int | None]:
        if self._is_running(number):
            return dict.fromkeys(STREAMS)
        return {
            name: len(it) if isinstance(it, bytes) else it.size for name, it in self._printed(number).items()
        }

    def _stored(self, place: OutputPlace) -> bytes:
        data, directory = self._printed(place.attempt).get(place.stream), self._run.directory
        if data is None or directory is None:
            raise BadInput(f"the output of attempt {place.attempt} of task {place.id} was not kept")
        if not place.offset:  # Checking takes as long as reading it all, so it is done once.
            check(directory.store, [data])
        with directory.store.open(data) as file:
            file.seek(place.offset if place.offset >= 0 else max(0, file.seek(0, 2) + place.offset))
            return file.read(PIECE_BYTES + 1)


def as_text(piece: OutputPiece) -> OutputText:
    return OutputText(piece.data.decode(errors="replace"), piece.end, piece.has_more)
