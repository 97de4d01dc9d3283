"""Run commands: start them, collect what they print, wait, measure, and say how they ended."""

import contextlib
import os
import resource
import select
import signal
import socket
import sys
import time
from typing import TYPE_CHECKING

from workyard.blobs.store import BlobStore
from workyard.model.errors import WorkyardError, printable
from workyard.model.reports import (
    TERMINATED,
    describe,
    fail,
    over_limit,
    report_exit,
    report_unstored,
    show_names,
)
from workyard.model.result import Detail, Outcome, Result, Usage, failure
from workyard.model.task import SLOT_MARK, Extra, Spec, Task, script_of
from workyard.model.units import show_duration
from workyard.system.memory_file import memory_file
from workyard.system.umask import current_umask
from workyard.worker.machine import process_tree
from workyard.worker.machine.workspace import Workspace
from workyard.worker.task import grace, leftovers, save_socket
from workyard.worker.task.current import CurrentTask
from workyard.worker.task.environment import Variables, attempt_variables, deadline_of, task_environment
from workyard.worker.task.processes import Processes, Shell, shell_status
from workyard.worker.task.progress_file import INTERRUPTED, WAS_WRITING, Order, mapped_files
from workyard.worker.task.runner import Execute, TaskRunner
from workyard.worker.task.streams import OutputPipe

if TYPE_CHECKING:
    from workyard.worker.task.runner import Clock

_STOCK_GRACE_S = 0.25
_SPILL_AFTER_MS = 20
_PAUSE_MS = 1
"""Waking for each 4 KB that `grep` printed cost a tenth of its rate."""
_CRASHES = [128 + number for number in (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS)]


