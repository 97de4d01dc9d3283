"""How one submission of a task went, in Work Queue's terms."""

import math
import os
import signal
from typing import Any

from workyard.blobs.store import BlobStore
from workyard.model.resources import Allocation
from workyard.model.result import Detail, Outcome, Result, Usage
from workyard.workqueue.api import constants as wq

RESULT_NAMES = {
    wq.WORK_QUEUE_RESULT_SUCCESS: "SUCCESS",
    wq.WORK_QUEUE_RESULT_INPUT_MISSING: "INPUT_MISS",
    wq.WORK_QUEUE_RESULT_OUTPUT_MISSING: "OUTPUT_MISS",
    wq.WORK_QUEUE_RESULT_STDOUT_MISSING: "STDOUT_MISS",
    wq.WORK_QUEUE_RESULT_SIGNAL: "SIGNAL",
    wq.WORK_QUEUE_RESULT_RESOURCE_EXHAUSTION: "RESOURCE_EXHAUSTION",
    wq.WORK_QUEUE_RESULT_TASK_TIMEOUT: "END_TIME",
    wq.WORK_QUEUE_RESULT_UNKNOWN: "UNKNOWN",
    wq.WORK_QUEUE_RESULT_FORSAKEN: "FORSAKEN",
    wq.WORK_QUEUE_RESULT_MAX_RETRIES: "MAX_RETRIES",
    wq.WORK_QUEUE_RESULT_TASK_MAX_RUN_TIME: "MAX_WALL_TIME",
    wq.WORK_QUEUE_RESULT_DISK_ALLOC_FULL: "DISK_FULL",
    wq.WORK_QUEUE_RESULT_RMONITOR_ERROR: "MONITOR_ERROR",
    wq.WORK_QUEUE_RESULT_OUTPUT_TRANSFER_ERROR: "OUTPUT_TRANSFER_ERROR",
}
# For each outcome: the result, and the return status where no exit code came. With -1 there is no output.
_ENDINGS = {
    Outcome.SUCCESS: (wq.WORK_QUEUE_RESULT_SUCCESS, 0),
    Outcome.EXIT: (wq.WORK_QUEUE_RESULT_SUCCESS, 1),
    Outcome.EXCEPTION: (wq.WORK_QUEUE_RESULT_SUCCESS, 0),
    Outcome.CRASHED: (wq.WORK_QUEUE_RESULT_OUTPUT_MISSING, 1),
    Outcome.TIMEOUT: (wq.WORK_QUEUE_RESULT_TASK_MAX_RUN_TIME, 9),
    Outcome.MEMORY: (wq.WORK_QUEUE_RESULT_RESOURCE_EXHAUSTION, 9),
    Outcome.DISK: (wq.WORK_QUEUE_RESULT_RESOURCE_EXHAUSTION, 9),
    Outcome.OUTPUT_MISSING: (wq.WORK_QUEUE_RESULT_OUTPUT_MISSING, 0),
    Outcome.INPUT_MISSING: (wq.WORK_QUEUE_RESULT_INPUT_MISSING, -1),
    Outcome.STAGING: (wq.WORK_QUEUE_RESULT_INPUT_MISSING, 1),
    Outcome.OUTPUT_STORE: (wq.WORK_QUEUE_RESULT_OUTPUT_TRANSFER_ERROR, 0),
    Outcome.EVICTED: (wq.WORK_QUEUE_RESULT_MAX_RETRIES, -1),
    Outcome.LOST: (wq.WORK_QUEUE_RESULT_MAX_RETRIES, -1),
    Outcome.DEADLINE: (wq.WORK_QUEUE_RESULT_TASK_TIMEOUT, -1),
}
_UNFINISHED = (wq.WORK_QUEUE_RESULT_UNKNOWN, -1)
_PLAIN = Detail()
EXHAUSTED = (Outcome.MEMORY, Outcome.DISK)


