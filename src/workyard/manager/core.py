"""The manager: it turns messages into the scheduler's events, and carries out the scheduler's actions.

The scheduler decides, and does no I/O. The manager does the I/O, in parts that each have one job. This file
builds them, in an order in which each is given only parts from before it, and none is given the manager.
A part tells the scheduler of an event through the main loop, which then takes a turn (see `loop.py`) and
passes the actions to `_carry_out`. One task goes like this:

    a client sends Submit    Clients, Session    record it, and tell the event Submitted
    turn: assign             Dispatcher          reads its inputs, and sends Run to a worker
    the worker sends Done    Workers, Collector  put its outputs in place, and tell AttemptsEnded
    turn: finished           RunLog, Sessions    journal the result, and then send it to the client
    half a second later      Links               syncs the journal, and lets the worker drop the result
"""

import asyncio
import functools
import os
import socket
from collections.abc import Awaitable, Callable

from workyard.manager.admission import Admission
from workyard.manager.announce import Announcer
from workyard.manager.clients import Clients
from workyard.manager.collect import Collector
from workyard.manager.contents import Contents
from workyard.manager.descriptors import Descriptors
from workyard.manager.dispatch import Dispatcher
from workyard.manager.door import Door
from workyard.manager.environments import Environments
from workyard.manager.links import Links
from workyard.manager.local_disk import LocalDisk
from workyard.manager.loop import MainLoop
from workyard.manager.markers import Markers
from workyard.manager.monitor import Monitor
from workyard.manager.orphans import Orphans
from workyard.manager.queries import Queries
from workyard.manager.recorder import scheduler_for
from workyard.manager.relaying import Downstream, Upstream
from workyard.manager.requeue import requeue_unfinished
from workyard.manager.restarts import RestartCounter
from workyard.manager.resume import Resumption
from workyard.manager.run_log import RunLog
from workyard.manager.sessions import Sessions
from workyard.manager.surveys import Surveys
from workyard.manager.swarm import Swarm
from workyard.manager.takeover import TakenRun
from workyard.manager.temporaries import Temporaries
from workyard.manager.tracking.journaling import Tracking
from workyard.manager.workers import Workers
from workyard.model.records import Began, Finished, Retried
from workyard.model.settings import Settings
from workyard.protocol import threads
from workyard.protocol.channel import Channel
from workyard.protocol.messages import Inspect, Kill, Open, Recall
from workyard.scheduler.actions import Actions

_GOODBYE_S = 2.0


