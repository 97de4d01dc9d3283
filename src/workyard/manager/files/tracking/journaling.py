"""The part of tracking that runs on the manager's loop: it journals what threads and workers see."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from typing import Any

from workyard.journal.run_state import RunState
from workyard.manager.files.tracking.reads import without_nodes_own
from workyard.manager.files.tracking.tracker import Tracker
from workyard.model.data import Reads
from workyard.model.records import Observed, Record, SessionClosed, SessionOpened
from workyard.model.result import Result
from workyard.system import threads


class TrackerJournal:
    """`directory` is the run's."""

    def __init__(
        self,
        directory: bytes,
        run_state: RunState,
        clock: Callable[[], float],
        record: Callable[[Record], None],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        project = os.path.dirname(os.path.dirname(directory))
        self.tracker = Tracker(project, dict(run_state.histories), clock)
        self.tracker.session = max(run_state.sessions - 1, 0)
        self._clock, self._record, self._spawn = clock, record, spawn
        self._cut: list[int] = []
        self._settling = asyncio.Lock()

    def see(self, record: Record) -> None:
        if type(record) is SessionOpened:
            self.tracker.session = max(self.tracker.session, record.session)
            self.tracker.wildcards.forget()
        elif type(record) is SessionClosed:
            self._spawn(self.settle())

    def journal(self) -> None:
        """Call this before recording anything that a look at a file has led to."""
        if histories := self.tracker.take_revised():
            self._record(Observed(self._clock(), histories))

    def on_finished(self, results: list[Result]) -> None:
        if self.tracker.has_attempts and (cut := [r.id for r in results if self.tracker.has_begun(r.id)]):
            self._cut += cut
            self._spawn(self._abandon())
        self.journal()

    def take_reads(self, results: list[Result], *, from_this_host: bool) -> None:
        """From every attempt, even a failed or unwanted one, since later calls refer to them."""
        now, batches = self._clock(), []
        for result in results:
            if detail := result.detail:
                if detail.own_files:
                    detail.own_files.session = self.tracker.session
                if reads := detail.new_reads:
                    reads.session, detail.new_reads = self.tracker.session, None
                    batches.append((reads, now - result.run_s))
        if batches:
            self._record(Observed(now, reads=[reads for reads, _ in batches]))
            if not from_this_host:
                self._spawn(self._correct(batches))

    async def settle(self) -> None:
        await self._abandon()
        async with self._settling:
            if self.tracker.is_unsettled:
                await threads.shared.run(self.tracker.settle)
            self.journal()

    async def _abandon(self) -> None:
        async with self._settling:
            if cut := self._cut[:]:
                await threads.shared.run(lambda: list(map(self.tracker.abandon, cut)))
                del self._cut[: len(cut)]

    async def _correct(self, batches: list[tuple[Reads, float]]) -> None:
        if corrected := await threads.shared.run(without_nodes_own, batches, self.tracker.base):
            self._record(Observed(self._clock(), reads=corrected))
