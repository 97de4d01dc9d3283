"""The manager's turn: events go into the scheduler as they come, and its actions go out once a turn."""

import asyncio
import functools
import os
import time
import traceback
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from workyard.journal.ledger import Ledger
from workyard.journal.opening import damaged_arguments
from workyard.journal.writer import Writer
from workyard.manager.announce import Announcer
from workyard.manager.clients import Clients
from workyard.manager.collect import Collector
from workyard.manager.dispatch import Dispatcher
from workyard.manager.door import Door
from workyard.manager.environments import Environments
from workyard.manager.local_disk import LocalDisk
from workyard.manager.markers import Markers
from workyard.manager.monitor import Monitor
from workyard.manager.orphans import Orphans
from workyard.manager.recorder import scheduler_for
from workyard.manager.restarts import RestartCounter
from workyard.manager.takeover import TakenRun
from workyard.manager.temporaries import Temporaries
from workyard.manager.tracking.journaling import Tracking
from workyard.manager.unstorable import next_step
from workyard.manager.workers import Workers
from workyard.model.errors import ProtocolError, WorkyardError
from workyard.model.records import Began, Finished, Noted, Record, Retried
from workyard.model.result import Outcome, Result, failure
from workyard.model.settings import Settings
from workyard.model.units import count, show_path
from workyard.protocol import threads
from workyard.protocol.messages import Inspect, Kill, Recall
from workyard.scheduler import events

Value = TypeVar("Value")


