"""Make a result of what a dead slot left: its output so far, and the files wanted after a failure."""

import contextlib
import os
import signal

from workyard.model.errors import WorkyardError
from workyard.model.reports import detail_of, ending, fail, last_words
from workyard.model.result import Outcome, Result
from workyard.model.task import Spec, Task
from workyard.worker.machine.workspace import Workspace
from workyard.worker.slots.slot import KillReason
from workyard.worker.task.fork_messages import Died
from workyard.worker.task.outbox import Outbox
from workyard.worker.task.sandbox import Sandbox, sandbox_path


def crash_reason(death: Died, spec: Spec) -> KillReason:
    process = "the Python process that ran it" if spec.function else "the process that started it"
    hint = "The kernel does that when memory runs out." if death.exit_code == -signal.SIGKILL else ""
    return KillReason(Outcome.CRASHED, f"{process} ended with {ending(death.exit_code)}", hint)


def salvage(
    workspace: Workspace, directory: bytes, spec: Spec, task: Task, result: Result, kill_reason: KillReason
) -> None:
    """Blocks on the disk."""
    from workyard.pickling.interpreter import log_records

    outbox, detail = Outbox(directory), detail_of(result)
    with contextlib.suppress(OSError):
        outbox.discard()
        detail.stdout = outbox.take_stream(task.id, directory + b"/stdout")
        detail.stderr = outbox.take_stream(task.id, directory + b"/stderr")
    said = detail.stdout if spec.merge_stderr else detail.stderr
    detail.message = last_words(log_records.as_bytes(said)) if isinstance(said, bytes) else ""
    fail(result, kill_reason.outcome, kill_reason.summary, kill_reason.evidence)
    sandbox = Sandbox(workspace, directory, outbox)
    sandbox.path = sandbox_path(workspace, directory, spec, task.id)
    if os.path.isdir(sandbox.path):
        if result.outcome not in (Outcome.EVICTED, Outcome.CANCELLED):
            with contextlib.suppress(OSError, WorkyardError):
                sandbox.collect(spec, task, result)
        sandbox.close()
