"""Run commands: spawn, collect what they print, wait, measure."""

import contextlib
import os
import resource
import select
import signal
import sys
import time
from typing import TYPE_CHECKING

from workyard.model.data import INLINE_LIMIT, Data
from workyard.model.reports import (
    EVICTION_GRACE_S,
    TAIL_BYTES,
    describe,
    fail,
    over_limit,
    report_exit,
)
from workyard.model.result import Detail, Outcome, Result, Usage, failure
from workyard.model.task import Spec, Task
from workyard.worker import family
from workyard.worker.ledger import Order
from workyard.worker.slot import words
from workyard.worker.slot.environment import Variables, task_environment
from workyard.worker.slot.outbox import Outbox
from workyard.worker.slot.runner import Execute, Runner
from workyard.worker.workspace import Workspace

if TYPE_CHECKING:
    from workyard.worker.slot.runner import Clock

_STRAGGLER_GRACE_S = 0.25
_SPILL_AFTER_MS = 20
_ARGUMENT_LIMIT = 128 * 1024 - 1
_PIPE_BYTES = 1 << 16
_HELD_BYTES = 2 << 20


class _Stream:
    """A pipe that outlasts its tasks. Unlike a file, `> /dev/stderr` cannot truncate it.

    Output stays in memory unless it is very long or the task is slow, when the worker may want to read it.
    """

    def __init__(self, path: bytes) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.pending: list[bytes] = []
        self.tail = b""
        self.error: OSError | None = None
        self._path = path
        self._size = 0
        self._spilled = False

    def pump(self) -> None:
        data = os.read(self.reader, _PIPE_BYTES)
        self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        self.pending.append(data)
        self._size += len(data)
        if self._size > _HELD_BYTES:
            self.spill()

    def spill(self) -> None:
        pending, self.pending, self._size = self.pending, [], 0
        if pending and not self.error:
            self._spilled = True
            try:
                with open(self._path, "ab") as file:
                    file.writelines(pending)
            except OSError as error:
                self.error = error

    def take(self, outbox: Outbox, task: int) -> Data:
        data: Data = b""
        try:
            if self._spilled:
                self.spill()
                data = outbox.take_stream(task, self._path)
            else:
                data = (
                    outbox.keep(task, self.pending) if self._size > INLINE_LIMIT else b"".join(self.pending)
                )
        except OSError as error:
            self.error = error
        self.pending, self.tail, self._size, self._spilled = [], b"", 0, False
        # Some programs make their output non-blocking, which the next would inherit.
        os.set_blocking(self.writer, True)
        return data


