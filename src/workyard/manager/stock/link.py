"""A stock worker as a WorkerLink: native messages become orders, and its reports become native messages."""

import asyncio
import contextlib
import functools
import itertools
import os
import shutil
from collections import deque
from typing import TYPE_CHECKING

from workyard.manager.link import WorkerLink
from workyard.manager.stock import status
from workyard.manager.stock.arrivals import Arrivals
from workyard.manager.stock.attempt import Attempt, Wanted
from workyard.manager.stock.description import Description
from workyard.manager.stock.shelf import Shelf
from workyard.model.data import Blob
from workyard.model.errors import BadInput, ProtocolError, Unreachable, printable
from workyard.model.records import Departure
from workyard.model.result import Outcome, Result
from workyard.model.units import MB, show_duration
from workyard.protocol import messages as m
from workyard.protocol.wq import orders, reports
from workyard.protocol.wq.stream import Stream

if TYPE_CHECKING:
    from workyard.manager.core import Manager

_CHECKS = 6
_MAKING_S = 3600.0
"""How long a worker may be silent while it fetches or makes an input."""
_RUNNING_S = 0.1
_FORSAKEN_LIMIT = 100
_SPARE_IDS = 1 << 30
_DEPARTURES: dict[bytes, Departure] = {
    b"idle-disconnecting": "idled_out",
    b"vacating": "evicted",
    b"wall_time_exhausted": "evicted",
}
_OWN_LIMITS = (b"disk_exhausted", b"memory_exhausted", b"disk_error")


