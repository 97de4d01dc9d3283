"""The factory's loop, from claiming a name to cancelling its jobs."""

import contextlib
import math
import random
import shutil
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from workyard.client.session.connection import Connection
from workyard.factory.backends import open_backend
from workyard.factory.backends.base import BatchError
from workyard.factory.directory import claim
from workyard.factory.link import DemandSource, follow
from workyard.factory.planner import JobPlan, Workload
from workyard.factory.pool import FactoryFailed, JobPool
from workyard.factory.settings import FactorySettings
from workyard.factory.view import ManagerView
from workyard.model.errors import Unreachable, say
from workyard.model.status import FactoryStatus, RunInfo, Snapshot
from workyard.model.units import count
from workyard.wire.requests import GetStatus, Stop

_EAGER_FOR_S = 5.0
_TELL_INTERVAL_S = 15.0
# Long enough for a worker or a factory that was started with the program to turn up.
_UNFIT_GRACE_S = 15.0


class Handover(NamedTuple):
    """What a factory passes to the process that goes on with its jobs."""

    settings: FactorySettings
    directory: Path | None
    run: RunInfo


class FactoryLoop:
    def __init__(self, settings: FactorySettings, source: DemandSource) -> None:
        self.settings = settings
        """May be replaced between steps."""
        self.source = source
        self.stopping = threading.Event()
        self.pool: JobPool
        self.exit_after_s: float | None = None
        """Return once there has been no manager for this long."""
        self.on_unfit: Callable[[Workload, str], None] = lambda workload, reason: None
        """Told of tasks that no job can run, while there is no other factory that might serve them."""
        self.directory: Path | None = None
        """Its own, once it has one. Set it beforehand to go on with the jobs of the factory that had it."""
        self.hands_over = False
        """Leave the jobs and the directory on stopping, for another factory."""
        self._unfit_since: dict[object, float] = {}
        self._narrate = False
        self._state = ""
        self._told_at = -math.inf

    def run(self) -> None:
        """Serve until `stopping` is set. Raises FactoryFailed, having cancelled its jobs either way."""
        with contextlib.closing(self.steps()) as steps:
            for pause_s in steps:
                self.stopping.wait(pause_s)

    def steps(self) -> Generator[float, None, None]:
        """`run`, for a caller that does the waiting: each step yields a pause. Closing cancels the jobs."""
        with contextlib.closing(self.source):
            first = self.source.exchange(None)
            running = [report.name for report in first.factories] if first else []
            with claim(self.settings, self.source.name, running, self.directory) as (name, directory):
                self.directory = directory
                pool = self.pool = JobPool(open_backend(self.settings, name, directory), say)
                try:
                    yield from self._serve(pool)
                except FactoryFailed as error:
                    self.hands_over = False
                    report = FactoryStatus(name=name, system=self.settings.on, errors=[error.args[0]])
                    self.source.exchange(replace(report, stopped=True))
                    raise
                finally:
                    if not self.hands_over:
                        _leave(pool)

    def run_in_foreground(self) -> None:
        """Run until a signal, keeping the user posted."""
        set_on_signal(self.stopping)
        self._narrate = True
        self.run()

    def _tell_state(self, pool: JobPool, view: ManagerView | None, now: float) -> None:
        state = f"waiting for a manager named {self.source.name}"
        if view:
            report = pool.report()
            waiting = sum(workload.waiting for workload in view.workloads)
            state = f"{count(report.running, 'worker')}, {count(report.pending, 'job')} pending"
            state += f", {count(waiting, 'task')} waiting"
        if state != self._state and now - self._told_at >= _TELL_INTERVAL_S:
            self._state, self._told_at = state, now
            say(state)

    def _serve(self, pool: JobPool) -> Iterator[float]:
        began = seen = time.monotonic()
        while not self.stopping.is_set():
            asked, cpu_s = time.monotonic(), time.thread_time()
            view = self.source.exchange(pool.report())
            now = time.monotonic()
            pool.change(self.settings)
            self._step(pool, view)
            if self._narrate:
                self._tell_state(pool, view, now)
            seen = now if view else seen
            if self.exit_after_s is not None and now - seen > self.exit_after_s:
                return
            # Quick at first, when the program is about to submit. Later, busy for about 5% of the time.
            cost_s = max(now - asked, time.thread_time() - cpu_s)
            pause_s = max(0.2 if now - began < _EAGER_FOR_S else 1.0, min(10.0, 20 * cost_s))
            yield pause_s * random.uniform(0.75, 1.25)

    def _step(self, pool: JobPool, view: ManagerView | None) -> None:
        plan = _plan(pool, view)
        if view:
            self._judge_unfit(plan, view, pool)
        if plan.submit:
            # Announce the jobs, then look again. Of two factories with the same idea, at least one sees the
            # other and holds back. If both do, the random pause lets one go first next time.
            report = pool.report()
            report.coming += [(request.size, number) for request, number in plan.submit.items()]
            announced, plan = plan.submit, _plan(pool, self.source.exchange(report))
            if (jobs := plan.submit & announced) and not self.stopping.is_set():
                pool.submit(jobs, self.source.launch(), time.monotonic())
        for job in plan.retire:
            if (worker := pool.job_table.jobs[job].worker) and worker.usable:
                self.source.drain(worker.id)

    def _judge_unfit(self, plan: JobPlan, view: ManagerView, pool: JobPool) -> None:
        now, name = time.monotonic(), pool.backend.name
        if any(each.name != name for each in view.factories):
            self._unfit_since.clear()
            return
        for workload, reason in plan.unfit.items():
            if now - self._unfit_since.setdefault((workload.needs, workload.features), now) >= _UNFIT_GRACE_S:
                self.on_unfit(workload, f"no job of the factory can hold it ({workload.needs}): {reason}")
        if any(worker.factory == name for worker in view.workers):
            # The next job may start on a better node, but it could be hours in the queue.
            is_coming = bool(pool.job_table.coming())
            is_final = _has_fixed_hosts(self.settings) and pool.report().running >= pool.planner.max_workers
            for workload in view.workloads:
                if not (workload.never_met or (is_final and workload.unfit)):
                    continue
                grace_s = 0.0 if workload.never_met and not is_coming else _UNFIT_GRACE_S
                if now - self._unfit_since.setdefault(workload.category, now) >= grace_s:
                    self.on_unfit(workload, f"the factory's workers cannot run it: {workload.unfit}")


