"""The client's end of its connection to a manager, on threads rather than an event loop.

`submit(f).result()` wants its task sent at once, and a million submits want few large messages. So the
calling thread sends a lone task, or the first few of a burst, itself. The rest wait in `handles` for the
sender thread, which sends them every 1 to 8 milliseconds. Ctrl-C may strike the calling thread anywhere, and
must lose no task.
"""

import contextlib
import io
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import msgspec

from workyard.client.session.handle import TaskHandle
from workyard.model.result import Outcome, Result, failure
from workyard.system.process_limit import start_thread
from workyard.wire.framing import FRAME_LIMIT, frame, frames
from workyard.wire.messages import Answer, Submit, ToClient

_READ_BYTES = 1 << 18
_SPECS_AT_MANAGER = 1024
_TASK_BYTES = FRAME_LIMIT // 2
_ENCODING_ERRORS = (ValueError, TypeError, OverflowError)
_AT_ONCE = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL
_BURST = 16
_BURST_S = 0.02
_SUSTAINED = 4
"""So many tasks in one batch show a program that is not waiting for each result."""
_GATHER_S = 0.001
_MOST_GATHERS = 8
_decode = msgspec.msgpack.Decoder(ToClient).decode


def reader(link: socket.socket) -> BinaryIO:
    if type(link) is socket.socket:
        return open(link.fileno(), "rb", _READ_BYTES, closefd=False)
    # This reads through TLS, but runs Python code for each read.
    return io.BufferedReader(link.makefile("rb", 0), _READ_BYTES)


def bodies(stream: BinaryIO) -> Iterator[bytes]:
    """Those of the whole frames."""
    while len(header := stream.read(4)) == 4:
        size = int.from_bytes(header, "big")
        if len(body := stream.read(size)) < size:
            return
        yield body


def receive(link: socket.socket) -> Iterator[tuple[ToClient, int]]:
    """Each message and its size, until the connection ends."""
    with contextlib.suppress(OSError), reader(link) as stream:
        for body in bodies(stream):
            yield _decode(body), len(body)


def read_answer(answer: Answer, answer_type: Any) -> Any:
    if answer.error:
        raise answer.error.error()
    return msgspec.msgpack.decode(answer.value, type=answer_type) if answer.value else None


