"""The running worker: its offer, and the signals and clocks that make it leave."""

import asyncio
import contextlib
import math
import os
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

from workyard import __version__
from workyard.model.errors import Unreachable, WorkerFailed, say
from workyard.model.offer import PYTHON, Offer
from workyard.model.records import Departure
from workyard.model.task import DEFAULT_GRACE_S
from workyard.model.units import show_duration
from workyard.system import batch_job, threads
from workyard.system.daemon import raise_file_limit
from workyard.worker.core import Core
from workyard.worker.engine import Engine
from workyard.worker.machine import detect, process_tree
from workyard.worker.machine.workspace import Workspace, sweep_beside
from workyard.worker.options import WorkerOptions

_HAND_BACK_S = 3.5
"""How long an evicted worker waits for the manager to take its results, so that it is gone within 5 s."""
_AFTER_GRACE_S = 2.0
"""How long it waits after the last grace."""
_WALL_MARGIN_S = DEFAULT_GRACE_S + _AFTER_GRACE_S
_CHECK_S = 0.02
_CANCEL_AGAIN_S = 1.0


class WorkerProcess:
    def __init__(self, options: WorkerOptions, workspace: Workspace, fork_server: socket.socket) -> None:
        self.options, self.workspace = options, workspace
        self.capacity = detect.detect(options, workspace.root)
        self.core = Core(self.capacity, workspace, fork_server)
        self.core.checkup.on_failed = self._leave_in_trouble
        self.engine: Engine = self.core
        self.has_joined = self._connected = False
        self.on_leaving: Callable[[Departure], None] = lambda why: None
        self.on_offered: Callable[[], None] = lambda: None
        self.amend: Callable[[Offer], Offer] = lambda offer: offer
        """A relay offers its own workers instead of this machine, and calls `on_offered` as they change."""
        self.leaving: Departure | None = None
        self.leaves_for_good = False
        """Its manager has sent it away, or its job's time is up. So a program does not replace it."""
        self.stopped = asyncio.Event()
        left_s = detect.time_left_s(options)
        ends_at, execution = time.monotonic() + left_s, self.core.execution
        self.deadline = execution.deadline = ends_at - min(_WALL_MARGIN_S, left_s / 10)
        execution.graces_end = ends_at - min(_AFTER_GRACE_S, left_s / 10)
        execution.on_out_of_time = self._run_out_of_time
        self.name = f"{socket.gethostname()}-{os.getpid()}-{os.urandom(3).hex()}"
        self.needed_until = -math.inf
        """When it was last on standby for a task on several nodes; infinite while it is."""
        self._leave_by = math.inf
        self._loop = asyncio.get_running_loop()

    @property
    def connected(self) -> bool:
        """Whoever holds the connection sets this, `on_leaving` and `on_offered`."""
        return self._connected

    @connected.setter
    def connected(self, connected: bool) -> None:
        self._connected = connected
        self.has_joined |= connected

    def offer(self) -> Offer:
        options, system = self.options, os.uname()
        offer = Offer(
            worker=self.name,
            host=socket.gethostname(),
            resources=self.capacity.resources,
            indivisible=tuple(options.items),
            pins=self.capacity.resources.cores <= len(os.sched_getaffinity(0)),
            features=tuple(options.features),
            exclusive=options.exclusive,
            python=PYTHON,
            time_left_s=max(0.0, self.deadline - time.monotonic()) if self.deadline < math.inf else None,
            runs_chains=not options.relay,
            local=options.local,
            os=options.os or system.sysname,
            arch=options.arch or system.machine,
            version=__version__,
            group="" if options.relay or options.local else options.group or batch_job.group_name(),
            node_name=os.environ.get("SLURMD_NODENAME", ""),
            factory=options.factory,
            job=options.job or detect.job_id(),
            node=self.capacity.node,
            dies_of_oom=self.capacity.dies_of_oom,
        )
        return self.amend(offer)

    def stand_by(self, on: bool) -> None:
        self.needed_until = math.inf if on else min(self.needed_until, time.monotonic())

    def say(self, message: str) -> None:
        if not self.options.local:
            say(message)

    def stop(self, reason: str = "") -> None:
        """End at once, killing whatever runs."""
        if reason and not self.stopped.is_set():
            self.say(f"leaving: {reason}")
        self.stopped.set()

    def leave(self, why: Departure, reason: str, *, evict: bool) -> None:
        """Take no more tasks, and end once the manager has what is here. `evict` stops those running."""
        if reason:
            self.say(f"leaving: {reason}")
        if not self.leaving:
            self.leaving = why
            self.on_leaving(why)
            self._loop.call_soon(self._stop_when_empty)
        if evict:
            self._leave_by = min(self._leave_by, time.monotonic() + _HAND_BACK_S)
        self.engine.hand_back(evict)

    def watch(self) -> None:
        """Arrange for everything that makes a worker leave."""
        loop = self._loop
        loop.set_exception_handler(self._on_error)
        self.core.execution.pool.on_fork_server_gone = self._on_fork_server_gone
        # LSF announces the end of a job's time with SIGUSR2.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2):
            if signal.getsignal(number) is not signal.SIG_IGN:
                loop.add_signal_handler(number, self.evict, f"got {number.name}")
        loop.add_signal_handler(signal.SIGUSR1, self._drain)
        if self.deadline < math.inf:
            loop.call_later(self.deadline - time.monotonic(), self._run_out_of_time, True)
        if self.options.local:
            self._watch_stdin()
        else:
            self._check_idle()

    def evict(self, reason: str) -> None:
        self.leave("evicted", reason, evict=True)

    def _on_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if not (isinstance(context.get("exception"), OSError) and self.core.checkup.examine()):
            loop.default_exception_handler(context)

    def _on_fork_server_gone(self) -> None:
        # Its tasks are now this process's children, and must end before they are run elsewhere.
        process_tree.end_descendants()
        self.core.checkup.give_up(WorkerFailed("the process that keeps the worker's tasks has died"))

    def _leave_in_trouble(self) -> None:
        self._loop.call_soon(lambda: self.leave("lost", "", evict=True))

    def _drain(self) -> None:
        self.leave("evicted", "got SIGUSR1; the tasks that have started will finish first", evict=False)

    def _run_out_of_time(self, evict: bool = False) -> None:
        """Without `evict`, one task's grace has to begin, and the others may use the time that is left."""
        self.leaves_for_good = True
        self.leave("evicted", "" if self.leaving else "the wall time is nearly up", evict=evict)

    def _stop_when_empty(self) -> None:
        if in_grace := self.engine.is_in_grace(self.connected):
            self._leave_by = max(self._leave_by, time.monotonic() + _AFTER_GRACE_S)
        hopeless = self._leave_by < math.inf and not self.connected and not in_grace
        if self.engine.is_empty() or hopeless or time.monotonic() >= self._leave_by:
            self.stop()
        else:
            self._loop.call_later(_CHECK_S, self._stop_when_empty)

    def _check_idle(self) -> None:
        options, idle_s = (
            self.options,
            max(0.0, min(self.engine.idle_s(), time.monotonic() - self.needed_until)),
        )
        alone_s = options.connect_timeout_s
        limit_s = options.idle_timeout_s if self.connected or alone_s is None else alone_s
        if idle_s >= limit_s and self.engine.is_empty() and not self.leaving:
            lack = "no work" if self.connected else "no manager"
            self.leave("idled_out", f"{lack} for {show_duration(limit_s)}", evict=True)
        else:
            self._loop.call_later(max(_CHECK_S, min(5.0, limit_s / 4, limit_s - idle_s)), self._check_idle)

    def _watch_stdin(self) -> None:
        def read() -> None:
            self._loop.remove_reader(0)
            try:
                said = os.read(0, 4096)
            except ConnectionResetError:
                said = b""  # The program closed its end without reading that this worker was leaving.
            if said:
                # The program has detached, so this worker ends with the run, or 15 minutes after its manager.
                options = self.options
                options.connect_timeout_s, options.idle_timeout_s = options.idle_timeout_s, math.inf
                self._check_idle()
            else:
                self.stop()

        try:
            self._loop.add_reader(0, read)
        except PermissionError:
            self.stop()  # A file, which is always at its end sooner or later.