class Manager:
    def __init__(self, settings: Settings, run: TakenRun, upstream: Upstream) -> None:
        info, directory, ledger, silence_s = run.info, run.directory, run.ledger, settings.silence_s
        self.info, self._settings, self._ledger_at_start = info, settings, ledger
        disk, swarm, contents = LocalDisk(), Swarm(), Contents(os.fsencode(directory.spool / "manager"))

        scheduler = self._scheduler = scheduler_for(settings)
        loop = self.loop = MainLoop(scheduler, self._carry_out)
        log = self._log = RunLog(loop, run, disk, lambda record: environments.without_secrets(record))
        links = self._links = Links(loop, scheduler, log)
        sessions = self._sessions = Sessions(loop, scheduler, ledger.sessions)
        environments: Environments = Environments(
            directory.environments, ledger.specs.values(), self._may_have_tasks, log.notice
        )
        self._environments, self._markers = environments, Markers(ledger.specs.values())
        restarts = RestartCounter(ledger, scheduler.find, sessions.number_for)
        tracking = self._tracking = Tracking(
            settings.directory or b"", ledger, loop.now, log.record, loop.spawn
        )
        log.listeners += [self._markers.see, tracking.see, restarts.see, sessions.see]

        temporaries = self._temporaries = Temporaries(scheduler, loop.tell, directory, ledger)
        dispatcher = self._dispatcher = Dispatcher(
            loop, scheduler, log, links, disk, tracking, temporaries, swarm, contents, upstream.cached_path
        )
        collector = self._collector = Collector(
            loop, scheduler, log, links, disk, tracking, temporaries, sessions, dispatcher, info.run
        )
        orphans = self._orphans = Orphans(loop, links, dispatcher, collector, ledger, info.run, silence_s)
        surveys = Surveys(loop, log, upstream.on_finding, upstream.on_resolved)
        workers = self.workers = Workers(
            loop, scheduler, log, links, sessions, collector, orphans, surveys, swarm, info, silence_s
        )
        self.downstream = Downstream(loop, scheduler, workers)

        monitor = self.monitor = Monitor(loop, scheduler, log, links, restarts, info)
        announcer = self._announcer = Announcer(loop, log, monitor, info, settings.catalogs)
        admission = self.admission = Admission(info, announcer.on_admit)
        queries = Queries(loop, scheduler, workers, temporaries, monitor, announcer, admission)
        resume = functools.partial(
            Resumption, loop, scheduler, log, sessions, orphans, contents, tracking.tracker, settings
        )
        clients = self._clients = Clients(
            loop, scheduler, log, sessions, queries, environments, restarts, resume, info, settings.dry_run
        )
        descriptors = self._descriptors = Descriptors(links, loop.tell, log.notice_once)
        self._door = Door(
            loop,
            scheduler,
            admission,
            descriptors,
            clients,
            workers,
            dispatcher,
            self._stock_server,
            info.run,
        )

        log.record(Began(loop.now(), info))
        for text in run.notices:
            log.notice(text)
        if upstream.on_record:
            log.listeners.append(upstream.on_record)
        loop.wake()

    def open(self, listener: socket.socket) -> None:
        self._door.open(listener)
        if self._settings.admit:
            self.admission.begin()
        self._announcer.start()

    def serve_owner(self, channel: Channel, greeting: Open) -> None:
        """Serve the program that started this manager, and end with it."""
        self.loop.spawn(self._clients.serve(channel, greeting, self._ledger_at_start))

    def serve_alone(self) -> None:
        """With no program of its own, go on with the journal's unfinished tasks, and print notices."""
        tracker = self._tracking.tracker
        requeue_unfinished(
            self._ledger_at_start, self.loop, self._scheduler, self._log, self._orphans, tracker
        )
        self._sessions.begin_printing(self._log.notices)

    async def close(self) -> None:
        """Put on disk everything that has happened, and then part from clients and workers."""
        self._door.close()
        await self.loop.finish()
        self.info.ended_at = self.loop.now()
        if (journal := self._log.journal) and not journal.failed:
            await self._tracking.settle()
            self.monitor.sample()
            await asyncio.gather(journal.sync(), self.monitor.save())
            if not self._scheduler.unfinished() and not self.loop.error:
                await threads.shared.run(self._markers.remove, self._sessions.is_connected)
                await threads.shared.run(self._environments.remove)
        await self._announcer.finish()
        await self._clients.part(_GOODBYE_S)
        await self.workers.part(_GOODBYE_S)

    def _carry_out(self, actions: Actions, now: float) -> None:
        for worker, ids in actions.kill.items():
            self._links.send(worker, Kill(ids))
        for worker, ids in actions.recall.items():
            self._links.send(worker, Recall(ids))
        for worker, survey in actions.surveys:
            self._links.send(worker, Inspect(survey))
        if actions.retried:
            self._log.record(Retried(now, actions.retried))
        self._dispatcher.forget(actions.finished)
        if actions.recomputed or actions.discard or actions.forget:
            self._dispatcher.forget(actions.recomputed)
            self._temporaries.carry_out(actions)
        if actions.assign:
            self._dispatcher.dispatch(actions.assign, now)
        for dismissal in actions.dismiss:
            self.workers.dismiss(dismissal)
        for text in actions.notices:
            self._log.notice(text)
        if actions.held:
            self._sessions.progress(held=actions.held)
        self._clients.update_followers()
        if results := actions.finished:
            self._log.record(Finished(now, results, self._collector.take_stamps(results)))
            self._sessions.deliver(results)
        self._log.commit()
        self.monitor.note_activity()

    def _may_have_tasks(self, session: int) -> bool:
        return bool(self._scheduler.unfinished()) or self._sessions.is_connected(session)

    def _stock_server(self) -> Callable[[socket.socket, bytes], Awaitable[None]]:
        """Built for the first stock Work Queue peer, since most runs need not even import it."""
        from workyard.manager.stock.entrance import Entrance
        from workyard.manager.stock.link import StockLink
        from workyard.manager.stock.status import Status

        loop, log, silence_s = self.loop, self._log, self._settings.silence_s
        status = Status(loop, self._scheduler, self.monitor, self.info)
        link = functools.partial(StockLink, loop, log, self.workers, self._dispatcher, self.info, silence_s)
        return Entrance(loop, log, self.admission, self._descriptors, status, link).serve