class Manager:
    def __init__(self, settings: Settings, run: TakenRun) -> None:
        self.loop = asyncio.get_running_loop()
        self.settings = settings
        self.info = run.info
        self.directory = run.directory
        self.ended: asyncio.Future[None] = self.loop.create_future()
        self.lost = run.lost
        self.error: WorkyardError | None = None
        self.releasing = False
        self.notices: deque[str] = deque(maxlen=100)
        self.listeners: list[Callable[[Record], None]] = []
        self.ledger: Ledger | None = run.ledger
        """The journal as this manager found it, until something has made use of it."""
        self._clock_offset = time.time() - time.monotonic()
        self._woken = False
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = float("inf")
        self._background: set[asyncio.Task[None]] = set()

        self.disk = LocalDisk()
        self.journal: Writer | None = None
        if run.info.directory:
            at_once = self.disk.attempt if self.disk.holds(os.fsencode(run.directory.path)) else None
            self.journal = Writer(run.directory.journal, self._on_disk_error, at_once)
        self.scheduler = scheduler_for(settings)
        self.environments = Environments(
            run.directory.environments, run.ledger.specs.values(), self._may_have_tasks, self.notice
        )
        self.clients = Clients(self, run.ledger.sessions)
        self.workers = Workers(self)
        self.tracking = Tracking(settings.directory or b"", run.ledger, self.now, self.record, self.spawn)
        self.dispatcher = Dispatcher(self)
        self.collector = Collector(self)
        self.temporaries = Temporaries(self.scheduler, self.tell, run.directory, run.ledger)
        self.orphans = Orphans(self, run.ledger)
        self.monitor = Monitor(self)
        self.door = Door(self)
        self.announcer = Announcer(self)
        self._markers = Markers(run.ledger.specs.values())
        self.listeners += [self._markers.see, self.tracking.see]
        self.restart_counter = RestartCounter(run.ledger, self.scheduler.find, self.clients.session_number)
        self.listeners.append(self.restart_counter.see)
        self.lost.add_done_callback(lambda lost: self._on_directory_lost(lost.result()))
        self.record(Began(self.now(), self.info))
        for text in run.notices:
            self.notice(text)
        self.wake()

    def now(self) -> float:
        """Seconds since the epoch, by a clock that nobody can set back."""
        return time.monotonic() + self._clock_offset

    def record(self, record: Record) -> None:
        if self.journal:
            self.journal.append(self.environments.without_secrets(record))
        for listener in self.listeners:
            listener(record)

    def journaled(self, then: Callable[[], None]) -> None:
        """Call `then` once all that has been recorded is written."""
        if self.journal:
            self.journal.commit(then)
        else:
            then()

    def notice(self, text: str) -> None:
        self.notices.append(text)
        self.record(Noted(self.now(), text))
        self.clients.notice(text)
        self.wake()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` in the background, until the manager ends."""
        task = self.loop.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._on_background_done)

    def on_thread(self, function: Callable[..., Value], *args: Any) -> "asyncio.Future[Value]":
        return threads.shared.run(function, *args)

    def tell(self, event: events.Event) -> int | None:
        """Give the scheduler an event, and see that a turn follows."""
        self.wake()
        return self.scheduler.handle(event, self.now())

    def wake(self) -> None:
        """Take a turn once the events at hand are in."""
        if not self._woken:
            self._woken = True
            self.loop.call_soon(self.turn)

    def turn(self) -> None:
        self._woken = False
        if self.ended.done():
            return
        try:
            self._act(now := self.now())
        except Exception as error:
            self._on_fault(error)
        else:
            self.monitor.times.send_s += self.now() - now

    def _act(self, now: float) -> None:
        actions = self.scheduler.step(now)
        for worker, ids in actions.kill.items():
            self.workers.send(worker, Kill(ids))
        for worker, ids in actions.recall.items():
            self.workers.send(worker, Recall(ids))
        for worker, survey in actions.surveys:
            self.workers.send(worker, Inspect(survey))
        if actions.retried:
            self.record(Retried(now, actions.retried))
        self.dispatcher.forget(actions.finished)
        if actions.recomputed or actions.discard or actions.forget:
            self.dispatcher.forget(actions.recomputed)
            self.temporaries.carry_out(actions)
        if actions.assign:
            self.dispatcher.dispatch(actions.assign, now)
        for dismissal in actions.dismiss:
            self.workers.dismiss(dismissal)
        for text in actions.notices:
            self.notice(text)
        if actions.held:
            self.clients.progress(held=actions.held)
        self.clients.flush()
        if actions.finished:
            self._finish_tasks(actions.finished, now)
        elif self.journal:
            self.journal.commit()
        self.monitor.note_activity()
        self._set_alarm(now)

    def _finish_tasks(self, results: list[Result], now: float) -> None:
        self.record(Finished(now, results, self.collector.take_stamps(results)))
        self.clients.settle(results)

    def _set_alarm(self, now: float) -> None:
        # An alarm that is early costs one empty turn, which is cheaper than moving it on every turn.
        deadline = self.scheduler.next_deadline()
        if deadline is not None and deadline < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = deadline
            self._alarm = self.loop.call_later(max(deadline - now, 0.001), self._on_alarm)

    def _on_alarm(self) -> None:
        self._alarm, self._alarm_at = None, float("inf")
        self.turn()

    def _may_have_tasks(self, session: int) -> bool:
        return bool(self.scheduler.unfinished()) or self.clients.is_connected(session)

    def requeue_unfinished(self) -> None:
        """Carry on with what the journal left unfinished, without waiting for its clients."""
        ledger, self.ledger = self.ledger, None
        if ledger:
            self._fail_damaged(ledger)
            self.orphans.requeue(ledger)

    def _fail_damaged(self, ledger: Ledger) -> None:
        """Only its client can give a task its arguments anew."""
        if damaged := damaged_arguments(self.directory, ledger):
            why = "what was stored for it is damaged or gone"
            results = [
                failure(key, 0, Outcome.INPUT_MISSING, f"{why}: {show_path(path)}")
                for key, path in damaged.items()
            ]
            self.record(finished := Finished(self.now(), results))
            ledger.update(finished)
            self.orphans.drop(list(damaged))
            self.notice(
                f"{count(len(damaged), 'task')} cannot go on, since {show_path(min(damaged.values()))} "
                "is damaged or gone\n  next: run the program that submitted them again, with resume"
            )

    def stop(self, error: WorkyardError | None = None, *, release: bool = False) -> None:
        """End the manager. Unless they are released, workers keep their tasks for its successor."""
        if not self.ended.done():
            self.turn()
        if not self.ended.done():
            self.error, self.releasing = error, release
            self.ended.set_result(None)

    async def finish(self) -> None:
        """Put on disk everything that has happened."""
        self.stop()
        self.info.ended_at = self.now()
        left = set(self._background)
        while left:
            # Before Python 3.12, `wait_for` drops a cancellation that comes together with its result.
            for task in left:
                task.cancel()
            _, left = await asyncio.wait(left, timeout=1.0)
        if self.journal and not self.journal.failed:
            await self.tracking.settle()
            self.monitor.sample()
            await asyncio.gather(self.journal.sync(), self.monitor.save())
            if not self.scheduler.unfinished() and not self.error:
                await self.on_thread(self._markers.remove, self.clients.is_connected)
                await self.on_thread(self.environments.remove)

    def _on_disk_error(self, error: OSError) -> None:
        self.stop_for_disk(f"write the journal in {self.directory.path}", error)

    def _on_directory_lost(self, error: OSError) -> None:
        if isinstance(error, FileExistsError):
            self.stop(WorkyardError(f"this run stood still for so long that {error.strerror}"))
        else:
            self._on_disk_error(error)

    def stop_for_disk(self, deed: str, error: OSError) -> None:
        path = error.filename2 or error.filename
        if not isinstance(path, str | bytes):
            path = ""
        cause = f"cannot {deed}: {error.strerror}{f' ({show_path(os.fsencode(path))})' if path else ''}"
        if isinstance(error, FileNotFoundError) and (self.lost.done() or not self.directory.path.exists()):
            self.error = WorkyardError(
                f"the run's directory {self.directory.path} was deleted, moved or emptied, so results can no "
                "longer be kept",
                hint="put it back and resume the run, or else start the run again",
            )
        else:
            self.error = WorkyardError(
                f"{cause}. Every result reported so far is in the journal, and workers keep theirs for "
                "15 minutes.",
                hint=f"{next_step(error)}, then resume the run",
            )
        self.stop(self.error)

    def _on_background_done(self, task: "asyncio.Task[None]") -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_fault(error)

    def _on_fault(self, error: BaseException) -> None:
        """A bug may have left the books wrong, and going on could hang the run."""
        if not self.ended.done():
            self.error = WorkyardError(
                f"the manager met an internal error:\n{''.join(traceback.format_exception(error))}"
            )
            self.ended.set_result(None)

    def guarded(self, handle: Callable[[Any], None]) -> Callable[[Any], None]:
        """A message handler that ends the manager with a report if it meets a bug."""

        @functools.wraps(handle)
        def guard(message: Any) -> None:
            try:
                handle(message)
            except ProtocolError:
                raise
            except Exception as error:
                self._on_fault(error)

        return guard
