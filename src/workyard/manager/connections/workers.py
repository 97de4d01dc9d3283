"""Workers joining, speaking and leaving. Each of these becomes an event for the scheduler."""

import asyncio
from dataclasses import dataclass

from workyard.auth import tickets
from workyard.manager.connections.cancelled import CancelledAttempts
from workyard.manager.connections.requests import TaskRequests
from workyard.manager.connections.surveys import Surveys
from workyard.manager.inputs.choose_peer import PeerChooser
from workyard.manager.outputs.receive import ResultReceiver
from workyard.manager.peers.link import NativeLink, WorkerLink
from workyard.manager.peers.links import Links
from workyard.manager.peers.sessions import Sessions
from workyard.manager.resume.unclaimed import UnclaimedAttempts
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.records import WorkerJoined, WorkerLeft
from workyard.model.status import RunInfo
from workyard.scheduler import Scheduler, events
from workyard.scheduler.actions import Dismissal
from workyard.system import threads
from workyard.wire import messages as m
from workyard.wire.lost_workers import LostList

_BEATS = 10


@dataclass(eq=False)
class Workers:
    _loop: MainLoop
    _scheduler: Scheduler
    _log: RunLog
    links: Links
    _sessions: Sessions
    _collector: ResultReceiver
    _unclaimed: UnclaimedAttempts
    cancelled: CancelledAttempts
    _surveys: Surveys
    _requests: TaskRequests
    _peer_chooser: PeerChooser
    _info: RunInfo
    _silence_s: float

    def __post_init__(self) -> None:
        self._watching = False
        self._lost = LostList(self._log.directory.heartbeat) if self._log.journal else None
        if self._lost:
            threads.shared.run(self._lost.start)

    def join(self, link: WorkerLink, attempts: dict[int, int]) -> None:
        """`attempts` is what the worker still has of this run, by task id. It is sent a Welcome."""
        if earlier := self.links.get(link.name):
            self.leave(earlier)
        self.links[link.name] = link
        self._loop.tell(events.WorkerJoined(link.offer, link.address, attempts))
        kept = {key: n for key, n in attempts.items() if self._scheduler.holds(link.name, key, n)}
        keep = [*kept, *self._unclaimed.keep(link.name, attempts)]
        self._log.record(WorkerJoined(self._loop.now(), link.offer, link.address, kept))
        info, link.clues = self._info, self._lost.clues() if self._lost else None
        link.send(m.Welcome(info.name, info.run, info.epoch, self._silence_s, keep, link.clues))
        if self.cancelled.is_run_stopping:
            self._interrupt(link)
        if not self._watching:
            self._watching = True
            self._loop.spawn(self._watch_silence())

    def handle(self, link: WorkerLink, message: m.FromWorker) -> None:
        loop, link.silent_beats = self._loop, 0
        if not self.links.has(link) or loop.ended.done():
            return
        match message:
            case m.Done():
                began = loop.now()
                results = self.cancelled.take_results(link, message.results)
                self._collector.receive(link, self._unclaimed.park(link, results))
                loop.times.receive_s += loop.now() - began
            case m.Beat():
                link.send(message)
                return
            case m.Running(elapsed_s):
                loop.tell(events.AttemptsRunning(link.name, elapsed_s))
                self._sessions.progress(running=list(elapsed_s))
            case m.Ended(results):
                loop.tell(events.AttemptsUnconfirmed(link.name, results))
                self._collector.receive_unconfirmed(link, results)
            case m.FromTask():
                self._requests.handle(link, message)
            case m.Offered(offer) if offer.worker == link.name:
                link.offer = offer
                loop.tell(events.WorkerChanged(offer))
            case m.Leaving(why, trouble):
                if trouble:
                    self._log.notice(f"a worker on {link.offer.host} gave its tasks back: {trouble}")
                link.why = why
                loop.tell(events.WorkerLeaving(link.name, why))
            case m.Standby():
                loop.tell(events.WorkerAnswered(link.name))
            case m.Inspected(survey, finding):
                self._surveys.answered(link, survey, finding)
            case m.Resolved():
                loop.spawn(self._surveys.compare_program(message))
            case m.Serving() if isinstance(link, NativeLink):
                link.serving = message
            case m.Have(digest) if isinstance(link, NativeLink):
                self._peer_chooser.note(link, digest)
            case m.ProcessesEnded(token, data) | m.Tailed(token, data):
                self.links.answered(link, token, data)
            case m.Stopped(token):
                self.links.answered(link, token, b"")
        loop.wake()

    def leave(self, link: WorkerLink, *, flush: bool = False) -> None:
        """The connection has ended, or is to. Safe to call again."""
        if not self.links.has(link):
            return
        del self.links[link.name]
        if self._lost and link.clues and not self._loop.ended.done():
            threads.shared.run(self._lost.add, link.clues)
        link.close(flush=flush)
        self.links.add_traffic(*link.traffic())
        self._unclaimed.worker_left(link.name)
        self._loop.tell(events.WorkerLeft(link.name))
        self._log.record(WorkerLeft(self._loop.now(), link.name, link.why))

    def dismiss(self, dismissal: Dismissal) -> None:
        if link := self.links.get(dismissal.worker):
            link.why = dismissal.why
            if not dismissal.may_return:
                link.send(m.Release(exit=True, reason=dismissal.reason))
            self.leave(link, flush=not dismissal.may_return)

    def release(self, link: WorkerLink, reason: str, *, exit: bool) -> None:
        """Send a worker away. Its tasks run elsewhere, and are not blamed."""
        link.why = "released"
        link.send(m.Release(exit, reason))
        if self.links.has(link) and not self._loop.ended.done():
            self._loop.tell(events.WorkerLeaving(link.name, link.why))
            self.leave(link, flush=True)

    async def stop_run(self) -> None:
        """Start nothing more, give the running tasks their grace, and end. They stay unfinished."""
        if not self.cancelled.is_run_stopping:
            self.cancelled.is_run_stopping = True
            await self._loop.after_turn(lambda: list(map(self._interrupt, self.links.values())))
        await self.cancelled.stopped()
        self._loop.stop(release=True)

    def _interrupt(self, link: WorkerLink) -> None:
        self._loop.tell(events.WorkerLeaving(link.name, "released"))
        if ids := self._scheduler.unended_on(link.name):
            self.cancelled.interrupt(link.name, ids)

    async def drop_revoked(self) -> int:
        holders = [(link, link.peer) for link in self.links.values() if link.peer and link.peer.project]
        revoked = await threads.shared.run(lambda: [link for link, p in holders if tickets.is_revoked(p)])
        for link in revoked:
            self.release(link, "this worker's ticket was revoked", exit=True)
        return len(revoked)

    async def _watch_silence(self) -> None:
        # Counting beats, not seconds, means that a manager that was itself frozen blames nobody.
        while self.links:
            await asyncio.sleep(self._silence_s / _BEATS)
            for link in list(self.links.values()):
                if link.count_silence() > _BEATS:
                    self.leave(link)
        self._watching = False

    async def part(self, timeout_s: float) -> None:
        releasing = self._loop.releasing
        for link in self.links.values() if releasing else ():
            link.send(m.Release(reason="the run has ended"))
        if closing := [link.close(flush=releasing) for link in self.links.values()]:
            await asyncio.wait(closing, timeout=timeout_s)
        if self._lost and releasing:
            await asyncio.wait([threads.shared.run(self._lost.remove)], timeout=timeout_s)
