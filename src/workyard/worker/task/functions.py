"""Run functions in this process, which stays warm between them.

A spec's function is loaded at its first call, and kept. `executor` does all the set-up that an order's tasks
share, and returns the closure that runs each one. A process that can no longer be trusted, as when it has
outgrown its memory or a call has closed its stdout, sets `spent`, and the worker replaces it.
"""

import contextlib
import functools
import math
import os
import pickle
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from workyard.blobs.sandbox_rules import needs_sandbox
from workyard.blobs.store import BlobStore
from workyard.model.data import INLINE_LIMIT, Blob, Data
from workyard.model.reports import detail_of, fail, over_limit, report_unstored, usage_of
from workyard.model.resources import Allocation
from workyard.model.result import Detail, Outcome, Result, failure
from workyard.model.settings import DEBUGGER_VARIABLE
from workyard.model.task import Spec, Task, grace_of
from workyard.pickling import exceptions, loading
from workyard.pickling.chunks import Chunks
from workyard.system.heap import keep_freed_memory
from workyard.worker.machine import process_tree
from workyard.worker.machine.workspace import Workspace
from workyard.worker.task import current, ending, grace
from workyard.worker.task.checkpoint import WriteWatch
from workyard.worker.task.environment import Variables, task_environment
from workyard.worker.task.footprint import Footprint, Peak
from workyard.worker.task.imports import SandboxImports
from workyard.worker.task.initialized import ProcessSettings
from workyard.worker.task.interpreter import Interpreter, WatchedArgv
from workyard.worker.task.interruption import SPAWN_S, CallWatch, has_handler
from workyard.worker.task.loaded import Loaded, load_initializer
from workyard.worker.task.opened import OpenedFiles
from workyard.worker.task.progress_file import (
    CPU_BEFORE_S,
    INTERRUPTED,
    PRINTED,
    STREAM_FILES,
    WAS_WRITING,
    Order,
)
from workyard.worker.task.runner import Execute, TaskRunner
from workyard.worker.task.stdio import StandardStreams

if TYPE_CHECKING:
    from workyard.worker.task.runner import Clock

_MEASURED_FROM_S = 0.005
"""Measuring takes about 60 microseconds, and a shorter call cannot have used much."""
_CPU_MARK_S = 0.000_25
"""A measured call is charged with at most this much of earlier calls. Reading it for each would slow them."""
_LOADING_GRACE_S = 120.0
"""Imports are not run time, but one that hangs should still meet the time limit."""
_TOUCHES_SYSTEM_S = 0.000_01
"""A shorter call cannot have opened a file to put in the place of a standard stream."""
_REVIEW_CPU_S = 0.05
"""Calls that are too short to be measured may still leak. A process that is idle or kept waiting does not."""
_FREED_BYTES = 8 << 20
_INITIALIZING = "the initializer failed"


def _cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class _Vanished(Exception):
    pass


def _find_in_place(store: bytes, blob: Blob) -> bytes:
    if not os.access(path := BlobStore(store).path(blob), os.R_OK):
        raise _Vanished(f"one of its arguments is no longer at {os.fsdecode(path)!r}")
    return path


class Inherited(NamedTuple):
    """The environments of a slot that was forked from a template."""

    workers: Variables
    tasks: Variables


