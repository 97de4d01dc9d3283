"""One connection to a stock manager. Nothing outlives it: the manager reruns whatever was here."""

import asyncio
import itertools
import math
import time
from collections.abc import Coroutine
from typing import Any

from workyard.blobs.writer import BlobUnavailable
from workyard.model.data import Blob, EntryKind
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.records import Departure
from workyard.model.reports import describe, detail_of
from workyard.model.result import Outcome, Result, failure
from workyard.model.task import Batch, Task
from workyard.system import threads
from workyard.wire.messages import FromTask
from workyard.worker.lifecycle import WorkerProcess
from workyard.workqueue.wire import orders, reports
from workyard.workqueue.wire.reports import ResultCode
from workyard.workqueue.wire.stream import Stream, read_chunks
from workyard.workqueue.worker import greeting, tasks
from workyard.workqueue.worker.store import StockFileStore, Stored

_WATCH_S = 2.0
_attempts = itertools.count(1)


class _Accepted:
    def __init__(self, block: orders.TaskBlock, store: StockFileStore) -> None:
        self.block = block
        self.attempt = next(_attempts)
        self.inputs = [store.objects.get(file.cached) for file in block.inputs]
        """Keeps them on disk."""
        self.pending_io: list[asyncio.Task[None]] = []
        self.ended = False