class SubmissionReport:
    """Times are seconds since the epoch."""

    state = wq.WORK_QUEUE_TASK_READY
    result, return_status = _UNFINISHED
    outcome: Outcome | None = None
    output: str | None = None
    value: Any = None
    hostname: str | None = None
    address: str | None = None
    allocation: Allocation | None = None
    usage: Usage | None = None
    starts = exhausted_attempts = 0
    dispatched_at = ended_at = run_s = total_run_s = exhausted_run_s = 0.0
    input_s = output_s = 0.0
    inputs: tuple[tuple[bytes, int, bool], ...] = ()
    outputs: tuple[tuple[bytes, int, bool], ...] = ()
    """Each file's name in the sandbox, its size, and whether it is cached."""

    def __init__(self, task_id: int, category: str, submitted_at: float) -> None:
        self.id, self.category, self.submitted_at = task_id, category, submitted_at

    @property
    def began_at(self) -> float:
        """A task may wait on its worker, so this is counted back from its end."""
        return max(self.dispatched_at, self.exited_at - self.run_s) if self.dispatched_at else 0.0

    @property
    def sending_at(self) -> float:
        return max(self.dispatched_at, self.began_at - self.input_s)

    @property
    def exited_at(self) -> float:
        return self.ended_at - self.output_s

    @property
    def transfer_s(self) -> float:
        return self.input_s + self.output_s

    def count_attempt(self, result: Result) -> None:
        self.total_run_s += result.run_s
        if result.outcome in EXHAUSTED:
            self.exhausted_attempts += 1
            self.exhausted_run_s += result.run_s
        elif result.outcome is Outcome.RETURNED:
            self.starts -= 1

    def end(self, result: Result, at: float, store: BlobStore) -> None:
        detail = result.detail or _PLAIN
        self.count_attempt(result)
        self.outcome, self.usage, self.run_s = detail.outcome, detail.usage, result.run_s
        self.input_s, self.output_s = detail.input_s, detail.output_s
        self.ended_at = max(at, self.dispatched_at + self.transfer_s + result.run_s)
        self.result, self.return_status = _ENDINGS.get(detail.outcome, _UNFINISHED)
        if detail.outcome is Outcome.DEADLINE and self.state == wq.WORK_QUEUE_TASK_RUNNING:
            self.return_status = signal.SIGKILL.value
        if self.return_status >= 0:
            if detail.exit_code is not None and detail.outcome is not Outcome.TIMEOUT:
                self.return_status = abs(detail.exit_code)
            printed = store.read(detail.stdout) + store.read(detail.stderr)
            self.output = printed.partition(b"\0")[0].decode(errors="surrogateescape")
        if detail.outcome is Outcome.EXCEPTION and not result.value:
            # It could not be loaded or could not send its value, which on stock leaves no result file.
            self.result, self.return_status = _ENDINGS[Outcome.CRASHED]
            self.output = f"{self.output}{detail.message}\n"

    def measured(self) -> dict[str, float | None]:
        if not self.ended_at or not self.dispatched_at:
            return {}
        times: dict[str, float | None] = {
            "start": self.began_at,
            "end": self.exited_at,
            "wall_time": self.run_s,
        }
        if not (usage := self.usage):
            return times
        busy = usage.cpu_s / self.run_s if self.run_s else 0.0
        # Work Queue's programs expect some memory of every monitored task.
        sizes = {"memory": math.ceil(usage.memory_mb) or 1, "disk": math.ceil(usage.disk_mb)}
        return times | sizes | {"cpu_time": usage.cpu_s, "cores": round(busy, 3), "cores_avg": round(busy, 3)}

    def exceeded(self) -> dict[str, float | None]:
        if self.allocation and self.outcome is Outcome.MEMORY:
            return {"memory": self.allocation.memory_mb}
        return {"disk": self.allocation.disk_mb} if self.allocation and self.outcome is Outcome.DISK else {}


def size_of(path: bytes) -> int:
    """The bytes in a file, or 0 for a directory or what is not there."""
    return os.path.getsize(path) if os.path.isfile(path) else 0