class FunctionRunner(TaskRunner):
    """The worker sends it only specs that agree on all that a loaded library may have remembered."""

    def __init__(
        self, workspace: Workspace, number: int, began: "Clock", inherited: Inherited | None = None
    ) -> None:
        super().__init__(workspace, number, began)
        self._base, self._variables = inherited or Inherited(dict(os.environb), {})
        self._functions: dict[int, Loaded] = {}
        self._opened = OpenedFiles(workspace.root)
        self._cwd = os.open("/", os.O_PATH)
        self._cwd_path = b""
        self._task = Task(0, 0, b"")
        self._order: tuple[Order, Spec]
        self._current: current.CurrentTask | None = None
        self._initialized: ProcessSettings | None = None
        self._handler = grace.SigtermHandler(began, loading.run_call.__code__, raises=True)
        self._handler.install()
        self._watch = CallWatch(self._handler)
        self._streams: StandardStreams | None = None
        self._interpreter: Interpreter
        self._allocation: Allocation | None = None
        self._limit_mb = self._share_mb = 0
        self._measured_at = -math.inf
        ending.disown_inherited()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # glibc keeps twice as much freed memory as the largest block that it has seen freed. With less,
        # each call on 1 MB values faulted all its memory in afresh, which took half of its time.
        bytes(_FREED_BYTES)
        self._footprint = Footprint(began)

    def review(self) -> None:
        if time.process_time() > self._measured_at + _REVIEW_CPU_S:
            self._measure_memory()

    def end(self) -> None:
        if self._streams:
            self._streams.leave_pipes()
        ending.end()

    def current_task(self) -> current.CurrentTask:
        if not self._current or self._current._task is not self._task:
            order, spec = self._order
            self._current = current.CurrentTask(self._task, spec, order, min(self.began[0], time.monotonic()))
        return self._current

    def forget(self) -> None:
        self._functions.clear()

    def enter(self, path: bytes, variables: Variables) -> None:
        directory = os.open(path, os.O_PATH | os.O_DIRECTORY)
        os.dup2(directory, self._cwd, inheritable=False)
        os.close(directory)
        self._opened.may_have_moved = True
        if path != self._cwd_path:
            self._cwd_path = os.environb[b"PWD"] = path
            os.environb.update(variables)
            if variables and (tempfile := sys.modules.get("tempfile")):
                vars(tempfile)["tempdir"] = None

    def executor(self, order: Order, spec: Spec) -> Execute:
        self._order = order, spec
        if not (streams := self._streams):
            current.source, current.scratch, current.pid = self.current_task, self.directory, os.getpid()
            streams = self._streams = StandardStreams(
                self.directory, spec.merge_stderr, self.began, current.orders_fd
            )
            self._interpreter = Interpreter(streams.writers[1])
        if order.spec or spec.fresh_function or order.allocation != self._allocation:
            self._allocation = order.allocation
            variables = task_environment(self._base, order, spec, self.workspace.root)
            self._set_environment(variables | self.checkpoint_variables(spec))
        if spec.checkpoint:
            self._handler.watch_writes = lambda: WriteWatch(self.directory, grace_of(spec))
        self.began[CPU_BEFORE_S] = _cpu_s()
        function: Callable[..., Any] | None = None
        self._limit_mb, self._share_mb = order.allocation.memory_limit_mb, order.share_mb
        if spec.temporary and not self._limit_mb:
            # Each such call makes a large value, and drops it.
            keep_freed_memory(128 << 20, 256 << 20)

        # All that follows is paid for each call, so all that it uses is local.
        find = functools.partial(_find_in_place, order.store) if order.store else self._find
        keep = self._keep
        run_call, dump_value = (
            self._run_initialized_call if spec.initializer else loading.run_call,
            _dump_value,
        )
        clock, poll, return_to, cwd = time.monotonic, streams.poll, os.fchdir, self._cwd
        stdout, stderr, opened, at_end = streams.stdout, streams.stderr, self._opened, current.at_end

        header, replaced = self.began, self._watch.replaced
        mark_due = clock() + _CPU_MARK_S

        def execute(task: Task) -> Result:
            nonlocal function, mark_due
            self._task = task
            if opened.may_have_moved:
                return_to(cwd)
                opened.may_have_moved = not opened.is_hooked
            began, context = clock(), "the function could not be loaded"
            try:
                if function is None:
                    if spec.initializer and not self._initialized:
                        context = _INITIALIZING
                        self._initialize(spec, order)
                        context = "the function could not be loaded"
                    function = self._activate(spec, order)
                    began = clock()
                if began > mark_due:
                    header[CPU_BEFORE_S], mark_due = _cpu_s(), began + _CPU_MARK_S
                context = ""
                value = run_call(function, task, find)
                if at_end and current.children:
                    current.children.drain()
                context = "its result could not be pickled"
                pickled, parts = dump_value(value, keep)
                result = Result(task.id, task.attempt, clock() - began, pickled)
                if parts:
                    result.detail = Detail(parts=parts)
            except _Vanished as error:
                return failure(task.id, task.attempt, Outcome.STAGING, str(error))
            except BaseException as error:
                result = Result(
                    task.id, task.attempt, clock() - began, *exceptions.dump_exception(error, keep, context)
                )
                detail_of(result).unconfirmed = isinstance(error, KeyboardInterrupt)
                if DEBUGGER_VARIABLE in spec.env:
                    _debug(error)
                if context is _INITIALIZING:
                    detail_of(result).outcome = Outcome.STAGING  # So other workers are tried.
            while at_end:
                at_end.pop()()
            if result.run_s > _TOUCHES_SYSTEM_S or sys.stdout is not stdout or sys.stderr is not stderr:
                streams.restore()
                opened.may_have_moved = True  # Compiled code can change it unseen.
                if header[INTERRUPTED] or replaced or spec.checkpoint:
                    self._after_signals(spec)
            try:
                stdout.flush()
                stderr.flush()
                if poll(0) or header[PRINTED]:
                    self._take_output(result, streams)
            except (OSError, ValueError):
                self.spent = True
                self._take_output(result, streams)
            if result.run_s > SPAWN_S and not spec.stock_shell and self._watch.may_hide_signal():
                detail_of(result).unconfirmed = True
            if WatchedArgv.was_read:
                detail_of(result).read_arguments = True
            if result.run_s > _MEASURED_FROM_S:
                self._measure(result)
            return result

        def execute_afresh(task: Task) -> Result:
            """No call sees what another did to its function."""
            nonlocal function
            imports = SandboxImports(self._cwd_path) if task.extra and task.extra.inputs else None
            try:
                return execute(task)
            finally:
                function = None
                self._functions.pop(order.serial, None)
                if imports and not imports.close():
                    self.spent = True

        if spec.fresh_function:
            return execute_afresh
        return self._opened.noting(execute) if spec.code else execute

    def _after_signals(self, spec: Spec) -> None:
        """End if the call was interrupted, and else take back any handler that it has set."""
        replaced = self._watch.replaced
        if spec.checkpoint and (replaced or has_handler()):
            grace.await_notice(self.began)
        if self.began[INTERRUPTED]:
            with contextlib.suppress(OSError, ValueError):
                if self.began[WAS_WRITING]:
                    print(f"workyard: {grace.HALF_WRITTEN}", file=sys.stderr)
                sys.stdout.flush()
                sys.stderr.flush()
            process_tree.libc.fflush(None)
            grace.die(in_order=not self.began[WAS_WRITING])
        if replaced:
            signal.signal(signal.SIGTERM, replaced.pop())

    def _keep(self, chunks: Chunks) -> Blob:
        spec = self._order[1]
        return self.outbox.keep(self._task.id, chunks, temporary=spec.temporary, checksum=spec.checksums)

    def _find(self, blob: Blob) -> bytes:
        return self.workspace.cached(blob.digest)

    def _activate(self, spec: Spec, order: Order) -> Callable[..., Any]:
        if not ((loaded := self._functions.get(order.serial)) and loaded.is_ready()):
            with self._interpreter.importing(spec.interpreter), self._loading(order) as find:
                self._functions[order.serial] = Loaded(spec, find)
        self._interpreter.adopt(spec.interpreter)
        return self._functions[order.serial].function

    def _initialize(self, spec: Spec, order: Order) -> None:
        was_spent, self.spent = self.spent, True  # If it raises, no later call finds half of its work.
        with self._loading(order) as find:
            with self._interpreter.importing(spec.interpreter):
                initialize = load_initializer(spec, find)
            self._interpreter.adopt(spec.interpreter)
            settings = ProcessSettings()
            current.is_initializing = True
            with self._interpreter.keeping_changes():
                initialize()
            current.is_initializing = False
        settings.keep_changes()
        os.fchdir(self._cwd)
        self._current = None  # Its deadline moves, since the time limit starts only now.
        self.spent, self._initialized = was_spent, settings

    def _run_initialized_call(self, function: Callable[..., Any], task: Task, find: loading.Find) -> Any:
        assert self._initialized
        self._initialized.apply(with_directory=not needs_sandbox(self._order[1], task, sees_origin=True))
        return loading.run_call(function, task, find)

    @contextlib.contextmanager
    def _loading(self, order: Order) -> Iterator[loading.Find]:
        """For work that is not the call's own."""

        def find(blob: Blob) -> bytes:
            return _find_in_place(order.store, blob) if blob.digest in order.uncached else self._find(blob)

        self.began[0] = time.monotonic() + _LOADING_GRACE_S
        yield find
        self.began[CPU_BEFORE_S] = _cpu_s()
        self.began[0] = time.monotonic()

    def _set_environment(self, variables: Variables) -> None:
        """Change only what differs from the last, and so leave what libraries have set for themselves."""
        before = self._variables or self._base
        if variables != before:
            for name in before.keys() - variables.keys():
                os.environb.pop(name, None)
            os.environb.update(dict(variables.items() - before.items()))
            self._cwd_path = b""
            time.tzset()
        self._variables = variables

    def _take_output(self, result: Result, streams: StandardStreams) -> None:
        detail = detail_of(result)
        try:
            streams.empty_pipes()
            detail.stdout, detail.stderr = map(self._take, streams.files, STREAM_FILES)
        except OSError as error:
            report_unstored(result, error)
            self.spent = True

    def _take(self, stream: int, name: bytes) -> Data:
        data: Data = os.pread(stream, INLINE_LIMIT + 1, 0)
        if isinstance(data, bytes) and len(data) > INLINE_LIMIT:
            data = self.outbox.add(self._task.id, self.directory + name, private=False)
        if data:
            os.ftruncate(stream, 0)
        return data

    def _measure(self, result: Result) -> None:
        process_tree.libc.fflush(None)
        usage, cpu_s, peak = usage_of(result), _cpu_s(), self._measure_memory()
        usage.cpu_s, self.began[CPU_BEFORE_S] = cpu_s - self.began[CPU_BEFORE_S], cpu_s
        usage.memory_mb = peak.needed_mb
        if self._current and self._current._task is self._task and (waited_s := self._current._waited_s):
            result.run_s = max(result.run_s - waited_s, min(result.run_s, usage.cpu_s))
        if 0 < self._limit_mb < peak.own_mb:
            fail(result, Outcome.MEMORY, *over_limit("memory", peak.needed_mb, self._limit_mb))

    def _measure_memory(self) -> Peak:
        peak, self._measured_at = self._footprint.measure(), time.process_time()
        self.spent = self.spent or self._footprint.is_outgrown(self._limit_mb, self._share_mb)
        return peak


def _debug(error: BaseException) -> None:
    from workyard.worker.task import debugger

    debugger.post_mortem(error)


def _dump_value(value: object, keep: loading.Keep) -> tuple[bytes, list[Data]]:
    """`Result.value` and `Detail.parts` for a return value. Raises whatever pickling it raises."""
    kind = type(value)
    if kind in loading.ATOMS and not ((kind is bytes or kind is str) and len(value) > INLINE_LIMIT // 4):  # type: ignore[arg-type]
        return pickle.dumps(value, 5), []
    return _result_dumper()(value, keep)


@functools.cache
def _result_dumper() -> Callable[[object, loading.Keep], tuple[bytes, list[Data]]]:
    """A slot whose results are all numbers is spared the import."""
    from workyard.pickling.dumping import ResultPickler, dump

    return lambda value, keep: dump(value, keep, pickler=ResultPickler())
