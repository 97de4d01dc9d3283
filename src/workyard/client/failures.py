"""What a future raises when its task did not succeed."""

import shlex

from workyard.client.session.handle import TaskHandle
from workyard.model.errors import WorkyardError, printable
from workyard.model.result import Outcome
from workyard.model.task import show_id
from workyard.pickling.interpreter import log_records
from workyard.pickling.loading import CommandResult, Find, command_result, load_result

MAP_FROM_BYTES = 32 << 20
"""Smaller results are read, since a program may keep thousands and each mapping holds a descriptor."""
_NOTE_START = "Raised by Workyard "


class TaskFailed(WorkyardError):
    """A task failed other than by raising. It has the fields of a CommandResult, and these."""

    task: str = ""
    cause: str = ""
    """Such as "exit", "timeout", "memory" or "parent_failed"."""
    host: str = ""
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    run_s: float = 0.0
    cpu_s: float = 0.0
    memory_mb: float = 0.0
    disk_mb: float = 0.0


class CategoryHalted(TaskFailed):
    """The task was not run, because every recent one of its category failed."""


def unloadable(handle: TaskHandle, error: Exception) -> TaskFailed:
    failed = TaskFailed(f"the result of {handle.name} cannot be loaded here: {error}")
    failed.__cause__ = error
    return failed


def _on(host: str) -> str:
    return f" on {host}" if host else ""


def _add_note(error: BaseException, handle: TaskHandle, run_name: str) -> None:
    """Not by `add_note`, which Python 3.10 lacks and a frozen exception refuses."""
    assert handle.result and handle.result.detail
    note = f"{_NOTE_START}{handle.name}{_on(handle.result.detail.host)}"
    if run_name:
        note += f". To run it again here: workyard replay {shlex.quote(run_name)} {show_id(handle.id)}"
    if isinstance(notes := vars(error).setdefault("__notes__", []), list):
        # Of the tasks that it came up through, the first and the last are enough.
        if [isinstance(it, str) and it.startswith(_NOTE_START) for it in notes[-2:]] == [True, True]:
            notes.pop()
        notes.append(printable(note))


def error_of(handle: TaskHandle, run_name: str, find: Find) -> BaseException:
    """The task's own exception if it can be rebuilt here, and otherwise TaskFailed."""
    assert handle.result and handle.result.detail
    result, detail = handle.result, handle.result.detail
    message = detail.message or detail.summary
    if result.value and detail.outcome is Outcome.EXCEPTION:
        try:
            raised = load_result(result, find, map_from=MAP_FROM_BYTES)
        except Exception as error:
            message += f"\n(the exception could not be rebuilt here: {error!r})"
        else:
            if isinstance(raised, BaseException):
                _add_note(raised, handle, run_name)
                return raised
    kind = CategoryHalted if detail.outcome is Outcome.HALTED else TaskFailed
    failed = kind(
        printable(f"{handle.name} failed{_on(detail.host)}: {message}"),
        hint=f"workyard explain {run_name} {show_id(handle.id)}" if run_name else "",
    )
    failed.task, failed.cause, failed.host = show_id(handle.id), detail.outcome.name.lower(), detail.host
    ended = command_result(result, find)
    vars(failed).update({field: getattr(ended, field) for field in CommandResult.__struct_fields__})
    failed.stderr = log_records.as_text(failed.stderr)
    if run_name and result.attempt:
        _add_note(failed, handle, run_name)
    return failed