class StockLink(WorkerLink):
    def __init__(self, manager: "Manager", stream: Stream[reports.Report], description: Description) -> None:
        super().__init__(description.offer(), stream.peer)
        self._manager, self._stream, self._description = manager, stream, description
        self._handle = manager.guarded(functools.partial(manager.workers.handle, self))
        # The worker leaves if it outgrows its disk, and its tasks need room too.
        self._shelf = Shelf(stream, self.offer.resources.disk_mb * MB // 2, manager.dispatcher.relocate)
        self._arrivals = Arrivals(manager, stream)
        self._attempts: dict[int, Attempt] = {}
        """By task id, until they end."""
        self._by_number: dict[int, Attempt] = {}
        self._serials = itertools.count()
        self._awaited: deque[tuple[Attempt, Wanted] | None] = deque()
        """What each coming `end` closes: a listing, or for None a batch of results."""
        self._killed: set[int] = set()
        """Numbers that a batch on its way may still use."""
        self._results: list[Result] = []
        self._fresh: list[Attempt] = []
        self._forsaken = 0

    async def serve(self) -> None:
        self._manager.workers.join(self, {})
        checking = asyncio.ensure_future(self._check())
        try:
            with contextlib.suppress(Unreachable):
                while True:
                    await self._on_report(await self._stream.receive())
        finally:
            checking.cancel()
            self._arrivals.drop()
            if not self._manager.ended.done():
                self._flush()
                self._manager.workers.leave(self)
                for attempt in list(self._attempts.values()):
                    self._forget(attempt)

    def send(self, message: m.ToWorker) -> None:
        match message:
            case m.Run(batches):
                for batch in batches:
                    for task in batch.tasks:
                        self._start(Attempt(self.specs[batch.spec], batch.allocation, task))
            case m.Kill(ids):
                for task_id in self._attempts.keys() & ids:
                    self._stop(self._attempts[task_id])
            case m.Ack(ids, attempts):
                self._arrivals.drop(list(zip(ids, attempts, strict=True)))
            case m.Tail(token, task_id, source, offset):
                wanted = self._watched(self._attempts.get(task_id), os.path.normpath(source))
                self._manager.loop.call_soon(
                    self._handle, m.Tailed(token, wanted.since(offset) if wanted else b"")
                )
            case m.Release():
                self._stream.send(orders.EXIT if message.exit else orders.RELEASE)

    async def fetch(self, task: int, blob: Blob, path: bytes, mode: int) -> None:
        await self._manager.on_thread(shutil.move, os.fsdecode(blob.path), os.fsdecode(path))

    def close(self, *, flush: bool = False) -> "asyncio.Future[Exception | None]":
        (self._stream.close if flush else self._stream.abort)()
        return self._stream.closed

    def traffic(self) -> tuple[int, int, float]:
        return self._shelf.bytes_sent, self._arrivals.bytes_received, self._arrivals.busy_s

    def _start(self, attempt: Attempt) -> None:
        serial, number = next(self._serials), attempt.task.id
        # Programs expect the sandbox `t.<id>`, but the worker's ids are 32 bits and have no attempt number.
        if not 0 < number < _SPARE_IDS or number in self._killed:
            number = _SPARE_IDS + serial % _SPARE_IDS
        attempt.number = number
        self._attempts[attempt.task.id] = self._by_number[number] = attempt
        try:
            block = attempt.describe(self._shelf, serial)
        except BadInput as error:
            self._abandon(attempt, Outcome.STAGING, f"a stock worker cannot take it: {error}")
            return
        if any(shelved.on_disk for shelved in attempt.inputs):
            self._stream.send_from_disk(attempt.guarded(block, functools.partial(self._on_read, attempt)))
        else:
            self._stream.send(block)
            self._began(attempt)

    def _on_read(self, attempt: Attempt, sent: bool) -> None:
        """Called on the thread that has read the attempt's inputs."""
        unread = Outcome.STAGING, "its inputs could not be sent"
        then = (self._began, attempt) if sent else (self._abandon, attempt, *unread)
        self._manager.loop.call_soon_threadsafe(*then)

    def _began(self, attempt: Attempt) -> None:
        loop = self._manager.loop
        attempt.started_at = loop.time()
        # A stock worker misreads `wall_time`, and looks at the clock only every five seconds.
        if limit_s := attempt.spec.timeout_s:
            reason = f"ran past its time limit of {show_duration(limit_s)}"
            attempt.timer = loop.call_later(limit_s, self._abandon, attempt, Outcome.TIMEOUT, reason)
        if not self._fresh:
            loop.call_later(_RUNNING_S, self._announce)
        self._fresh.append(attempt)

    def _announce(self) -> None:
        now, fresh, self._fresh = self._manager.loop.time(), self._fresh, []
        if elapsed_s := {one.task.id: now - one.started_at for one in fresh if self._is_live(one)}:
            self._handle(m.Running(elapsed_s))

    def _is_live(self, attempt: Attempt) -> bool:
        return self._by_number.get(attempt.number) is attempt

    def _abandon(self, attempt: Attempt, outcome: Outcome, reason: str) -> None:
        if self._is_live(attempt):
            self._stop(attempt)
            attempt.fail(outcome, reason)
            attempt.result.run_s = (
                self._manager.loop.time() - attempt.started_at if attempt.started_at else 0.0
            )
            self._report(attempt.result)

    def _stop(self, attempt: Attempt) -> None:
        if self._awaited:
            self._killed.add(attempt.number)
        self._forget(attempt)
        self._clear(attempt)

    def _forget(self, attempt: Attempt) -> None:
        del self._attempts[attempt.task.id], self._by_number[attempt.number]
        if attempt.timer:
            attempt.timer.cancel()

    def _clear(self, attempt: Attempt) -> None:
        """Have the worker drop all that it holds for an attempt."""
        self._stream.send(orders.Kill(attempt.number))
        for name in {wanted.cached for wanted in attempt.wanted}:
            self._stream.send(orders.Unlink(name))
        for shelved in attempt.inputs:
            self._shelf.release(shelved)

    def _report(self, result: Result) -> None:
        if not self._results:
            self._manager.loop.call_soon(self._flush)
        self._results.append(result)

    def _flush(self) -> None:
        if results := self._results:
            self._results = []
            self._handle(m.Done(results))

    def _watched(self, attempt: Attempt | None, name: bytes) -> Wanted | None:
        files = attempt.wanted if attempt else ()
        return next((one for one in files if one.output and one.output.watch and one.name == name), None)

    async def _on_report(self, report: reports.Report) -> None:
        awaited = self._awaited
        if isinstance(report, reports.Signal):
            self._on_signal(report)
        elif isinstance(report, reports.Info):
            self._on_info(report)
        elif isinstance(report, reports.Ended) and awaited and awaited[0] is None:
            await self._on_ended(report)
        elif isinstance(report, reports.Listed) and awaited and awaited[0]:
            await self._arrivals.listed(*awaited[0], report)
        elif isinstance(report, reports.Grown):
            wanted, offset = self._watched(self._by_number.get(report.id), report.name), report.offset
            async for data in self._stream.body(report):
                if wanted:
                    wanted.grow(offset, data)
                offset += len(data)
        elif isinstance(report, reports.CacheUpdate):
            self._shelf.made(report.name, report.size)
        elif isinstance(report, reports.CacheInvalid):
            reason = printable(report.reason[-2000:].decode(errors="replace")).strip()
            self._shelf.made(report.name, error=reason or "the command or download for an input failed")
        elif isinstance(report, reports.Greeting):
            self._learn(report)
        else:
            raise ProtocolError(f"it sent {type(report).__name__} out of turn")

    def _on_signal(self, signal: reports.Signal) -> None:
        if signal == reports.AVAILABLE_RESULTS:
            if len(self._awaited) < 2 or self._awaited[-1] or self._awaited[-2]:
                self._awaited.append(None)
                self._stream.send(orders.SEND_RESULTS)
        elif signal == reports.END:
            if not self._awaited:
                raise ProtocolError("it sent `end` out of turn")
            if listing := self._awaited.popleft():
                listing[0].awaited -= 1
                if not listing[0].awaited:
                    self._report(listing[0].conclude())
            if not self._awaited:
                self._killed.clear()
        elif signal == reports.ASK_NAME:
            self._description.learn(signal)
            self._stream.send(status.name(self._manager))

    def _on_info(self, info: reports.Info) -> None:
        if why := _DEPARTURES.get(info.key):
            self._handle(m.Leaving(why))
        elif info.key in _OWN_LIMITS:
            self._manager.notice(f"the stock worker on {self.offer.host} is leaving: {info.key.decode()}")
            self._stream.abort()
        elif info.key != b"tasks_running":
            self._learn(info)

    def _learn(self, report: reports.Report) -> None:
        if self._description.learn(report) and (offer := self._description.offer()) != self.offer:
            self._handle(m.Offered(offer))

    async def _on_ended(self, report: reports.Ended) -> None:
        attempt = self._by_number.get(report.id)
        if attempt is None:
            await self._stream.skip(report)
            return
        self._forsaken = self._forsaken + 1 if report.code == reports.Code.FORSAKEN else 0
        if self._forsaken > _FORSAKEN_LIMIT:
            raise ProtocolError(f"it gave back {_FORSAKEN_LIMIT} tasks in a row")
        self._forget(attempt)
        for wanted in attempt.ended(report, await self._arrivals.body(attempt, report)):
            attempt.awaited += 1
            self._awaited.append((attempt, wanted))
            self._stream.send(orders.Get(wanted.cached))
        self._clear(attempt)
        if not attempt.awaited:
            self._report(attempt.conclude())

    async def _check(self) -> None:
        stream, pause_s, silent_s = self._stream, self._manager.settings.silence_s / _CHECKS, 0.0
        while True:
            heard_at = stream.heard_at
            stream.send(orders.CHECK)
            await asyncio.sleep(pause_s)
            silent_s = silent_s + pause_s if stream.heard_at == heard_at else 0.0
            if not silent_s or (self._shelf.unmade and silent_s < _MAKING_S):
                self.silent_beats = 0
