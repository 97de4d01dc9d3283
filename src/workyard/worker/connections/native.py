"""A worker's side of the native protocol. One link lasts through any number of connections."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Sequence

from msgspec import Raw

from workyard.auth.keys import Credentials
from workyard.model.data import Blob
from workyard.model.errors import ProtocolError, Unreachable
from workyard.model.records import Departure
from workyard.model.result import Result
from workyard.system import threads
from workyard.wire import messages as m
from workyard.wire.channel import Channel
from workyard.wire.dial import Address, dial, greet
from workyard.wire.lost_workers import Inquiry
from workyard.worker import background
from workyard.worker.connections.requests import PendingRequests
from workyard.worker.connections.transfers import TRIES, Transfers
from workyard.worker.lifecycle import WorkerProcess

_BEATS = 6
_LEASE = 2 / 3
"""The part of the manager's patience after which tasks in the submitter's directory are suspended."""
_ADMISSION_S = 60.0
"""A manager may keep a worker waiting until its program is ready, but the link may also have died."""
_CLOSE_S = 0.5


class NativeConnection:
    def __init__(self, worker: WorkerProcess) -> None:
        self.run = ""
        """The run whose tasks the engine holds."""
        self.name = self.peer = ""
        self.addresses: Sequence[Address] = ()
        """Where its manager last was."""
        self._worker = worker
        self._epoch = 0
        self._silence_s = 30.0
        self._channel: Channel | None = None
        self._joined = asyncio.Event()
        self._transfers: Transfers
        self._requests = PendingRequests()
        self._beats: deque[float] = deque()
        self._stopping: set[asyncio.Future[None]] = set()
        self._released: m.Release | None = None
        self._inquiry: Inquiry | None = None
        self._inquiring = self._suspended = False
        self._multinode: list[int] = []
        """The latest task on several nodes, which may start only while the manager holds the others."""
        self._renewed_at = 0.0

    async def join(self, addresses: Sequence[Address], credentials: Credentials, name: str) -> None:
        """Raises Refused or Unreachable."""
        worker, engine = self._worker, self._worker.engine
        channel = await dial(addresses, credentials, m.ToWorker, min(15.0, max(3.0, self._silence_s / 2)))
        try:
            asked_at = time.monotonic()
            greeting = m.Join(m.VERSION, worker.offer(), name, self.run, engine.attempts())
            try:
                welcome = await asyncio.wait_for(greet(channel, greeting), _ADMISSION_S)
            except asyncio.TimeoutError:
                raise Unreachable("the manager has not admitted this worker yet") from None
            if not isinstance(welcome, m.Welcome):
                raise ProtocolError("the manager did not answer the greeting")
            if welcome.run == self.run and welcome.epoch < self._epoch:
                raise Unreachable("that manager has been replaced by a newer one")
            if channel.closed.done():
                raise Unreachable("the manager closed the connection")
        except BaseException:
            channel.abort()
            raise
        kept = engine.retain(welcome.keep if welcome.run == self.run else ())
        # A new manager has none of the blobs that the last one made ready, so it must send those tasks again.
        stranded = engine.unstaged() if welcome.epoch != self._epoch else []
        self.run, self._epoch, self._silence_s = welcome.run, welcome.epoch, welcome.silence_s
        self.addresses, self._channel = addresses, channel
        self._inquiry, self._suspended = Inquiry(welcome.clues) if welcome.clues else None, False
        self._transfers = Transfers(worker, channel, credentials)
        self.name, self.peer = welcome.name, channel.peer
        engine.listener, worker.on_leaving, worker.connected = self, self._on_leaving, True
        engine.on_resolved = self.send
        worker.on_offered = lambda: self.send(m.Offered(worker.offer()))
        if worker.offer().resources != greeting.offer.resources:
            worker.on_offered()
        if worker.leaving:
            self._on_leaving(worker.leaving)
        self._requests.connect(channel.send)
        if kept:
            self.done(kept)
        if stranded:
            engine.recall(stranded)
        engine.define((), reset=True)
        self._renew(asked_at if kept or welcome.keep else time.monotonic())
        self._joined.set()

    async def serve(self) -> m.Release | str:
        """Until the connection ends. Returns the manager's Release, or else the reason."""
        channel = self._channel
        assert channel
        self._released = None
        self._beats.clear()
        channel.serve(self._on_message)
        try:
            await self._beat(channel)
        except asyncio.CancelledError:
            channel.close()
            await asyncio.wait([channel.closed], timeout=_CLOSE_S)
            raise
        finally:
            self._disconnect(channel)
        return self._released or str(await channel.closed or "it closed the connection")

    async def inquire(self, refused: bool) -> None:
        """Let suspended tasks go on for a while, if the run's directory shows that they are still ours."""
        if not (inquiry := self._inquiry) or not self.run or self._inquiring:
            return
        asked_at, self._inquiring = time.monotonic(), True
        try:
            may_go_on = await threads.shared.run(inquiry.may_go_on, refused)
        finally:
            self._inquiring = False
        if inquiry is self._inquiry and self.run:
            self._renew(asked_at if may_go_on else -math.inf)

    def _renew(self, since: float) -> None:
        """At that time, the manager had not yet given this worker's tasks to another."""
        self._renewed_at = since
        self._worker.engine.lease(0.0 if self._suspended else max(0.0, since + self._silence_s * _LEASE))

    def end_run(self) -> None:
        self._worker.engine.retain(())
        self._worker.engine.lease(math.inf)
        self.run, self.addresses = "", ()

    def done(self, results: list[Result]) -> None:
        if self._channel:
            self._channel.send_all(lambda some: m.Done(list(some)), results)

    def ended(self, results: list[Result]) -> None:
        if self._channel:
            self._channel.send_all(lambda some: m.Ended(list(some)), results)

    def running(self, elapsed_s: dict[int, float]) -> None:
        self.send(m.Running(elapsed_s))

    def request(self, message: m.FromTask) -> "asyncio.Future[Raw] | None":
        return self._requests.request(message)

    def send(self, message: m.FromWorker) -> None:
        if self._channel:
            self._channel.send(message)

    async def fetch(self, task: int, blob: Blob, path: bytes) -> None:
        failures = 0
        while True:
            await self._joined.wait()
            try:
                return await self._transfers.fetch(task, blob, path)
            except Unreachable:
                failures += self._joined.is_set()
                if failures >= TRIES:
                    raise
                await asyncio.sleep(0.2 * failures)

    async def ask_digest(self, task: int, blob: Blob) -> bytes:
        await self._joined.wait()
        return await self._transfers.ask_digest(task, blob)

    async def _beat(self, channel: Channel) -> None:
        # Missed beats are counted, not timed, so that a worker that was frozen first reads what it was sent.
        missed = 0
        while not (await asyncio.wait([channel.closed], timeout=self._silence_s / _BEATS))[0]:
            missed = 0 if self._transfers.has_heard() else missed + 1
            if self._beats and not missed:
                background.start(self._ask_lease())
            if missed >= _BEATS:
                channel.abort(Unreachable("it has gone silent"))
            self._beats.append(time.monotonic())
            channel.send(m.Beat())

    async def _ask_lease(self) -> None:
        """Bytes alone renew no lease: they may have been sent long before the manager gave this worker up."""
        asked_at = time.monotonic()
        if await self._transfers.ask_lease(self._silence_s * _LEASE):
            self._renew(max(self._renewed_at, asked_at))

    def _disconnect(self, channel: Channel) -> None:
        channel.abort()
        self._channel, self._worker.connected = None, False
        self._joined.clear()
        self._requests.disconnect()
        self._transfers.close()
        self._worker.stand_by(False)
        if self.run:
            self._worker.engine.recall(self._multinode)
            # A manager that sees the connection end runs these tasks elsewhere at once.
            self._worker.engine.lease(0.0)

    def _on_message(self, message: m.ToWorker) -> None:
        engine = self._worker.engine
        if type(message) is m.Run:
            if message.specs or message.reset:
                engine.define(message.specs, message.reset)
                if any(spec.hosts for spec in message.specs):
                    self._multinode = [task.id for batch in message.batches for task in batch.tasks]
                if any(spec.temporary for spec in message.specs):
                    self._transfers.serve_peers()
            engine.run(message.batches)
        elif type(message) is m.Ack:
            engine.ack(message.ids, message.attempts)
        elif isinstance(message, m.Beat):
            if self._beats:
                self._renew(max(self._renewed_at, self._beats.popleft()))
        elif isinstance(message, m.Answer):
            self._requests.answered(message)
        elif isinstance(message, m.Alive):
            pass
        elif isinstance(message, m.Standby):
            self._worker.stand_by(message.on)
            # The echo also says that cancelled tasks have let go of the run's own resources.
            self._send_after(list(self._stopping), message)
        elif isinstance(message, m.Suspend):
            self._suspended = message.suspended
            self._renew(self._renewed_at)
        elif isinstance(message, m.Inspect):
            engine.inspect(message.survey, lambda finding: self.send(m.Inspected(message.survey, finding)))
        elif isinstance(message, m.Kill):
            engine.kill(message.ids)
        elif isinstance(message, m.Interrupt):
            stopping = asyncio.ensure_future(engine.cancel(message.ids))
            self._stopping.add(stopping)
            stopping.add_done_callback(self._stopping.remove)
            self._send_after([stopping], m.Stopped(message.token))
        elif isinstance(message, m.Recall):
            engine.recall(message.ids)
        elif isinstance(message, m.OpenBulk):
            background.start(self._transfers.offer(message.fast))
        elif isinstance(message, m.Pin):
            self._worker.core.cache.pin(message.digests)
        elif isinstance(message, m.Unpin):
            self._worker.core.cache.unpin(message.digests)
        elif isinstance(message, m.Tail):
            background.start(self._tail(message))
        elif isinstance(message, m.EndProcesses):
            background.start(self._end_processes(message))
        elif isinstance(message, m.Release) and self._channel:
            self._released = message
            self.end_run()
            self._channel.abort()
        else:
            raise ProtocolError(f"an unexpected {type(message).__name__}")

    def _send_after(self, awaited: "list[asyncio.Future[None]]", message: m.FromWorker) -> None:
        """On this connection or none."""
        assert self._channel
        send = self._channel.send
        if awaited:
            asyncio.gather(*awaited, return_exceptions=True).add_done_callback(lambda _: send(message))
        else:
            send(message)

    def _on_leaving(self, why: Departure) -> None:
        self.send(m.Leaving(why, self._worker.core.checkup.trouble))

    async def _end_processes(self, ask: m.EndProcesses) -> None:
        self.send(m.ProcessesEnded(ask.token, await self._worker.engine.end_processes(ask.session)))

    async def _tail(self, ask: m.Tail) -> None:
        self.send(m.Tailed(ask.token, await self._worker.engine.tail(ask.id, ask.source, ask.offset)))
