"""Tasks that a coprocess runs. They need a sandbox like any other, but no slot."""

import asyncio
import contextlib
import os
import tempfile
import time
from collections.abc import Awaitable, Callable

from workyard.model.data import INLINE_LIMIT
from workyard.model.errors import WorkyardError
from workyard.model.reports import describe
from workyard.model.result import Detail, Outcome, Result, failure
from workyard.model.task import Spec, Task
from workyard.model.units import show_duration
from workyard.system import threads
from workyard.worker.machine import disk
from workyard.worker.machine.workspace import Workspace
from workyard.worker.task.outbox import Outbox
from workyard.worker.task.sandbox import Sandbox

Call = Callable[[Task, bytes], Awaitable[bytes]]
"""Runs a task in the sandbox at that path, and gives its output. May raise WorkyardError or OSError."""


async def run_in_coprocess(
    call: Call,
    workspace: Workspace,
    spec: Spec,
    task: Task,
    era: int,
    deliver: Callable[[list[Result], bytes], None],
) -> None:
    directory = tempfile.mkdtemp(prefix=b"call-", dir=workspace.root)
    outbox = Outbox(directory)
    sandbox = Sandbox(workspace, directory, outbox)
    try:
        try:
            await threads.shared.finish(sandbox.open, spec, task, era)
            result = await _call(call, spec, task, sandbox.path, outbox)
            await threads.shared.finish(sandbox.collect, spec, task, result)
        except (OSError, WorkyardError) as error:
            result = failure(task.id, task.attempt, Outcome.STAGING, describe(error))
        sandbox.close()
        deliver([result], directory)
    finally:
        sandbox.close()
        with contextlib.suppress(RuntimeError):
            threads.shared.run(disk.remove, os.fsencode(directory))


async def _call(call: Call, spec: Spec, task: Task, sandbox: bytes, outbox: Outbox) -> Result:
    began = time.monotonic()
    try:
        output = await asyncio.wait_for(call(task, sandbox), spec.timeout_s)
    except asyncio.TimeoutError:
        outcome, reason = Outcome.TIMEOUT, f"ran past its time limit of {show_duration(spec.timeout_s or 0)}"
    except (OSError, WorkyardError) as error:
        outcome, reason = Outcome.CRASHED, describe(error)
    else:
        stdout = (
            output
            if len(output) <= INLINE_LIMIT
            else await threads.shared.finish(outbox.keep, task.id, [output])
        )
        return Result(
            task.id, task.attempt, time.monotonic() - began, b"", Detail(exit_code=0, stdout=stdout)
        )
    return failure(task.id, task.attempt, outcome, reason, time.monotonic() - began)