class CommandRunner(TaskRunner):
    def __init__(self, workspace: Workspace, number: int, began: "Clock") -> None:
        super().__init__(workspace, number, began)
        self._base = dict(os.environb)
        self._own_umask = current_umask()
        self._variables: Variables = {}
        self._shell: Shell
        self._setting: object = None
        """What `_variables` and `_shell` were made from."""
        self._environment: Variables = {}
        self._processes = Processes(self.directory)
        self._stdout = OutputPipe(self.directory + b"/stdout")
        self._stderr = OutputPipe(self.directory + b"/stderr")
        self._pumps = {stream.reader: stream.pump for stream in (self._stdout, self._stderr)}
        self._pumps[self._processes.reports] = self._processes.read_reports
        self._child_ended, _ = process_tree.watch_children()
        self._poller = select.poll()
        for descriptor in (*self._pumps, self._child_ended):
            self._poller.register(descriptor, select.POLLIN)
        self._pauser = select.poll()
        self._pauser.register(self._child_ended, select.POLLIN)
        self._own_kb = 0
        # Children inherit all this, so that a spawn has nothing to set up.
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
        os.dup2(self._stdout.writer, 1)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        grace.SigtermHandler(began, CommandRunner._execute.__code__, raises=False).install()

    def executor(self, order: Order, spec: Spec) -> Execute:
        if (setting := (order.serial, order.allocation, order.devices)) != self._setting:
            self._setting = setting
            self._stdout.checksums = self._stderr.checksums = spec.checksums
            os.dup2((self._stdout if spec.merge_stderr else self._stderr).writer, 2)
            self._variables = task_environment(self._base, order, spec, self.workspace.root)
            self._variables |= self.checkpoint_variables(spec)
            self._shell = Shell(spec, self._variables)
            umask = spec.umask if spec.program_env and spec.umask is not None else self._own_umask
            if umask is not None:
                os.umask(umask)
            os.putenv(b"PATH", self._variables.get(b"PATH", b"/nonexistent").replace(b"\0", b""))
        if spec.checkpoint:
            return lambda task: self._execute_with_saves(task, spec, order)
        return lambda task: self._execute(task, spec, order)

    def enter(self, path: bytes, variables: Variables) -> None:
        os.chdir(path)
        self._environment = {**self._variables, **variables, b"PWD": path}

    def _execute_with_saves(self, task: Task, spec: Spec, order: Order) -> Result:
        save = CurrentTask(task, spec, order, time.monotonic()).save_checkpoint
        with save_socket.listening(self.directory) as listener:
            self._pumps[listener.fileno()] = lambda: save_socket.answer(listener, save)
            self._poller.register(listener, select.POLLIN)
            try:
                return self._execute(task, spec, order)
            finally:
                self._poller.unregister(listener)
                del self._pumps[listener.fileno()]

    def _execute(self, task: Task, spec: Spec, order: Order) -> Result:
        processes, began, script = self._processes, time.monotonic(), script_of(task)
        self._environment |= attempt_variables(task, deadline_of(order, spec, began))
        if slot := spec.first_slot and spec.first_slot + order.slot_index:
            script = script.replace(SLOT_MARK, b"%d" % slot)
        try:
            if task.extra and (task.extra.parts or task.extra.workdir):
                self._start_with(script, task.extra, slot, order.store)
            else:
                processes.start(script, self._shell, self._environment)
        except (OSError, ValueError, WorkyardError) as error:
            process_tree.end_descendants()
            # Over the limit on processes, the worker runs fewer tasks at once. A first stage may have run.
            again = isinstance(error, BlockingIOError) and (spec.retry_on_loss or len(processes.programs) < 2)
            outcome = Outcome.RETURNED if again else Outcome.STAGING
            return failure(task.id, task.attempt, outcome, f"cannot start it: {describe(error)}")
        if self.began[INTERRUPTED]:
            processes.terminate()  # It has missed the signal.
        self._wait(began)
        exit_code = processes.exit_code
        if spec.exit_is_result and processes.programs:
            # What the shell that was skipped would have reported.
            exit_code = shell_status(exit_code)
        usage = Usage(processes.cpu_s, self._peak_mb())
        detail = Detail(exit_code=exit_code, usage=usage, slot=slot)
        if spec.reports_start:
            detail.started_at, detail.host = time.time() - (time.monotonic() - began), socket.gethostname()
        result = Result(task.id, task.attempt, time.monotonic() - began, b"", detail)
        detail.unconfirmed = exit_code in TERMINATED if spec.stock_shell else not processes.shows_signals
        killed: list[leftovers.Leftover] = []
        if process_tree.has_children() and not self.began[INTERRUPTED]:
            if spec.stock_shell:
                self._end_leftovers_as_stock(detail)
            else:
                killed = leftovers.settle(self._idle, self._say)
                detail.unconfirmed, result.run_s = True, time.monotonic() - began
        if spec.checkpoint and detail.unconfirmed:
            grace.await_notice(self.began)
        if self.began[INTERRUPTED]:
            self._stop()
        while ready := self._poller.poll(0):
            self._pump(ready)
        self._judge(result, detail, spec.ok_exit)
        if killed:
            self._report_killed(result, killed)
        for note in processes.notes:
            self._say(note)
        if 0 < (limit_mb := order.allocation.memory_limit_mb) < usage.memory_mb:
            fail(result, Outcome.MEMORY, *over_limit("memory", usage.memory_mb, limit_mb))
        if self._stdout.tail or self._stderr.tail:
            self._take_output(result, detail)
        return result

    def _stop(self) -> None:
        """The command was interrupted. Its shell may have died at once, while a program is still saving."""
        while True:
            is_last_round = not process_tree.has_children()
            has_more = bool(ready := self._poller.poll(0 if is_last_round else _SPILL_AFTER_MS))
            self._pump(ready)
            self._stdout.spill()
            self._stderr.spill()
            if is_last_round and not has_more:
                break
        status = shell_status(self._processes.exit_code)
        if self.began[WAS_WRITING] and status == 128 + signal.SIGTERM:
            self._say(grace.HALF_WRITTEN)
            grace.die(in_order=False)
        grace.die(in_order=status not in _CRASHES)

    def _start_with(self, script: bytes, extra: Extra, slot: int, store: bytes) -> None:
        """Start it with its standard input and in its directory. This process has them only meanwhile."""
        environment = self._environment
        with contextlib.ExitStack() as stack:
            if extra.parts:
                if isinstance(stdin := extra.parts[0], bytes):
                    file = memory_file("stdin")
                    os.pwrite(file, stdin, 0)
                else:
                    file = os.open(
                        BlobStore(store).path(stdin) if store else self.workspace.cached(stdin.digest),
                        os.O_RDONLY,
                    )
                stack.callback(os.close, file)
                stack.callback(os.close, usual := os.dup(0))
                stack.callback(os.dup2, usual, 0)
                os.dup2(file, 0)
            if extra.workdir:
                path = os.path.join(environment[b"PWD"], extra.workdir.replace(SLOT_MARK, b"%d" % slot))
                os.makedirs(path, exist_ok=True)
                os.chdir(path)
                stack.callback(os.chdir, environment[b"PWD"])
                environment = {**environment, b"PWD": os.getcwdb()}
            self._processes.start(script, self._shell, environment)

    def _wait(self, began: float) -> None:
        spill_at = 0.0
        while True:
            if self._stdout.is_worth_a_pause:
                self._pauser.poll(_PAUSE_MS)
            unspilled = self._stdout.pending or self._stderr.pending
            child_ended = self._pump(self._poller.poll(_SPILL_AFTER_MS if unspilled else None))
            now = time.monotonic()
            if child_ended and self._processes.reap(now - began):
                return
            spill_at = spill_at or now + _SPILL_AFTER_MS / 1000
            if now >= spill_at:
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
                self._pumps[descriptor]()
        return child_ended

    def _idle(self, seconds: float) -> None:
        self._pump(self._poller.poll(seconds * 1000))

    def _say(self, note: str) -> None:
        """On the task's stderr, which every interface shows or keeps."""
        start = "\n" if self._stderr.tail[-1:] not in (b"", b"\n") else ""
        self._stderr.add(f"{start}workyard: {printable(note)}\n".encode())
        self._stderr.spill()

    def _peak_mb(self) -> float:
        # The kernel counts this process's size in a child's peak. Below that, only the worker's samples tell.
        peak_kb = self._processes.peak_kb
        if peak_kb > self._own_kb:
            self._own_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024
        return peak_kb / 1024 if not mapped_files(self.began) and peak_kb > self._own_kb else 0.0

    def _judge(self, result: Result, detail: Detail, ok_exit: tuple[int, ...]) -> None:
        if stage := self._processes.failed_stage(ok_exit):
            if detail.exit_code in ok_exit:
                detail.exit_code = stage.exit_code
            report_exit(result, stage.exit_code, self._stderr.tail, printable(stage.text))
        elif (exit_code := detail.exit_code or 0) not in ok_exit:
            report_exit(result, exit_code, self._stderr.tail or self._stdout.tail)

    def _report_killed(self, result: Result, killed: list[leftovers.Leftover]) -> None:
        names = ", ".join(sorted({leftover.name for leftover in killed}))
        self._say(f"killed {names}, still running {show_duration(leftovers.GRACE_S)} after the command ended")
        if writers := [leftover for leftover in killed if leftover.files]:
            names = ", ".join(sorted({writer.name for writer in writers}))
            files = show_names(list({path for writer in writers for path in writer.files}))
            fail(
                result,
                Outcome.LEFTOVERS,
                f"left {names} running with a file open for writing",
                f"It was killed, so {files} may be cut short. `wait` for it or `kill` it in the command.",
            )

    def _end_leftovers_as_stock(self, detail: Detail) -> None:
        """Give a last `tee` or the like a moment, then end what the command left in the background."""
        deadline = time.monotonic() + _STOCK_GRACE_S
        while process_tree.has_children():
            if (left_s := deadline - time.monotonic()) <= 0:
                process_tree.end_descendants()
                detail.message = "processes that it left running were killed"
                return
            self._idle(left_s)

    def _take_output(self, result: Result, detail: Detail) -> None:
        detail.stdout = self._stdout.take(self.outbox, result.id)
        detail.stderr = self._stderr.take(self.outbox, result.id)
        if error := self._stdout.error or self._stderr.error:
            self._stdout.error = self._stderr.error = None
            report_unstored(result, error)
