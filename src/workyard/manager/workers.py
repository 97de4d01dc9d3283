"""The connected workers: what they say, whether they still live, and which results they may drop."""

import asyncio
import itertools
from typing import TYPE_CHECKING

from workyard.manager.link import NativeLink, WorkerLink
from workyard.manager.process_ends import ProcessEnds
from workyard.manager.surveys import Surveys
from workyard.model.records import WorkerJoined, WorkerLeft
from workyard.model.result import Result
from workyard.protocol.lost_workers import LostList
from workyard.protocol.messages import (
    Ack,
    Beat,
    Done,
    Ended,
    FromWorker,
    Have,
    Inspected,
    Leaving,
    Offered,
    ProcessesEnded,
    Release,
    Resolved,
    Running,
    Serving,
    Tail,
    Tailed,
    ToWorker,
    Welcome,
)
from workyard.scheduler import events
from workyard.scheduler.actions import Dismissal

if TYPE_CHECKING:
    from workyard.manager.core import Manager

_BEATS = 10
_ACK_DELAY_S = 0.5
_TAIL_S = 10.0


class Workers:
    def __init__(self, manager: "Manager") -> None:
        self.links: dict[str, WorkerLink] = {}
        self._manager = manager
        self._scheduler = manager.scheduler
        self.surveys = Surveys(manager.scheduler, manager.notice)
        self._to_ack: set[WorkerLink] = set()
        self._process_ends = ProcessEnds()
        self._acking = False
        self._watching = False
        self._tokens = itertools.count()
        self._tails: dict[tuple[str, int], asyncio.Future[bytes]] = {}
        self._lost: LostList | None = None
        if manager.journal:
            self._lost = LostList(manager.directory.heartbeat)
            manager.on_thread(self._lost.start)

    def join(self, link: WorkerLink, held: dict[int, int]) -> None:
        """`held` is what the worker still has of this run. It is sent a Welcome."""
        manager, now = self._manager, self._manager.now()
        if earlier := self.links.get(link.name):
            self.leave(earlier)
        self.links[link.name] = link
        self._scheduler.handle(events.WorkerJoined(link.offer, link.address, held), now)
        keep = [key for key, attempt in held.items() if self._scheduler.holds(link.name, key, attempt)]
        keep += manager.orphans.keep(link.name, held)
        manager.record(WorkerJoined(now, link.offer, link.address))
        info = manager.info
        link.clues = self._lost.clues() if self._lost else None
        link.send(Welcome(info.name, info.run, info.epoch, manager.settings.silence_s, keep, link.clues))
        if not self._watching:
            self._watching = True
            manager.spawn(self._watch_silence())
        manager.wake()

    def handle(self, link: WorkerLink, message: FromWorker) -> None:
        manager, now = self._manager, self._manager.now()
        link.silent_beats = 0
        if self.links.get(link.name) is not link or manager.ended.done():
            return
        match message:
            case Done(results):
                manager.collector.receive(link, manager.orphans.park(link, results), now)
                manager.monitor.times.receive_s += manager.now() - now
            case Beat():
                link.send(message)
                return
            case Running(elapsed_s):
                self._scheduler.handle(events.AttemptsRunning(link.name, elapsed_s), now)
                manager.clients.progress(running=list(elapsed_s))
            case Ended(results):
                self._scheduler.handle(events.AttemptsUnconfirmed(link.name, results), now)
            case Offered(offer) if offer.worker == link.name:
                link.offer = offer
                self._scheduler.handle(events.WorkerChanged(offer), now)
            case Leaving(why, trouble):
                if trouble:
                    manager.notice(f"a worker on {link.offer.host} gave its tasks back: {trouble}")
                link.why = why
                self._scheduler.handle(events.WorkerLeaving(link.name, why), now)
            case Inspected(survey, finding):
                self.surveys.answered(link, survey, finding, now)
            case Resolved():
                manager.spawn(self.surveys.compare_program(message))
            case Serving() if isinstance(link, NativeLink):
                link.serving = message
            case Have(digest) if isinstance(link, NativeLink):
                manager.dispatcher.swarm.note(link, digest)
            case ProcessesEnded():
                self._process_ends.answered(link, message)
            case Tailed(token, data):
                if (waiting := self._tails.get((link.name, token))) and not waiting.done():
                    waiting.set_result(data)
        manager.wake()

    def leave(self, link: WorkerLink, *, flush: bool = False) -> None:
        """The connection has ended, or is to. Safe to call again."""
        if self.links.get(link.name) is not link:
            return
        manager = self._manager
        del self.links[link.name]
        if self._lost and link.clues and not manager.ended.done():
            manager.on_thread(self._lost.add, link.clues)
        link.close(flush=flush)
        manager.monitor.add_traffic(*link.traffic())
        manager.orphans.worker_left(link.name)
        self._scheduler.handle(events.WorkerLeft(link.name), manager.now())
        manager.record(WorkerLeft(manager.now(), link.name, link.why))
        manager.wake()

    def dismiss(self, dismissal: Dismissal) -> None:
        if link := self.links.get(dismissal.worker):
            link.why = dismissal.why
            if not dismissal.may_return:
                link.send(Release(exit=True, reason=dismissal.reason))
            self.leave(link, flush=not dismissal.may_return)

    def send(self, worker: str, message: ToWorker) -> None:
        if link := self.links.get(worker):
            link.send(message)

    async def tail(self, task_id: int, source: bytes, offset: int) -> bytes | None:
        """What a running task has written since `offset`; None if it is on no worker."""
        link = self.links.get(self._scheduler.worker_of(task_id) or "")
        if link is None:
            return None
        key = link.name, next(self._tokens)
        self._tails[key] = self._manager.loop.create_future()
        link.send(Tail(key[1], task_id, source, offset))
        try:
            return await asyncio.wait_for(self._tails[key], _TAIL_S)
        except asyncio.TimeoutError:
            return b""
        finally:
            del self._tails[key]

    async def end_processes(self, session: int) -> bytes:
        return await self._process_ends.ask(self.links.values(), session)

    def acknowledge(self, link: WorkerLink, results: list[Result]) -> None:
        """Let the worker drop these, once whatever came of them is safely on disk."""
        link.unacked += results
        self._to_ack.add(link)
        if not self._acking:
            self._acking = True
            self._manager.spawn(self._send_acks())

    async def _send_acks(self) -> None:
        while self._to_ack:
            await asyncio.sleep(_ACK_DELAY_S)
            acks = {
                link: Ack([result.id for result in link.unacked], [result.attempt for result in link.unacked])
                for link in self._to_ack
            }
            self._to_ack = set()
            for link in acks:
                link.unacked = []
            self._manager.turn()
            if (journal := self._manager.journal) and not await journal.sync():
                return
            for link, ack in acks.items():
                if self.links.get(link.name) is link:
                    link.send(ack)
        self._acking = False

    async def _watch_silence(self) -> None:
        # Counting beats, not seconds, means that a manager that was itself frozen blames nobody.
        while self.links:
            await asyncio.sleep(self._manager.settings.silence_s / _BEATS)
            for link in list(self.links.values()):
                if link.count_silence() > _BEATS:
                    self.leave(link)
        self._watching = False

    async def part(self, timeout_s: float) -> None:
        if self._manager.releasing:
            for link in self.links.values():
                link.send(Release(reason="the run has ended"))
        if closing := [link.close(flush=self._manager.releasing) for link in self.links.values()]:
            await asyncio.wait(closing, timeout=timeout_s)
        if self._lost and self._manager.releasing:
            await asyncio.wait([self._manager.on_thread(self._lost.remove)], timeout=timeout_s)