def stop_if_stranded(run: RunInfo, error: Exception) -> None:
    """A factory with no program has given up. Unless there are other workers, stop the run for a resume."""
    say(str(error))
    with contextlib.suppress(Unreachable), Connection(follow(run)()) as connection:
        if not connection.ask(GetStatus(workers=False), Snapshot).pool.connected:
            say(
                f"no worker is left, so the run stops\n  next: workyard serve {run.name} --resume --on SYSTEM"
            )
            connection.ask(Stop())


def _has_fixed_hosts(settings: FactorySettings) -> bool:
    """Whether a full pool shows all that can come: no other host, and no job with more time left."""
    on_every_host = settings.on == "local" or (settings.on == "ssh" and settings.max_workers is None)
    return settings.on == "allocation" or (on_every_host and not settings.time)


def set_on_signal(stopping: threading.Event) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            # From a thread, because the handler may interrupt code that holds the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())


def _plan(pool: JobPool, view: ManagerView | None) -> JobPlan:
    pool.observe(view, time.monotonic())
    return pool.plan(view, time.monotonic())


def _leave(pool: JobPool) -> None:
    try:
        pool.close()
    except BatchError as error:
        say(f"the jobs named {pool.backend.name} may be left, until this factory next runs: {error}")
    else:
        shutil.rmtree(pool.backend.directory, ignore_errors=True)