class StockSession:
    def __init__(self, worker: WorkerProcess, stream: Stream[orders.Order]) -> None:
        self.heard = False
        """Whether the manager has sent anything, and so has let this worker in."""
        self._worker, self._engine, self._stream = worker, worker.engine, stream
        self._store = StockFileStore(worker.workspace.root)
        self._specs = tasks.Specs(worker.engine)
        self._offer = worker.offer()
        self._accepted: dict[int, _Accepted] = {}
        self._results: dict[int, Result] = {}
        self._growth: dict[tuple[int, bytes], reports.Grown] = {}
        self._announced = False

    async def serve(self) -> orders.FixedOrder:
        """Returns RELEASE or EXIT. Raises WorkyardError or OSError for any other end."""
        worker, engine = self._worker, self._engine
        engine.retain(())
        engine.lease(math.inf)
        engine.listener, worker.connected = self, True
        worker.on_leaving, worker.on_offered = self._on_leaving, self._on_offered
        self._stream.send(greeting.greeting(self._offer))
        try:
            while (order := await self._stream.receive()) not in (orders.RELEASE, orders.EXIT):
                self.heard = True
                await self._obey(order)
            self.heard = True
            return orders.EXIT if order == orders.EXIT else orders.RELEASE
        finally:
            worker.connected = False
            self._kill(list(self._accepted))
            engine.retain(())
            self._store.objects.clear()

    def done(self, results: list[Result]) -> None:
        for result in results:
            if (accepted := self._accepted.get(result.id)) and accepted.attempt == result.attempt:
                for each in accepted.pending_io:
                    each.cancel()
                accepted.ended, accepted.pending_io = True, []
                outputs = detail_of(result).outputs
                if any(entries and entries[0].kind is not EntryKind.FILE for entries in outputs):
                    self._attend(accepted, self._keep_on_thread(accepted, result))
                else:
                    self._finish(accepted, result, self._keep(result))

    def ended(self, results: list[Result]) -> None:
        """Work Queue's protocol has no word for it."""

    def running(self, elapsed_s: dict[int, float]) -> None:
        self._count()

    def request(self, message: FromTask) -> None:
        if message.token:
            raise WorkyardError("a Work Queue manager answers no task")

    async def fetch(self, task: int, blob: Blob, path: bytes) -> None:
        raise BlobUnavailable("a Work Queue manager sends no blobs")

    async def ask_digest(self, task: int, blob: Blob) -> bytes:
        raise BlobUnavailable("a Work Queue manager sends no blobs")

    async def _obey(self, order: orders.Order) -> None:
        match order:
            case orders.TaskBlock():
                self._start(order)
            case orders.KillTask(task_id):
                self._kill(list(self._accepted) if task_id == -1 else [task_id])
            case orders.SEND_RESULTS:
                self._send_batch()
            case orders.Get(name):
                self._store.answer(self._stream, name)
            case orders.Unlink(name):
                self._store.objects.pop(name, None)
            case orders.Put() | orders.OpenDirectory():
                await self._store.receive(self._stream, order)
            case orders.Produce(name):
                self._store.objects[name] = order
            case orders.CHECK:
                self._stream.send(reports.ALIVE)
                self._count()

    def _start(self, block: orders.TaskBlock) -> None:
        self._kill([block.id])
        accepted = self._accepted[block.id] = _Accepted(block, self._store)
        allocation = tasks.allocation(block.request, self._offer)
        if allocation is None:
            self._on_offered()
            self._refuse(accepted, Outcome.RETURNED, "")
            return
        try:
            extra = tasks.files(block, self._store.objects)
        except BadInput as error:
            self._refuse(accepted, Outcome.STAGING, str(error))
            return
        if block.end_time:
            self._attend(accepted, self._stop_at_deadline(accepted))
        for file in block.outputs:
            if file.flags & orders.WATCH and file.name.split() == [file.name]:
                self._attend(accepted, self._watch(block.id, file.name))
        task = Task(block.id, self._specs.id_of(block), block.command, accepted.attempt, extra=extra)
        self._engine.run([Batch(task.spec, allocation, [task])])

    def _refuse(self, accepted: _Accepted, outcome: Outcome, reason: str) -> None:
        self.done([failure(accepted.block.id, accepted.attempt, outcome, reason)])

    def _kill(self, ids: list[int]) -> None:
        for accepted in [self._accepted.pop(task_id) for task_id in ids if task_id in self._accepted]:
            for each in accepted.pending_io:
                each.cancel()
            self._results.pop(accepted.block.id, None)
            if accepted.ended:
                self._engine.ack([accepted.block.id], [accepted.attempt])
            else:
                self._engine.kill([accepted.block.id])

    def _attend(self, accepted: _Accepted, work: Coroutine[Any, Any, None]) -> None:
        accepted.pending_io.append(asyncio.ensure_future(work))

    async def _stop_at_deadline(self, accepted: _Accepted) -> None:
        await asyncio.sleep(min(accepted.block.end_time - time.time(), 1e8))
        self._engine.kill([accepted.block.id])
        self._refuse(accepted, Outcome.DEADLINE, "")

    async def _watch(self, task_id: int, name: bytes) -> None:
        offset = 0
        while True:
            await asyncio.sleep(_WATCH_S)
            if (task_id, name) not in self._growth and (
                data := await self._engine.tail(task_id, name, offset)
            ):
                self._growth[task_id, name] = reports.Grown(task_id, name, offset, len(data), data)
                offset += len(data)
                self._announce()

    def _keep(self, result: Result) -> list[Stored | None]:
        """An output that cannot be kept is one that the manager will find missing."""
        kept: list[Stored | None] = []
        for entries in detail_of(result).outputs:
            try:
                kept.append(self._store.keep(entries, self._engine.locate) if entries else None)
            except (OSError, WorkyardError) as error:
                self._worker.say(f"cannot keep an output of task {result.id}: {describe(error)}")
                kept.append(None)
        return kept

    async def _keep_on_thread(self, accepted: _Accepted, result: Result) -> None:
        self._finish(accepted, result, await threads.shared.finish(self._keep, result))

    def _finish(self, accepted: _Accepted, result: Result, outputs: list[Stored | None]) -> None:
        objects = self._store.objects
        for file, stored in itertools.zip_longest(accepted.block.outputs, outputs):
            # An earlier task's output of that name must not pass for this one's.
            objects.pop(file.cached, None)
            if stored:
                objects[file.cached] = stored
        if result.outcome in (Outcome.STAGING, Outcome.INPUT_MISSING):
            reason = detail_of(result).message.encode(errors="replace")
            for source in accepted.inputs:
                if isinstance(source, orders.Produce) and source.name.split() == [source.name]:
                    self._stream.send(reports.CacheInvalid(source.name, reason))
        accepted.inputs = []
        self._results[result.id] = result
        self._announce()

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            self._stream.send(reports.AVAILABLE_RESULTS)

    def _send_batch(self) -> None:
        results, self._results, self._announced = self._results, {}, False
        for grown in self._growth.values():
            if grown.id in self._accepted:
                self._stream.send(grown)
        self._growth.clear()
        for result in results.values():
            ended, blob = tasks.ending(result)
            self._stream.send(ended)
            if blob:
                self._stream.send_from_disk(read_chunks(self._engine.locate(blob.digest), blob.size))
            if ended.code == ResultCode.FORSAKEN:
                self._kill([result.id])  # The manager sends no `kill` for these.
        self._count()
        self._stream.send(reports.END)

    def _count(self) -> None:
        running = sum(not accepted.ended for accepted in self._accepted.values())
        self._stream.send(reports.Info(b"tasks_running", b"%d" % running))

    def _on_offered(self) -> None:
        earlier, self._offer = self._offer, self._worker.offer()
        self._stream.send(greeting.update(self._offer, earlier.features, leaving=bool(self._worker.leaving)))

    def _on_leaving(self, why: Departure) -> None:
        self._on_offered()
        idle = reports.Info(b"idle-disconnecting", b"%d" % self._worker.options.idle_timeout_s)
        self._stream.send(idle if why == "idled_out" else reports.Info(b"vacating", b"15"))