class Sender:
    """Sends the first few tasks of a burst at once, and leaves the rest for a thread to batch."""

    def __init__(self, deliver: Callable[[list[Result]], None]) -> None:
        self.handles: list[TaskHandle] = []
        self.idle = True
        """Whether whoever adds to `handles` has to call `push`."""
        self.seen = 0
        self.sending = threading.Lock()
        self._deliver = deliver
        self._unsendable: list[TaskHandle] = []
        self._link: socket.socket | None = None
        self._messages: list[object] = []
        self._specs: set[int] = set()
        self._wire = bytearray()
        self._wakes: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._burst_left = 0
        self._burst_ends = 0.0
        start_thread(self._run, "workyard-send")

    def attach(self, link: socket.socket, greetings: Iterable[object], handles: Iterable[TaskHandle]) -> None:
        """Start afresh on a new connection. The caller holds `sending`."""
        self._link, self.seen, self._specs = link, 0, set()
        self._wire = bytearray().join(map(frame, greetings))
        self.handles[:] = handles
        self.wake()

    def detach(self) -> None:
        with self.sending:
            self._link = None

    def post(self, message: object) -> None:
        """Send a message after the tasks submitted so far. A finalizer may call this."""
        self._messages.append(message)
        self.wake()

    def report_seen(self) -> None:
        self.post(Submit)

    def push(self, alone: bool) -> None:
        """`alone` says that no other task is unfinished, so that none will join this one's batch."""
        # Only `with` takes a lock in such a way that Ctrl-C cannot leave it held.
        if (alone or self._in_burst()) and not self.sending.locked():
            with self.sending:
                if self._link and not self._wire:
                    self._encode()
                    self._write(self._link, _AT_ONCE)
        if self._wire or self.handles or self._unsendable:
            self.wake()

    def wake(self) -> None:
        self.idle = False
        self._wakes.put(True)

    def stop(self) -> None:
        self._wakes.put(False)

    def _in_burst(self) -> bool:
        if (now := time.monotonic()) > self._burst_ends:
            self._burst_left, self._burst_ends = _BURST, now + _BURST_S
        self._burst_left -= 1
        return self._burst_left >= 0

    def _run(self) -> None:
        while all([self._wakes.get(), *(self._wakes.get() for _ in range(self._wakes.qsize()))]):
            if len(self.handles) >= _SUSTAINED and self._burst_left < 0:
                # The burst goes on. Starting another, with its single sends, cost a tenth more CPU.
                self._burst_ends = time.monotonic() + _BURST_S
            with self.sending:
                if self._link:
                    self._flush(self._link)
                results = [handle.result for handle in self._unsendable if handle.result]
                self._unsendable.clear()
            if results:
                self._deliver(results)
            if self._burst_left < 0 and time.monotonic() < self._burst_ends:
                self._gather()
            self.idle = True
            if self.handles and self._link:
                self.wake()

    def _gather(self) -> None:
        """Let a batch grow while the program is busy submitting. One that waits for results is not busy."""
        for _ in range(_MOST_GATHERS):
            tasks, cpu_s = len(self.handles), time.process_time()
            time.sleep(_GATHER_S)
            if len(self.handles) == tasks or time.process_time() - cpu_s < _GATHER_S / 2:
                return

    def _flush(self, link: socket.socket) -> None:
        messages = self._messages[:]
        del self._messages[: len(messages)]
        seen = self.seen
        self._encode()
        self._wire += b"".join(frame(Submit([], seen=seen) if each is Submit else each) for each in messages)
        while self._wire:
            self._write(link, socket.MSG_NOSIGNAL)

    def _encode(self) -> None:
        """Move `handles` to the wire, or to `_unsendable` with a result that says why."""
        # `seen` is read first: the manager may forget every result that it counts.
        seen, handles = self.seen, self.handles[:]
        for handle in handles:
            if handle.parents:
                handle.result = handle.inherit()
        try:
            data, known = self._frames(handles, seen)
        except _ENCODING_ERRORS:
            for handle in handles:
                handle.result = (handle.inherit() if handle.parents else None) or self._refusal(handle)
            data, known = self._frames(handles, seen)
        count, unsendable = len(handles), [handle for handle in handles if handle.result]
        # No call lies between these lines, so Ctrl-C cannot part them.
        self._wire += data
        self._specs = known
        self._unsendable += unsendable
        del self.handles[:count]

    def _frames(self, handles: list[TaskHandle], seen: int) -> tuple[bytes, set[int]]:
        """The messages for these tasks, and the specs that the manager will then have."""
        tasks = [handle.task for handle in handles if handle.task and not handle.result]
        specs = {handle.spec.id: handle.spec for handle in handles if not handle.result}
        pieces, known = [], self._specs
        if not specs.keys() <= known:
            if len(known) > _SPECS_AT_MANAGER:
                pieces, known = [frame(Submit([], reset=True))], set()
            new = [spec for number, spec in specs.items() if number not in known]
            pieces += frames(lambda some: Submit([], list(some)), new)
            known = known | specs.keys()
        if tasks:
            pieces += frames(lambda some: Submit(list(some), seen=seen), tasks)
        for piece in pieces:
            if len(piece) > _TASK_BYTES:
                raise ValueError(f"it comes to {len(piece):,} bytes, and the limit is {_TASK_BYTES:,}")
        return b"".join(pieces), known

    def _refusal(self, handle: TaskHandle) -> Result | None:
        try:
            self._frames([handle], 0)
        except _ENCODING_ERRORS as error:
            return failure(handle.id, 0, Outcome.INPUT_MISSING, f"it cannot be sent: {error}")
        return None

    def _write(self, link: socket.socket, flags: int) -> None:
        sent: list[int] = []
        try:
            # The count is stored from C, before a KeyboardInterrupt can lose it.
            sent.extend(map(link.send, [self._wire], [flags]))
        except BlockingIOError:
            pass
        except OSError:
            # The receiving thread sees the end too, and sends every unfinished task again.
            self._wire.clear()
        finally:
            del self._wire[: sent[0] if sent else 0]
