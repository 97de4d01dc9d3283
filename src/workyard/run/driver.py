"""Feed a plan's tasks to a session through a window, and report them as they end.

One thread reads the input, which may be a slow pipe. The main thread does all the printing.
"""

import contextlib
import queue
import sys
import threading
import time
from collections.abc import Callable

from workyard.blobs.store import BlobStore
from workyard.client.session.handle import TaskHandle
from workyard.client.session.session import Session
from workyard.client.session.window import STATUS_S, Window
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.result import Outcome
from workyard.model.status import Snapshot
from workyard.run.plan import RunPlan
from workyard.run.printing import FOLLOW_S
from workyard.run.report import RunReport
from workyard.run.tasks import TaskMaker
from workyard.system.process_limit import start_thread
from workyard.wire.messages import Progress

_STEP = 500
# Waking for each result would take the processor from the tasks.
_GATHER_S = 0.01

Event = list[TaskHandle] | Progress | str | None
"""Ended tasks, running ones, a notice, or only a nudge."""


class Driver:
    """The session's callbacks are all `post`. `record` gets tasks as they end, whatever their order."""

    def __init__(self, plan: RunPlan, report: RunReport, keep_order: bool) -> None:
        self.record: Callable[[list[TaskHandle], BlobStore], None] | None = None
        self.on_submitted: Callable[[], None] | None = None
        """If given, the whole input is submitted with no window, and then this is called."""
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.post = self._events.put
        self._plan, self._report, self._keep_order = plan, report, keep_order
        self._has_room = threading.Condition()
        self._early: dict[int, TaskHandle] = {}
        self._submitted = 0
        self._halted = ""
        self._feeding, self._read_all = True, False
        self._bad_input: Exception | None = None
        self._snapshot: Snapshot | None = None

    def start(self, session: Session, maker: TaskMaker) -> None:
        self._session, self._maker = session, maker
        self._window = Window(session, sys.maxsize if self.on_submitted else None)
        start_thread(self._feed, "workyard-input")

    def wait(self) -> bool:
        """Whether every task succeeded. Bad input is raised once the tasks before it have ended."""
        if self.on_submitted:
            while self._feeding:
                self._turn()
            if self._bad_input:
                raise self._bad_input
            self.on_submitted()
        while self._feeding or self._report.ended < self._submitted:
            self._turn()
        if self._report.failed > 1:
            self._snapshot = self._window.poll(at_once=True)
        if self._bad_input:
            raise self._bad_input
        return self._read_all and self._report.succeeded == self._submitted

    def _feed(self) -> None:
        make, enter = self._maker.make, self._session.enter
        try:
            for batch in self._plan.source.batches():
                step = 1 if self._plan.blocks and len(batch) < _STEP else _STEP
                for start in range(0, len(batch), step):
                    with self._has_room:
                        self._has_room.wait_for(self._may_feed)
                        if not self._feeding:
                            return
                        for row in batch[start : start + step]:
                            enter(make(row, self._submitted + 1))
                            self._submitted += 1
                        total = self._plan.total
                        self._window.expect(None if total is None else max(0, total - self._submitted))
            self._read_all = True
            self._window.expect(0)
        except Exception as error:
            self._bad_input = error
        finally:
            self._feeding = False
            self.post(None)

    def _may_feed(self) -> bool:
        active = self._submitted - self._report.ended - len(self._session.held)
        if (blocks := self._plan.blocks) and active >= blocks.window(self._window.cores):
            return not self._feeding
        return not self._feeding or active < self._window.size

    def _stop_feeding(self) -> None:
        with self._has_room:
            self._feeding = False
            self._has_room.notify()

    def _turn(self) -> None:
        console, printer = self._report.console, self._report.printer
        most_s = FOLLOW_S if printer and printer.follows else STATUS_S
        with contextlib.suppress(queue.Empty):
            self._on_event(self._events.get(timeout=min(most_s, max(0.05, console.due_in_s))))
        self._drain()
        if printer and printer.follows:
            next_id = self._session.first_id + self._report.ended
            printer.follow(self._session, next_id if self._keep_order else None)
        console.flush()
        with self._has_room:
            if self._may_feed():
                self._has_room.notify()
        self._snapshot = self._window.poll(not (self._snapshot or console.due_in_s)) or self._snapshot
        if self._snapshot and not console.due_in_s:
            self._report.show_progress(self._snapshot)
        if self._submitted - self._report.ended > 100:
            time.sleep(_GATHER_S)

    def _drain(self) -> None:
        for _ in range(self._events.qsize()):
            self._on_event(self._events.get())

    def _on_event(self, event: Event) -> None:
        if isinstance(event, list):
            self._take(event)
        elif isinstance(event, str):
            self._report.console.say(event)
        elif event and self._report.printer:
            self._report.printer.note_running(event.running)

    def _take(self, handles: list[TaskHandle]) -> None:
        report, early = self._report, self._early
        if self.record:
            # What was lost with the session may never have started.
            gone = self._session.error and Outcome.LOST
            ended = [handle for handle in handles if handle.result and handle.result.outcome is not gone]
            self.record(ended, self._session.store)
        for handle in handles:
            assert handle.result
            if self._plan.blocks and handle.result.detail and not handle.result.outcome:
                # A stream's output may be as endless as its input, so large pieces go once they are printed.
                self._session.spool.adopt(handle.result.detail)
            outcome = handle.result.outcome
            if outcome is Outcome.LOST and self._session.error:
                raise self._session.error
            all_unfit = outcome is Outcome.UNFIT and not self._plan.needs.varies
            if all_unfit or (outcome is Outcome.HALTED and self._maker.has_one_category):
                self._stop_feeding()
            if outcome is Outcome.HALTED and self._plan.flags.halt and handle.result.detail:
                self._halted = handle.result.detail.summary
            if all_unfit and self._session.run.private:
                self._bad_input = BadInput(
                    "the tasks cannot run on this machine",
                    hint="ask for less, or bring larger workers with --on or --name",
                )
            if not self._keep_order:
                report.take(handle)
                continue
            early[handle.id] = handle
            while due := early.pop(self._session.first_id + report.ended, None):
                report.take(due)

    def finish(self, name: str) -> None:
        """Also after Ctrl-C: whatever has ended is shown and counted."""
        self._stop_feeding()
        self._keep_order = False
        for _, handle in sorted(self._early.items()):
            self._report.take(handle)
        self._window.abandon()
        self._session.close()
        with contextlib.suppress(WorkyardError):
            self._drain()
        self._report.unfinished += self._submitted - self._report.ended
        if self._halted:
            self._report.console.say(self._halted)
        total = self._submitted if self._read_all else self._plan.total
        self._report.summarize(name, self._snapshot, None if total is None else total - self._submitted)
