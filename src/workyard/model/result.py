"""How an attempt ended."""

from collections.abc import Callable
from enum import IntEnum

from msgspec import Struct

from workyard.model.data import Blob, Data, Reads, Stamp, TreeEntry


class Outcome(IntEnum):
    SUCCESS = 0
    # The task's own doing, as far as one attempt can show.
    EXIT = 1  # an exit code that is not in ok_exit, or a signal
    EXCEPTION = 2
    CRASHED = 3  # the warm process died
    TIMEOUT = 4
    MEMORY = 5
    DISK = 6
    OUTPUT_MISSING = 7
    LEFTOVERS = 8  # undeclared files would have been thrown away
    # The files could not be moved.
    INPUT_MISSING = 9  # at the manager, so no other worker can do better
    STAGING = 10  # at the worker
    OUTPUT_STORE = 11
    # The attempt says nothing about the task.
    RETURNED = 12  # handed back before it started, or for `Detail.inputs_to_copy`
    EVICTED = 13  # stopped by an announced eviction or the worker's wall time
    LOST = 14
    # The scheduler's verdicts.
    PARENT_FAILED = 15
    CANCELLED = 16
    HALTED = 17
    DEADLINE = 18
    UNFIT = 19  # too large for a pool that cannot grow


class Usage(Struct, array_like=True, gc=False):
    cpu_s: float = 0.0
    memory_mb: float = 0.0
    disk_mb: float = 0.0
    """Memory and disk are peaks. Memory is zero if the task was too brief and small to be measured."""


class Detail(Struct, omit_defaults=True, kw_only=True):
    """Whatever there is to say beyond a return value."""

    outcome: Outcome = Outcome.SUCCESS
    message: str = ""
    """Why it failed, for people: the traceback, the end of stderr, what the sandbox did hold."""
    summary: str = ""
    """The message in one line, such as the exception. Failures are grouped by it."""
    inputs_to_copy: list[bytes] = []
    """The names of the inputs whose links the attempt may have taken for files. It is then RETURNED."""
    exit_code: int | None = None
    """Negative for a signal."""
    stdout: Data = b""
    stderr: Data = b""
    parts: list[Data] = []
    usage: Usage | None = None
    outputs: list[list[TreeEntry]] = []
    """By position in the task's outputs; empty where nothing is sent. The manager stores and clears them.

    One more may follow: a directory of the new files that are no output.
    """
    stamps: list[Stamp] = []
    """Of the outputs that it wrote in place, if a follower may since have changed them. Cleared likewise."""
    kept_in: bytes = b""
    """The directory that has a failure's outputs, or a success's files whose places were taken."""
    own_files: Reads | None = None
    """What a journaled call wrote, and what it read of the files that its arguments name."""
    new_reads: Reads | None = None
    """The rest of what it read, which later calls may use too. The manager journals it and clears it."""
    host: str = ""
    """Filled in by the scheduler for failures, and by the worker under `Spec.reports_start`."""
    started_at: float = 0.0
    """In seconds since the epoch, under `Spec.reports_start`."""
    slot: int = 0
    """The number that took the place of `SLOT_MARK`."""
    read_arguments: bool = False
    """The call's process has read `sys.argv`, so a resume reuses it only under the same arguments."""
    reused: bool = False
    """The result is an earlier run's."""
    kept_on: str = ""
    """The worker that keeps a temporary result's parts, whose blobs then have no key."""
    unconfirmed: bool = False
    """A signal may have cut the attempt short. Only inside the worker: see `worker.attempts.results`."""
    input_s: float = 0.0
    output_s: float = 0.0
    """How long a Work Queue task's inputs took to reach its sandbox, and its outputs their destinations."""


class Result(Struct, array_like=True, gc=False, omit_defaults=True):
    id: int
    attempt: int = 0
    run_s: float = 0.0
    value: bytes = b""
    """The pickled return value or exception."""
    detail: Detail | None = None
    """None for a function that just returned."""
    reads: int = 0
    """The token of the latest `Reads` of the call's process, if it has any."""

    @property
    def outcome(self) -> Outcome:
        return self.detail.outcome if self.detail else Outcome.SUCCESS


def failure(task_id: int, attempt: int, outcome: Outcome, message: str, run_s: float = 0.0) -> Result:
    """A result that has only a message, whose first line is its summary."""
    detail = Detail(outcome=outcome, message=message, summary=message.partition("\n")[0])
    return Result(task_id, attempt, run_s, b"", detail)


def why_parent_failed(parent: Result, name: str) -> str:
    """Names the parent, and the task at the root of the failure, in a message that does not grow."""
    assert parent.detail
    cause = parent.detail.summary or parent.outcome.name.lower()
    if parent.outcome is Outcome.PARENT_FAILED:
        return f"it needs {name}, which failed because " + cause.split(", which failed because ", 1)[-1]
    what = "was cancelled" if parent.outcome is Outcome.CANCELLED else f"failed: {cause}"
    return f"it needs {name}, which {what}"


def blobs_of(result: Result) -> list[Blob]:
    """The blobs of a result's value and printed output."""
    if (detail := result.detail) is None or not (detail.stdout or detail.stderr or detail.parts):
        return []
    return [data for data in (detail.stdout, detail.stderr, *detail.parts) if isinstance(data, Blob)]


def replace_stored(detail: Detail, change: Callable[[Blob], Blob]) -> None:
    """Change those of a result's blobs that are in a store."""
    if not (detail.stdout or detail.stderr or detail.parts):
        return
    detail.stdout, detail.stderr, *detail.parts = (
        change(data) if isinstance(data, Blob) and data.key else data
        for data in (detail.stdout, detail.stderr, *detail.parts)
    )
