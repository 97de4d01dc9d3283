"""The worker's slots and its share of the machine: which are busy, and what resources are free.

A slot is a process that runs one task at a time. Any slot without a key can run any command. One that runs
functions stays warm, so its *key* holds what a process cannot change once it has run one: its kind of
process, its session, its size and its devices. A call reuses an idle slot with its key, or gets a new one.

For example, a call on GPU 0 leaves an idle slot that still has memory there. The next like call reuses it.
If a task with another key is given GPU 0 instead, that slot is retired.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import socket
from collections.abc import Callable, Hashable

import msgspec

from workyard.model.resources import Allocation, FreeResources
from workyard.model.task import SESSION_SHIFT
from workyard.system.memory_file import memory_file
from workyard.worker.attempts.groups import AttemptGroup
from workyard.worker.forking.templates.blueprint import Blueprint
from workyard.worker.machine import uptime
from workyard.worker.machine.detect import Capacity
from workyard.worker.machine.workspace import MARK, Workspace
from workyard.worker.slots.devices import Devices
from workyard.worker.slots.slot import Slot
from workyard.worker.task.environment import task_environment
from workyard.worker.task.fork_messages import (
    ENDING_LIMIT_S,
    Died,
    End,
    EndTemplates,
    Fork,
    Forked,
    FromForkServer,
    Lease,
    Terminate,
)
from workyard.worker.task.progress_file import Order

_decode = msgspec.msgpack.Decoder(FromForkServer).decode
_encode = msgspec.msgpack.encode
_CORELESS_PER_CORE = 64
"""Tasks that ask for no core still need some bound."""
_FEW_SLOTS = 4
"""So few slots do better to import a further library each, and keep what their calls have loaded."""
_LIBRARY_SETS_KEPT = 64
_CLAIM_AGAIN_S = 0.1
_LEVELS_KEPT = 24


class SlotPool:
    def __init__(
        self,
        capacity: Capacity,
        workspace: Workspace,
        fork_server: socket.socket,
        on_idle: Callable[[Slot], None],
        on_died: Callable[[Slot, Died], None],
    ) -> None:
        self.busy: dict[int, Slot] = {}
        self.idle: dict[int, Slot] = {}
        """Longest idle first."""
        self.lending: dict[Slot, object] = {}
        """The busy ones that have lent their cores, each with its latest wait."""
        self._most_lending = 0
        self.on_fork_server_gone: Callable[[], None]
        self.on_room: Callable[[], None]
        """Called when an order that did not fit may do so, though none of this worker's has ended."""
        self.on_connection: Callable[[Slot, socket.socket], None]
        """A slot has opened a connection for its task's requests."""
        self.run = ""
        """The id of the run that this worker serves."""
        self._claim_timer: asyncio.TimerHandle | None = None
        self._total = capacity.resources
        self._workspace, self._fork_server = workspace, fork_server
        self._on_idle, self._on_died = on_idle, on_died
        self._slots: dict[int, Slot] = {}
        self._libraries: dict[Hashable, dict[str, None]] = {}
        """All that the functions which can share a process have used so far, in order."""
        self._numbers = itertools.count(1)
        self._devices, self._empty = Devices(capacity), FreeResources(self._total)
        self._most_busy = int(self._total.cores) * _CORELESS_PER_CORE
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(fork_server.fileno(), self._on_fork_server)

    @property
    def running(self) -> int:
        return len(self.busy) - len(self.lending)

    def lend(self, slot: Slot, wait: object) -> None:
        if slot not in self.lending:
            self._devices.lend(slot.allocation, slot.holding, 1)
        self.lending[slot] = wait
        self._most_lending = max(self._most_lending, len(self.lending))

    def take_back(self, slot: Slot) -> None:
        del self.lending[slot]
        self._devices.lend(slot.allocation, slot.holding, -1)

    def fits(self, group: AttemptGroup) -> bool:
        """Whether there is room now. Anything fits an empty worker, so that nothing waits for ever."""
        need = group.allocation
        spec, running = group.known_spec.spec, len(self.busy) - len(self.lending)
        # For a child, a worker whose tasks all wait for children is as good as empty.
        has_room = not (running if spec.depth else self.busy) or (
            self._devices.fits(need, spec.pin) and running < self._most_busy
        )
        if not (has_room and (need.named or need.gpus)):
            return has_room
        self._claim_timer = self._claim_timer or self._loop.call_later(_CLAIM_AGAIN_S, self._claim_again)
        claim = functools.partial(self._devices.claim, need, self.run, spec.pin)
        return claim() or (spec.depth > 0 and claim(borrows=True))

    def _claim_again(self) -> None:
        self._claim_timer = None
        self._devices.drop_claims()
        self.on_room()

    def concurrency(self, need: Allocation) -> int:
        """How many such tasks can run at once."""
        return max(1, min(self._most_busy, self._empty.count(need)))

    def start(self, group: AttemptGroup, era: int, deadline: float) -> Slot:
        need, holding = self._devices.take(group.allocation, group.known_spec.spec.pin)
        variables = self._devices.variables(holding)
        process, session = group.known_spec.process, group.tasks[0].id >> SESSION_SHIFT
        key = process and (process, session, need.cores, need.gpus, need.memory_limit_mb, holding)
        try:
            slot = self._reuse(key, group) or self._fork(key, self._blueprint(group, variables))
        except OSError:
            self._devices.give_back(need, holding)
            raise
        if items := holding.items:
            # A warm process keeps hold of the devices that it has used, and of their memory.
            for other in list(self.idle.values()):
                if other.key not in (None, key) and not set(items).isdisjoint(other.holding.items):
                    self.retire(other)
        slot.session, slot.allocation, slot.holding = session, need, holding
        self.busy[slot.number] = slot
        part = (need.cores or 1) / (self._total.cores or 1)
        share_mb = max(need.memory_mb, int(self._total.memory_mb * part))
        disk_share_mb = max(need.disk_mb, int(self._total.disk_mb * part))
        slot.give(group, variables, era, share_mb, disk_share_mb, deadline)
        return slot

    def release(self, slot: Slot) -> None:
        """Its order has ended."""
        assert slot.group
        del self.busy[slot.number]
        if self.lending and slot in self.lending:
            self.take_back(slot)
        self._devices.give_back(slot.allocation, slot.holding)
        slot.clear()
        if slot.grace:
            slot.grace.cancel()
            self.end(slot)
        if not slot.is_ending:
            self.idle[slot.number] = slot
            # A tree needs a slot for each level again and again.
            spare = self._most_lending and min(self._most_lending, _LEVELS_KEPT * self._total.cores)
            if len(self.idle) * min(1, slot.allocation.cores or 1) > 2 * self._total.cores + 2 + spare:
                self.retire(next(iter(self.idle.values())))

    def end(self, slot: Slot) -> None:
        """Kill a slot and its descendants. A busy one keeps its room until they are gone."""
        if not slot.is_ending:
            slot.is_ending = True
            self.idle.pop(slot.number, None)
            self._send(End(slot.number))

    def terminate(self, slot: Slot) -> None:
        self._send(Terminate(slot.number, functions=slot.key is not None))

    def retire(self, slot: Slot) -> None:
        """Have a slot end after its order. One that ran functions runs their exit handlers first."""
        if slot.key is None:
            self.end(slot)
        elif not slot.is_ending:
            slot.is_ending = True
            self.idle.pop(slot.number, None)
            self._send(End(slot.number, gently=True))
            slot.hang_up()

    async def retire_session(self, session: int) -> bytes:
        """End the processes that ran its functions, and wait. Returns what they printed as they ended."""
        slots = [slot for slot in self._slots.values() if slot.key and slot.session == session]
        for slot in slots:
            self.retire(slot)
        if slots:
            await asyncio.wait([slot.exit_output for slot in slots], timeout=2 * ENDING_LIMIT_S)
        for slot in slots:
            if not slot.exit_output.done():
                self._send(End(slot.number))
        return b"".join(slot.exit_output.result() for slot in slots if slot.exit_output.done())

    def end_idle(self) -> None:
        for slot in list(self.idle.values()):
            self.retire(slot)
        if not self.busy:
            self._send(EndTemplates())

    def lease(self, until: float) -> None:
        self._send(Lease(uptime.from_monotonic(until)))

    def close(self) -> None:
        """The fork server then ends every slot, and removes the workspace."""
        if self._claim_timer:
            self._claim_timer.cancel()
        for slot in self._slots.values():
            if not slot.unfinished:
                self.retire(slot)
        self._loop.remove_reader(self._fork_server.fileno())
        self._fork_server.close()
        for slot in self._slots.values():
            slot.close()

    def _reuse(self, key: Hashable, group: AttemptGroup) -> Slot | None:
        libraries = group.known_spec.spec.libraries
        for slot in reversed(self.idle.values()):
            if slot.key == key and (
                slot.libraries.issuperset(libraries) or self.concurrency(group.allocation) <= _FEW_SLOTS
            ):
                return self.idle.pop(slot.number)
        return None

    def _blueprint(self, group: AttemptGroup, devices: dict[bytes, bytes]) -> Blueprint | None:
        """None if the fork server can fork the slot itself."""
        known_spec, spec, root = group.known_spec, group.known_spec.spec, self._workspace.root
        if not spec.function:
            return None
        if len(self._libraries) > _LIBRARY_SETS_KEPT:
            self._libraries.clear()
        libraries = self._libraries.setdefault(known_spec.process, {})
        libraries.update(dict.fromkeys(spec.libraries))
        # A size that is learned changes often, and no library reads it on import.
        allocation = Allocation(group.allocation.cores, gpus=group.allocation.gpus)
        order = Order(0, spec, False, known_spec.sees_origin, allocation, devices, 0, b"", [])
        variables = task_environment({**os.environb, MARK: root}, order, spec, root)
        directory = spec.origin.path if spec.origin and known_spec.sees_origin else b"/"
        blueprint = Blueprint(tuple(sorted(variables.items())), directory, tuple(libraries))
        return blueprint if blueprint.needs_template() else None

    def _fork(self, key: Hashable, blueprint: Blueprint | None) -> Slot:
        number = next(self._numbers)
        with contextlib.ExitStack() as stack:
            more = []
            if blueprint:
                file = stack.enter_context(open(memory_file("blueprint"), "wb", buffering=0))
                file.write(_encode(blueprint))
                more = [file.fileno()]
            slot = self._slots[number] = Slot(
                number, key, self._workspace.slot(number), self._on_idle, self.on_connection
            )
            slot.libraries = frozenset(blueprint.libraries if blueprint else ())
            with slot.far_end, contextlib.suppress(ConnectionError):
                request = _encode(Fork(number, functions=key is not None))
                socket.send_fds(
                    self._fork_server, [request], [slot.far_end.fileno(), slot.progress_fd, *more]
                )
        return slot

    def _send(self, message: End | Terminate | EndTemplates | Lease) -> None:
        with contextlib.suppress(OSError):
            self._fork_server.send(_encode(message))

    def _on_fork_server(self) -> None:
        try:
            data = self._fork_server.recv(1024, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._loop.remove_reader(self._fork_server.fileno())
            self.on_fork_server_gone()
        elif isinstance(message := _decode(data), Forked):
            self._slots[message.number].pid = message.pid
        else:
            slot = self._slots.pop(message.number)
            slot.is_ending = True
            self.idle.pop(slot.number, None)
            slot.note_end(message.exit_code)
            self._on_died(slot, message)
            slot.close()
