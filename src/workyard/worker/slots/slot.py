"""The worker's handle on one slot: give it an order, read how far it has got, take back the rest."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

import msgspec

from workyard.blobs.sandbox_rules import needs_sandbox
from workyard.model.data import INLINE_LIMIT
from workyard.model.resources import Allocation
from workyard.model.result import Outcome, Result, Usage
from workyard.model.task import Task
from workyard.wire.framing import frame
from workyard.worker.attempts.groups import AttemptGroup
from workyard.worker.cache.cache import Hold
from workyard.worker.slots.devices import NOTHING
from workyard.worker.slots.printing import PrintCopier
from workyard.worker.task import progress_file
from workyard.worker.task.fork_messages import ENDING_LIMIT_S
from workyard.worker.task.progress_file import Order, SlotProgress

_SPECS_KEPT = 32
_TWO_DESCRIPTORS = socket.CMSG_LEN(8)
_decode = msgspec.msgpack.Decoder(list[Result]).decode


@dataclass(slots=True)
class ObservedUsage:
    """What the worker has seen of one task while it ran."""

    task: Task
    peak: Usage = field(default_factory=Usage)
    suspended_s: float = 0.0
    announced: bool = False
    lasting: bool = False
    """It has been seen twice, so it is worth measuring."""


@dataclass(slots=True)
class KillReason:
    outcome: Outcome
    summary: str
    evidence: str = ""


class Slot:
    def __init__(
        self,
        number: int,
        key: Hashable,
        directory: bytes,
        on_idle: Callable[["Slot"], None],
        on_connection: Callable[["Slot", socket.socket], None],
    ) -> None:
        self.number, self.key, self.directory = number, key, directory
        self.pid = 0
        self.session = 0
        """Whose tasks it runs."""
        self.libraries: frozenset[str] = frozenset()
        """Those that its template imports."""
        self.group: AttemptGroup | None = None
        """The current order, less what has been taken back."""
        self.allocation, self.holding = Allocation(), NOTHING
        """As `Devices` gave them for its latest order."""
        self.seen = SlotProgress(0, 0, 0)
        self.given_at = 0.0
        self.in_origin = False
        self.orders_done = 0
        self.watch: ObservedUsage | None = None
        self.is_ending = False
        self.kill_reason: KillReason | None = None
        """Why the worker is ending the watched task."""
        self.grace: asyncio.TimerHandle | None = None
        """Once its task is interrupted: kills it, unless it has ended by then."""
        self.upload: Awaitable[object] | None = None
        """Of the checkpoint that its task last took."""
        self.unwanted: set[int] = set()
        """Started tasks of this order whose results are to be dropped."""
        self.modules: Hold | None = None
        self.printing: PrintCopier | None = None
        self.progress_fd = progress_file.create()
        self._socket, self.far_end = socket.socketpair()
        self._socket.setblocking(False)
        self._unsent = memoryview(b"")
        self._stopped = False
        self._known: set[int] = set()
        self._on_idle, self._on_connection = on_idle, on_connection
        self._loop = asyncio.get_running_loop()
        self.exit_output: asyncio.Future[bytes] = self._loop.create_future()
        """What it printed as it ended by itself."""
        self._loop.add_reader(self._socket.fileno(), self._on_readable)

    def give(
        self,
        group: AttemptGroup,
        devices: dict[bytes, bytes],
        era: int,
        share_mb: int,
        disk_share_mb: int,
        deadline: float,
    ) -> None:
        known_spec = group.known_spec
        new = known_spec.serial not in self._known
        if forget := new and len(self._known) >= _SPECS_KEPT:
            self._known.clear()
        self._known.add(known_spec.serial)
        in_origin = not all(
            needs_sandbox(known_spec.spec, task, known_spec.sees_origin) for task in group.tasks
        )
        self._mark(in_origin)
        self.group, self.seen, self._stopped, self.given_at = (
            group,
            SlotProgress(0, 0, 0),
            False,
            time.monotonic(),
        )
        progress_file.rewind(self.progress_fd)
        spec = known_spec.spec if new else None
        order = Order(
            known_spec.serial,
            spec,
            forget,
            known_spec.sees_origin,
            group.allocation,
            devices,
            era,
            group.in_place.root if group.in_place else b"",
            group.tasks,
            [
                blob.digest
                for blob in known_spec.blobs
                if not (group.hold and blob.digest in group.hold.digests)
            ],
            share_mb,
            group.slot_index or 0,
            disk_share_mb,
            self.holding.cpus,
            deadline,
        )
        self._unsent = memoryview(frame(order))
        if not self._write():
            self._loop.add_writer(self._socket.fileno(), self._on_writable)

    def take_results(self) -> list[Result]:
        """The results that have appeared since the last call."""
        before, self.seen = self.seen, progress_file.progress(self.progress_fd)
        if self.seen.ended == before.ended:
            return []
        return _decode(progress_file.read_results(self.progress_fd, before, self.seen))

    @property
    def current(self) -> Task | None:
        """The task that was running when results were last taken."""
        tasks = self.group.tasks if self.group else []
        return tasks[self.seen.ended] if self.seen.ended < min(self.seen.started, len(tasks)) else None

    @property
    def unfinished(self) -> list[Task]:
        return self.group.tasks[self.seen.ended :] if self.group else []

    def is_running(self, task_id: int, attempt: int) -> bool:
        """At this moment, which may be after `current` has ended."""
        if not self.group or self._socket.fileno() < 0:
            return False
        now = progress_file.progress(self.progress_fd)
        running = self.group.tasks[now.ended : now.started]
        return any(task.id == task_id and task.attempt == attempt for task in running)

    def stop(self) -> AttemptGroup | None:
        """Let no further task start, and take back those that have not."""
        if self._stopped or not self.group:
            return None
        self._stopped = True
        started, tasks = progress_file.progress(self.progress_fd, stop=True).started, self.group.tasks
        self.group.tasks = tasks[:started]
        return self.group.part(tasks[started:]) if started < len(tasks) else None

    def clear(self) -> None:
        """Forget the order that has ended."""
        if self.seen.size > progress_file.MAPPED_BYTES:
            os.ftruncate(self.progress_fd, progress_file.MAPPED_BYTES)
        self.group = self.watch = None
        self.unwanted.clear()
        self.orders_done += 1

    def hang_up(self) -> None:
        """No more orders will come."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def note_end(self, exit_code: int) -> None:
        if self.key and not self.printing:
            self._on_readable()  # Its first message brings its pipes, which may hold its last words.
        said = b""
        if self.key and not self.current:
            for name in progress_file.STREAM_FILES:
                with contextlib.suppress(OSError), open(self.directory + name, "rb") as file:
                    said += file.read(INLINE_LIMIT)
            if exit_code == -signal.SIGALRM:
                said += (
                    b"a process that ran functions was killed, as its exit handlers took %d s\n"
                    % ENDING_LIMIT_S
                )
        self.exit_output.set_result(said)

    def close(self) -> None:
        if self.printing:
            self.printing.stop()
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        os.close(self.progress_fd)

    def _mark(self, in_origin: bool) -> None:
        if in_origin != self.in_origin:
            self.in_origin = in_origin
            progress_file.mark_in_origin(self.progress_fd, in_origin)

    def _write(self) -> bool:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            return False
        except ConnectionError:
            return True  # The fork server will report its death.
        return not self._unsent

    def _on_writable(self) -> None:
        if self._write():
            self._loop.remove_writer(self._socket.fileno())

    def _on_readable(self) -> None:
        try:
            rang, attached, _, _ = self._socket.recvmsg(1, _TWO_DESCRIPTORS, socket.MSG_CMSG_CLOEXEC)
        except BlockingIOError:
            return
        except ConnectionError:
            rang = b""
        if rang == b".":
            self._on_idle(self)
        elif rang == b"|":
            readers = [end for _, _, ends in attached for end in memoryview(ends).cast("i")]
            self._copy_from(readers)
        elif rang:
            for _, _, descriptor in attached:
                self._on_connection(self, socket.socket(fileno=int.from_bytes(descriptor, sys.byteorder)))
        else:
            self._loop.remove_reader(self._socket.fileno())

    def _copy_from(self, readers: list[int]) -> None:
        with contextlib.suppress(OSError):
            if len(readers) == len(progress_file.STREAM_FILES):
                self.printing = PrintCopier(readers, self.directory, os.dup(self.progress_fd))
                return
        # This process is out of descriptors, so a call that printed much would wait for ever.
        for reader in readers:
            os.close(reader)
        if self.pid and not self.is_ending:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
