"""A stock worker as a WorkerLink: native messages become orders, and its reports become native messages."""

import asyncio
import contextlib
import functools
import os
import shutil
from collections import deque

from workyard.manager.connections.accept import ManagerParts
from workyard.manager.peers.link import WorkerLink
from workyard.model.data import Blob
from workyard.model.errors import ProtocolError, Unreachable, printable
from workyard.model.records import Departure
from workyard.model.units import MB
from workyard.system import threads
from workyard.wire import messages as m
from workyard.workqueue.manager import status
from workyard.workqueue.manager.attempt import AwaitedFile, StockAttempt
from workyard.workqueue.manager.attempts import Attempts
from workyard.workqueue.manager.offer import OfferBuilder
from workyard.workqueue.manager.receive_files import FileReceiver
from workyard.workqueue.manager.remote_cache import HASH_LIMIT, RemoteCache
from workyard.workqueue.manager.surveys import StockSurveys
from workyard.workqueue.wire import orders, reports
from workyard.workqueue.wire.stream import Stream

_CHECKS = 6
_MAKING_S = 3600.0
"""How long a worker may be silent while it fetches or makes an input."""
_FORSAKEN_LIMIT = 100
_DEPARTURES: dict[bytes, Departure] = {
    b"idle-disconnecting": "idled_out",
    b"vacating": "evicted",
    b"wall_time_exhausted": "evicted",
}
_OWN_LIMITS = (b"disk_exhausted", b"memory_exhausted", b"disk_error")