async def live(
    options: WorkerOptions,
    workspace: Workspace,
    fork_server: socket.socket,
    attend: Callable[[WorkerProcess], Awaitable[None]],
) -> None:
    raise_file_limit()
    worker = WorkerProcess(options, workspace, fork_server)
    if not options.relay:
        _introduce(worker)
    worker.watch()
    sweeping = threads.shared.run(sweep_beside, workspace)
    execution = worker.core.execution
    attending = asyncio.ensure_future(attend(worker))
    ends = [attending, asyncio.ensure_future(worker.stopped.wait())]
    try:
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # Before Python 3.12, `wait_for` loses a cancellation that comes just as its work ends.
        while unended := [end for end in ends if end.cancel()]:
            await asyncio.wait(unended, timeout=_CANCEL_AGAIN_S)
        if worker.engine.is_empty():
            # No task of this worker will be run again, so its warm processes may wake to close their files.
            execution.pool.lease(math.inf)
        execution.close()
        # Cut short, it could leave a directory without the lock by which the next worker would know it.
        await asyncio.wait([sweeping])
    if options.local and worker.leaves_for_good:
        with contextlib.suppress(OSError):
            os.write(0, b".")  # See `client.launch.LocalWorker`.
    if not attending.cancelled():
        attending.result()
    if fatal := worker.core.checkup.fatal:
        raise fatal
    if worker.leaving == "idled_out" and not worker.has_joined and options.connect_timeout_s is None:
        raise Unreachable("this worker never reached a manager")


def _introduce(worker: WorkerProcess) -> None:
    amounts = [str(worker.capacity.resources)]
    if worker.deadline < math.inf:
        amounts.append(f"for {show_duration(max(0.0, worker.deadline - time.monotonic()))}")
    worker.say(f"worker {worker.name} offers {', '.join(amounts)}")
    for warning in worker.capacity.warnings:
        worker.say(warning)
