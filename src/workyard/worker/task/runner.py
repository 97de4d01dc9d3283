"""What commands and functions have in common: where a task runs, and what becomes of its files."""

import contextlib
import functools
import math
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from workyard.blobs.sandbox_rules import needs_sandbox
from workyard.model.errors import WorkyardError
from workyard.model.reports import describe, detail_of, fail
from workyard.model.result import Outcome, Result, failure
from workyard.model.task import Spec, Task
from workyard.worker.machine.workspace import Workspace
from workyard.worker.task import absent, checkpoint
from workyard.worker.task.outbox import Outbox
from workyard.worker.task.progress_file import Order
from workyard.worker.task.sandbox import Sandbox

Execute = Callable[[Task], Result]

if TYPE_CHECKING:
    Clock = memoryview[float]


class TaskRunner:
    def __init__(self, workspace: Workspace, number: int, began: "Clock") -> None:
        self.began = began
        """The numbers in the progress file's header, of which the first is when the current task began."""
        self.spent = False
        """This process should run nothing more."""
        self.workspace = workspace
        self.directory = workspace.slot(number)
        os.mkdir(self.directory)
        self.outbox = Outbox(self.directory)
        self.sandbox = Sandbox(workspace, self.directory, self.outbox)
        self._all_cpus = os.sched_getaffinity(0)
        self._cpus: tuple[int, ...] = ()
        self._in_origin = False

    def executor(self, order: Order, spec: Spec) -> Execute:
        """What runs one of the order's tasks, in the directory last entered."""
        raise NotImplementedError

    def enter(self, path: bytes, variables: dict[bytes, bytes]) -> None:
        """Run the next tasks in this directory, with these variables too."""
        raise NotImplementedError

    def forget(self) -> None:
        """Drop what was loaded for earlier specs."""

    def review(self) -> None:
        """An order has ended. This is the last moment to become `spent` before the next."""

    def end(self) -> None:
        """No more orders will come, and the process is about to exit."""

    def _pin(self, cpus: tuple[int, ...]) -> None:
        self._cpus = cpus
        for thread in os.listdir("/proc/self/task"):
            # The thread may have ended, or the job's CPUs have changed.
            with contextlib.suppress(OSError):
                os.sched_setaffinity(int(thread), cpus or self._all_cpus)

    def begin(self, order: Order, spec: Spec) -> Execute:
        if order.cpus != self._cpus:
            self._pin(order.cpus)
        execute = absent.guarded(
            self.executor(order, spec), spec, order.sees_origin, self.sandbox, self._retire
        )
        self._in_origin = False
        origin = spec.origin.path if spec.origin and order.sees_origin else None

        def run(task: Task) -> Result:
            if self._in_origin and task.extra is None:
                return execute(task)
            try:
                if needs_sandbox(spec, task, order.sees_origin):
                    return self._run_in_sandbox(execute, order, spec, task)
                if origin is None:
                    raise WorkyardError("this worker does not see the submitter's directory")
                if not self._in_origin:
                    self.enter(origin, {})
                    self._in_origin = True
                return execute(task)
            except (OSError, WorkyardError) as error:
                return failure(task.id, task.attempt, Outcome.STAGING, describe(error))

        return functools.partial(self._run_with_checkpoint, run) if spec.checkpoint else run

    def checkpoint_variables(self, spec: Spec) -> dict[bytes, bytes]:
        return {checkpoint.VARIABLE: checkpoint.path_in(self.directory)} if spec.checkpoint else {}

    def _run_with_checkpoint(self, run: Execute, task: Task) -> Result:
        self.began[0] = math.inf
        try:
            checkpoint.restore(self.workspace, self.directory, task.extra.checkpoint if task.extra else None)
        except (OSError, WorkyardError) as error:
            self.spent = True  # Whatever was unpacked goes with its directory.
            reason = f"its checkpoint could not be unpacked: {describe(error)}"
            return failure(task.id, task.attempt, Outcome.STAGING, reason)
        self.began[0] = time.monotonic()
        result = run(task)
        self.began[0] = math.inf
        checkpoint.remove(self.directory)
        return result

    def tidy(self) -> None:
        """Work that can wait until the results are out."""
        self.sandbox.clear()

    def _retire(self) -> None:
        self.spent = True

    def _run_in_sandbox(self, execute: Execute, order: Order, spec: Spec, task: Task) -> Result:
        self._in_origin = False
        self.began[0] = math.inf
        try:
            opened = time.monotonic()
            self.sandbox.open(spec, task, order.era)
            self.enter(self.sandbox.path, self.sandbox.variables)
            self.began[0] = started = time.monotonic()
            result, ended = execute(task), time.monotonic()
            self.began[0] = math.inf
            self.sandbox.collect(spec, task, result, order.allocation.disk_limit_mb)
            if result.outcome and not spec.numbered_sandbox and not os.path.lexists(self.sandbox.path):
                fail(result, Outcome.LOST, "its private directory was deleted while it ran")
            if spec.time_transfers and task.extra:
                detail = detail_of(result)
                detail.input_s = started - opened if task.extra.inputs else 0.0
                detail.output_s = time.monotonic() - ended if task.extra.outputs else 0.0
        finally:
            self.sandbox.close()
        return result
