"""One attempt on a stock worker: the orders that start it, and the result made of what comes back."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from copy import copy

from workyard.blobs import archive
from workyard.blobs.sandbox_rules import confined, is_strict, staged_inputs
from workyard.blobs.store import BlobStore
from workyard.model import reports as wording
from workyard.model.data import Blob, Data, EntryKind, TreeEntry
from workyard.model.errors import BadInput
from workyard.model.resources import Allocation, Request
from workyard.model.result import Detail, Outcome, Result
from workyard.model.task import Input, Output, Spec, Task, When
from workyard.workqueue.manager import wrapper
from workyard.workqueue.manager.remote_cache import CachedInput, RemoteCache
from workyard.workqueue.wire import lines, orders
from workyard.workqueue.wire.reports import ResultCode, TaskEnded

_ARGUMENT_LIMIT = 120_000
_SCRIPT = wrapper.PREFIX + b"script"
_KEPT_ANYWAY = 32 << 20
"""A file up to this size stays at the worker even if its task does not ask for that."""
_END_BYTES = 16 << 20
_WATCH_LIMIT = 64 << 20
_OUTCOMES: dict[int, tuple[Outcome, str]] = {
    ResultCode.INPUT_MISSING: (Outcome.STAGING, "its inputs could not be put in place at the worker"),
    ResultCode.RESOURCE_EXHAUSTION: (Outcome.MEMORY, "the worker stopped it for outgrowing its allocation"),
    ResultCode.DISK_FULL: (Outcome.DISK, "it filled the disk that the worker gave it"),
    ResultCode.END_TIME: (Outcome.DEADLINE, "the worker stopped it at its deadline"),
    ResultCode.MAX_WALL_TIME: (Outcome.TIMEOUT, "the worker stopped it at its time limit"),
    ResultCode.FORSAKEN: (Outcome.RETURNED, "the worker gave it back"),
}


class AwaitedFile:
    """A file to fetch when the attempt ends: a declared output, or one of the wrapper's."""

    def __init__(self, cached: bytes, name: bytes, output: Output | None = None) -> None:
        self.cached, self.name, self.output = cached, name, output
        self.entries: list[TreeEntry] = []
        self.directories: set[bytes] = set()
        self.count = 0
        self.draft: Blob | None = None
        """Where a directory of many files is built as it arrives. `entries` has what is not there yet."""
        self.made: set[bytes] = set()
        self.missing = False
        self.grown = bytearray()
        self.grown_from = 0

    def grow(self, offset: int, data: bytes) -> None:
        if offset == self.grown_from + len(self.grown) and len(self.grown) < _WATCH_LIMIT:
            self.grown += data

    def since(self, offset: int) -> bytes:
        """What a watched output has gained from `offset` on. What lies before is forgotten."""
        del self.grown[: max(0, offset - self.grown_from)]
        self.grown_from = max(offset, self.grown_from)
        return bytes(self.grown[: 1 << 20])