class CommandRunner(Runner):
    def __init__(self, workspace: Workspace, number: int, began: "Clock") -> None:
        super().__init__(workspace, number, began)
        self._base = dict(os.environb)
        self._variables: Variables = {}
        self._setting: object = None
        """What `_variables` were made from."""
        self._environment: Variables = {}
        self._stdout = _Stream(self.directory + b"/stdout")
        self._stderr = _Stream(self.directory + b"/stderr")
        self._streams = {stream.reader: stream for stream in (self._stdout, self._stderr)}
        self._child_ended = family.watch_children()
        self._poller = select.poll()
        for descriptor in (*self._streams, self._child_ended):
            self._poller.register(descriptor, select.POLLIN)
        self._own_kb = 0
        # Children inherit all this, so that a spawn has nothing to set up.
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
        os.dup2(self._stdout.writer, 1)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)

    def executor(self, order: Order, spec: Spec) -> Execute:
        if (setting := (order.serial, order.allocation, order.gpus)) != self._setting:
            self._setting = setting
            os.dup2((self._stdout if spec.work_queue else self._stderr).writer, 2)
            self._variables = task_environment(self._base, order, spec, self.workspace.root)
            os.putenv(b"PATH", self._variables.get(b"PATH", b"/nonexistent").replace(b"\0", b""))
        ok_exit, limit_mb = spec.ok_exit, order.allocation.memory_limit_mb
        return lambda task: self._execute(task, ok_exit, limit_mb, spec.work_queue)

    def enter(self, path: bytes, variables: Variables) -> None:
        os.chdir(path)
        self._environment = {**self._variables, **variables, b"PWD": path}

    def _execute(self, task: Task, ok_exit: tuple[int, ...], limit_mb: int, work_queue: bool) -> Result:
        began = time.monotonic()
        try:
            pid = self._spawn(task.body)
        except (OSError, ValueError) as error:
            return failure(task.id, task.attempt, Outcome.STAGING, f"cannot start it: {describe(error)}")
        exit_code, used = self._wait(pid)
        if exit_code < 0 and work_queue and words.split(task.body):
            # Work Queue programs look for what the shell that was skipped would have reported.
            exit_code = 128 - exit_code
        usage = Usage(used.ru_utime + used.ru_stime, self._peak_mb(used))
        detail = Detail(exit_code=exit_code, usage=usage)
        result = Result(task.id, task.attempt, time.monotonic() - began, b"", detail)
        if family.has_children():
            self._end_stragglers(detail)
        while ready := self._poller.poll(0):
            self._pump(ready)
        if exit_code not in ok_exit:
            self._report_exit(result, exit_code)
        if 0 < limit_mb < usage.memory_mb:
            fail(result, Outcome.MEMORY, *over_limit("memory", usage.memory_mb, limit_mb))
        if self._stdout.tail or self._stderr.tail:
            self._take_output(result, detail)
        return result

    def _spawn(self, command: bytes) -> int:
        # In a group of its own, so that `kill 0` spares the slot.
        if arguments := words.split(command):
            try:
                return os.posix_spawnp(arguments[0], arguments, self._environment, setpgroup=0)
            except OSError:
                pass  # The shell runs a script that has no #! line, and words any failure in the usual way.
        arguments = [b"sh", b"-c", command]
        if len(command) > _ARGUMENT_LIMIT:
            arguments = [b"sh", self.directory + b"/script"]
            with open(arguments[1], "wb") as script:
                script.write(command)
        return os.posix_spawn(b"/bin/sh", arguments, self._environment, setpgroup=0)

    def _wait(self, pid: int) -> tuple[int, resource.struct_rusage]:
        spill_at = 0.0
        while True:
            unspilled = self._stdout.pending or self._stderr.pending
            if self._pump(self._poller.poll(_SPILL_AFTER_MS if unspilled else None)):
                with contextlib.suppress(ChildProcessError):
                    while (ended := os.wait4(-1, os.WNOHANG))[0]:
                        if ended[0] == pid:
                            return os.waitstatus_to_exitcode(ended[1]), ended[2]
            spill_at = spill_at or time.monotonic() + _SPILL_AFTER_MS / 1000
            if time.monotonic() >= spill_at:
                spill_at = 0.0
                self._stdout.spill()
                self._stderr.spill()

    def _pump(self, ready: list[tuple[int, int]]) -> bool:
        """Read what is ready, and say whether a child has ended."""
        child_ended = False
        for descriptor, _ in ready:
            if descriptor == self._child_ended:
                child_ended = bool(os.read(descriptor, 4096))
            else:
                self._streams[descriptor].pump()
        return child_ended

    def _peak_mb(self, used: resource.struct_rusage) -> float:
        # The kernel counts this process's size in a child's peak. Below that, the worker's samples tell.
        if used.ru_maxrss > self._own_kb:
            self._own_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024
        if used.ru_maxrss > self._own_kb:
            return used.ru_maxrss / 1024
        return min(used.ru_minflt * family.PAGE_MB, 1.0)

    def _end_stragglers(self, detail: Detail) -> None:
        """Give a last `tee` or the like a moment, then end what the command left in the background."""
        deadline = time.monotonic() + _STRAGGLER_GRACE_S
        while family.has_children():
            if (left_s := deadline - time.monotonic()) <= 0:
                family.end_descendants()
                detail.message = "processes that it left running were killed"
                return
            self._pump(self._poller.poll(left_s * 1000))

    def _report_exit(self, result: Result, exit_code: int) -> None:
        if exit_code in (-signal.SIGTERM, 128 + signal.SIGTERM):
            time.sleep(EVICTION_GRACE_S)
        report_exit(result, exit_code, self._stderr.tail or self._stdout.tail)

    def _take_output(self, result: Result, detail: Detail) -> None:
        detail.stdout = self._stdout.take(self.outbox, result.id)
        detail.stderr = self._stderr.take(self.outbox, result.id)
        if error := self._stdout.error or self._stderr.error:
            self._stdout.error = self._stderr.error = None
            fail(result, Outcome.DISK, "the worker could not store all that it printed", describe(error))