class StockLink(WorkerLink):
    hash_limit = HASH_LIMIT
    takes_planned_packs = True

    def __init__(
        self, parts: ManagerParts, stream: Stream[reports.Report], description: OfferBuilder
    ) -> None:
        super().__init__(description.offer(), stream.peer)
        self._loop, self._log, self._workers, self._info = parts.loop, parts.log, parts.workers, parts.info
        self._silence_s, self._stream, self._description = parts.silence_s, stream, description
        self._handle = self._loop.guarded(functools.partial(self._workers.handle, self))
        # The worker leaves if it outgrows its disk, and its tasks need room too.
        self._remote_cache = RemoteCache(stream, self.offer.resources.disk_mb * MB // 2, parts.dispatcher)
        self._arrivals = FileReceiver(stream, self._log.directory.store.results, self._info.run)
        self._surveys = StockSurveys(self._handle)
        self._attempts = Attempts(stream, self._remote_cache, self._surveys.tell)
        self._attempts.resize(self.offer.resources)
        self._attempts.is_foreman = self.offer.largest is not None
        self._awaited: deque[tuple[StockAttempt, AwaitedFile] | None] = deque()
        """What each coming `end` closes: a listing, or for None a batch of results."""
        self._forsaken = 0
        self._time = asyncio.get_running_loop().time

    async def serve(self) -> None:
        self._workers.join(self, {})
        checking = asyncio.ensure_future(self._check())
        try:
            with contextlib.suppress(Unreachable):
                while True:
                    await self._on_report(await self._stream.receive())
        finally:
            checking.cancel()
            self._arrivals.drop()
            self._attempts.close()
            if not self._loop.ended.done():
                self._workers.leave(self)

    def send(self, message: m.ToWorker) -> None:
        match message:
            case m.Run(batches):
                for batch in batches:
                    spec = self.specs[batch.spec]
                    self._attempts.add([StockAttempt(spec, batch.allocation, task) for task in batch.tasks])
            case m.Inspect(survey):
                self._attempts.add([self._surveys.attempt(survey)])
            case m.Kill(ids):
                self._attempts.kill(ids)
            case m.Recall(ids):
                self._attempts.recall(ids)
            case m.Ack(ids, attempts):
                self._arrivals.drop(list(zip(ids, attempts, strict=True)))
            case m.Tail(token, task_id, source, offset):
                attempt = self._attempts.by_id.get(task_id)
                wanted = attempt and self._watched(attempt, attempt.inside + os.path.normpath(source))
                self._handle(m.Tailed(token, wanted.since(offset) if wanted else b""))
            case m.Release():
                self._stream.send(orders.EXIT if message.exit else orders.RELEASE)

    async def fetch(self, task: int, blob: Blob, path: bytes, mode: int) -> None:
        await threads.shared.run(shutil.move, os.fsdecode(self._arrivals.store.path(blob)), os.fsdecode(path))

    def close(self, *, flush: bool = False) -> "asyncio.Future[Exception | None]":
        (self._stream.close if flush else self._stream.abort)()
        return self._stream.closed

    def traffic(self) -> tuple[int, int, float]:
        return self._remote_cache.bytes_sent, self._arrivals.bytes_received, self._arrivals.busy_s

    def _watched(self, attempt: StockAttempt | None, name: bytes) -> AwaitedFile | None:
        files = attempt.wanted if attempt else ()
        return next((one for one in files if one.output and one.output.watch and one.name == name), None)

    async def _on_report(self, report: reports.Report) -> None:
        awaited = self._awaited
        if isinstance(report, reports.Listed) and awaited and awaited[0]:
            await self._arrivals.listed(*awaited[0], report)
        elif isinstance(report, reports.FixedReport):
            await self._on_signal(report)
        elif isinstance(report, reports.Info):
            self._on_info(report)
        elif isinstance(report, reports.TaskEnded) and awaited and awaited[0] is None:
            await self._on_ended(report)
        elif isinstance(report, reports.Grown):
            wanted, offset = (
                self._watched(self._attempts.by_number.get(report.id), report.name),
                report.offset,
            )
            async for parts in self._stream.body(report):
                data = b"".join(parts)
                if wanted:
                    wanted.grow(offset, data)
                offset += len(data)
        elif isinstance(report, reports.CacheUpdate):
            self._remote_cache.made(report.name, report.size)
        elif isinstance(report, reports.CacheInvalid):
            reason = printable(report.reason[-2000:].decode(errors="replace")).strip()
            self._remote_cache.made(
                report.name, error=reason or "the command or download for an input failed"
            )
        elif isinstance(report, reports.Greeting):
            self._learn(report)
        else:
            raise ProtocolError(f"it sent {type(report).__name__} out of turn")

    async def _on_signal(self, signal: reports.FixedReport) -> None:
        if signal == reports.AVAILABLE_RESULTS:
            if len(self._awaited) < 2 or self._awaited[-1] or self._awaited[-2]:
                if None not in self._awaited:
                    self._attempts.anticipate()
                self._awaited.append(None)
                self._stream.send(orders.SEND_RESULTS)
        elif signal == reports.END:
            if not self._awaited:
                raise ProtocolError("it sent `end` out of turn")
            if listing := self._awaited.popleft():
                await self._arrivals.finish(*listing)
                listing[0].awaited -= 1
                if not listing[0].awaited:
                    self._attempts.report(listing[0].conclude(self._time(), self._arrivals.store))
            if not self._awaited:
                self._attempts.killed.clear()
        elif signal == reports.ASK_NAME:
            self._description.learn(signal)
            self._stream.send(status.name(self._info))

    def _on_info(self, info: reports.Info) -> None:
        if why := _DEPARTURES.get(info.key):
            self._handle(m.Leaving(why))
        elif info.key in _OWN_LIMITS:
            self._log.notice(f"the stock worker on {self.offer.host} is leaving: {info.key.decode()}")
            self._stream.abort()
        elif info.key != b"tasks_running":
            self._learn(info)

    def _learn(self, report: reports.Report) -> None:
        if self._description.learn(report) and (offer := self._description.offer()) != self.offer:
            self._attempts.resize(offer.resources)
            self._handle(m.Offered(offer))
            self._attempts.advance()

    async def _on_ended(self, report: reports.TaskEnded) -> None:
        attempt = self._attempts.by_number.get(report.id)
        if attempt is None:
            await self._stream.skip(report)
            return
        self._forsaken = self._forsaken + 1 if report.code == reports.ResultCode.FORSAKEN else 0
        if self._forsaken > _FORSAKEN_LIMIT:
            raise ProtocolError(f"it gave back {_FORSAKEN_LIMIT} tasks in a row")
        self._attempts.forget(attempt)
        attempt.ended_at = self._time()
        for wanted in attempt.ended(report, await self._arrivals.body(attempt, report)):
            attempt.awaited += 1
            self._awaited.append((attempt, wanted))
            self._stream.send(orders.Get(wanted.cached))
        self._attempts.advance()
        self._attempts.clear(attempt)
        if not attempt.awaited:
            self._attempts.report(attempt.conclude(attempt.ended_at, self._arrivals.store))

    async def _check(self) -> None:
        stream, pause_s, silent_s = self._stream, self._silence_s / _CHECKS, 0.0
        while True:
            heard_at = stream.heard_at
            stream.send(orders.CHECK)
            await asyncio.sleep(pause_s)
            silent_s = silent_s + pause_s if stream.heard_at == heard_at else 0.0
            if not silent_s or (self._remote_cache.unmade and silent_s < _MAKING_S):
                self.silent_beats = 0