class StockAttempt:
    def __init__(self, spec: Spec, allocation: Allocation, task: Task) -> None:
        self.spec, self.allocation = spec, allocation
        self.task = copy(task)
        """The scheduler numbers its next attempt in the original."""
        self.result = Result(task.id, task.attempt)
        self.number = 0
        """Its id at the worker."""
        self.inputs: list[CachedInput] = []
        self.wanted: list[AwaitedFile] = []
        self.awaited = 0
        """How many listings are still to come."""
        self.sent_from = self.started_at = self.ended_at = 0.0
        self.timer: asyncio.TimerHandle | None = None
        self.inline_bytes = 0
        self.store_error = ""
        self.inside = wrapper.INSIDE + b"/" if wrapper.is_fenced(spec, task) else b""
        """What comes before the names of its files at the worker."""

    def describe(self, remote_cache: RemoteCache, serial: int, *, foreman: bool) -> bytes:
        """Send the inputs, and return the task block. Raises BadInput for what the protocol cannot carry."""
        spec, task, has = self.spec, self.task, self.allocation
        block = orders.TaskBlock(
            self.number,
            task.body,
            category=lines.word(spec.category),
            request=Request(has.cores, has.memory_mb, has.disk_mb, has.gpus),
            env=[name + b"=" + value for name, value in spec.env.items() if value is not None],
        )
        if spec.first_slot or (task.extra and task.extra.parts):
            raise BadInput("a stock worker cannot give a command its slot's number or a standard input")
        if any(b"\0" in text for text in (task.body, *block.env)):
            raise BadInput("the command or a variable holds a NUL byte")
        copies = self._stage(remote_cache, block) if task.extra else []
        if self.inside and not foreman:  # A foreman takes no files, so there the wrapper makes it.
            block.directories.append(wrapper.INSIDE)
        if spec.coprocess:
            block.coprocess = (orders.COPROCESS + spec.coprocess).encode()
        else:
            block.command = wrapper.wrap(spec, task, copies)
        if len(block.command) > _ARGUMENT_LIMIT:
            script = Input(_SCRIPT, entries=[TreeEntry(b"", EntryKind.FILE, 0o644, block.command)])
            block.inputs.append(orders.File(self._take(remote_cache, script, keep=False), _SCRIPT))
            block.command = b". ./" + _SCRIPT
        self._declare_outputs(block, serial)
        return bytes(block)

    def guarded(self, block: bytes, tell: Callable[[bool], object]) -> Iterator[bytes]:
        """The block, once its inputs have been read from disk, unless one could not be."""
        tell(whole := not any(cached.error for cached in self.inputs))
        if whole:
            yield block

    def _take(self, remote_cache: RemoteCache, given: Input, keep: bool) -> bytes:
        self.inputs.append(remote_cache.take(self.result.id, given, keep))
        return self.inputs[-1].name

    def _stage(self, remote_cache: RemoteCache, block: orders.TaskBlock) -> list[tuple[bytes, bytes]]:
        copies: list[tuple[bytes, bytes]] = []
        # A directory goes in before any input that is named inside it.
        inputs = sorted(staged_inputs(self.task), key=lambda given: given.name.count(b"/"))
        for given in inputs:
            name, bare = confined(given.name), wrapper.is_bare(self.spec)
            blobs = archive.blobs_in(given.entries)
            worth_keeping = given.cache or (
                bool(given.path) and sum(blob.size for blob in blobs) <= _KEPT_ANYWAY
            )
            keep = worth_keeping and (bare or not given.entries or bool(blobs))
            if keep and not bare:
                copies.append((wrapper.PREFIX + b"in-%d" % len(copies), name))
                name = copies[-1][0]
            else:
                name = self.inside + name
            block.inputs.append(orders.File(self._take(remote_cache, given, keep), name, orders.CACHE * keep))
        return copies

    def _declare_outputs(self, block: orders.TaskBlock, serial: int) -> None:
        outputs = (self.task.extra and self.task.extra.outputs) or ()
        files: list[tuple[bytes, Output | None]] = [
            (self.inside + confined(o.name), o) for o in outputs if o.staged
        ]
        if not wrapper.is_bare(self.spec):
            census = bool(files or self.inside)
            files += [(name, None) for name in (wrapper.STDERR, wrapper.CENSUS)[: 1 + census]]
        # The worker moves an output into its cache, so two outputs of one name must share an object.
        cached: dict[bytes, bytes] = {}
        for name, output in files:
            if name not in cached:
                cached[name] = b"out-%d-%d" % (serial, len(cached))
                watch = orders.WATCH if output and output.watch and len(name.split()) == 1 else 0
                block.outputs.append(orders.File(cached[name], name, watch))
            self.wanted.append(AwaitedFile(cached[name], name, output))

    def ended(self, report: TaskEnded, stdout: Data) -> list[AwaitedFile]:
        """Note how it ended, and return what to fetch."""
        self.result.run_s = max(0, report.run_us) / 1e6
        self.result.detail = Detail(exit_code=report.exit_code, stdout=stdout)
        if report.code != ResultCode.SUCCESS:
            unknown = Outcome.CRASHED, f"the worker ended it with the result code {report.code}"
            self.fail(*_OUTCOMES.get(report.code, unknown))
            return []
        wants_all = self.spec.keeps_failed or report.exit_code in self.spec.ok_exit
        # A success turns into a failure if an output is missing, so what is for failures comes anyway.
        return [w for w in self.wanted if wants_all or not w.output or w.output.when is not When.SUCCESS]

    def fail(self, outcome: Outcome, summary: str) -> None:
        errors = "\n".join(cached.error for cached in self.inputs if cached.error)
        wording.fail(self.result, outcome, summary, errors)
        wording.detail_of(self.result).exit_code = None

    def conclude(self, now: float, store: BlobStore) -> Result:
        """The result, once the listings are in."""
        result, detail = self.result, wording.detail_of(self.result)
        if self.spec.time_transfers:
            detail.input_s = self.started_at - self.sent_from if self.inputs and self.started_at else 0.0
            detail.output_s = now - self.ended_at if self.wanted else 0.0
        if detail.outcome is not Outcome.SUCCESS or detail.exit_code is None:
            return result
        own = {w.name: w.entries[0].data for w in self.wanted if w.entries and not w.output}
        detail.stderr = own.get(wrapper.STDERR, b"")
        if detail.exit_code not in self.spec.ok_exit:
            wording.report_exit(result, detail.exit_code, _end_of(store, detail.stderr or detail.stdout))
        census = own.get(wrapper.CENSUS)
        before, after, strays = wrapper.read_census(_end_of(store, census)) if census else (set(), None, [])
        if strays and result.outcome is Outcome.SUCCESS:
            wording.refuse_strays(result, strays)
        if after and result.outcome is Outcome.SUCCESS and is_strict(self.spec, self.task):
            wording.refuse_leftovers(result, after, before)
        if self.task.extra and self.task.extra.outputs:
            self._add_outputs(self.task.extra.outputs, after)
        if self.store_error:
            wording.fail(result, Outcome.OUTPUT_STORE, f"cannot store an output: {self.store_error}")
            detail.outputs = []
        return result

    def _add_outputs(self, outputs: list[Output], present: list[bytes] | None) -> None:
        outcome = self.result.outcome
        absent = [w.output for w in self.wanted if w.output and w.missing]
        missing = [output.name for output in absent if output.when is not When.FAILURE]
        if missing and (outcome is Outcome.SUCCESS or self.spec.exit_is_result):
            wording.report_missing(self.result, missing, present)
        sent = {id(wanted.output): wanted.entries for wanted in self.wanted}
        wording.detail_of(self.result).outputs = [sent.get(id(output), []) for output in outputs]


def _end_of(store: BlobStore, data: Data) -> bytes:
    """Enough for a message. A blob has just been written, so this does not wait for the disk."""
    if isinstance(data, bytes):
        return data
    with contextlib.suppress(OSError), store.open(data) as file:
        file.seek(max(0, data.size - _END_BYTES))
        return file.read()
    return b""
