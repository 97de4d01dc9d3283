"""The manager: it turns messages into the scheduler's events, and carries out the scheduler's actions.

The scheduler decides, and does no I/O. The manager does the I/O, in parts that each have one job. This file
builds them, in an order in which each is given only parts from before it, and none is given the manager.
A part tells the scheduler of an event through the main loop, which then takes a turn (see `run/loop.py`) and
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

from workyard.blobs.digests import DigestCache
from workyard.manager.children.service import Children, stop_earlier_children
from workyard.manager.connections.accept import Acceptor, MakeServer, ManagerParts
from workyard.manager.connections.admission import Admission
from workyard.manager.connections.cancelled import CancelledAttempts
from workyard.manager.connections.clients import Clients
from workyard.manager.connections.descriptors import DescriptorBudget
from workyard.manager.connections.detaching import Detaching
from workyard.manager.connections.outcomes import OutcomeQueries
from workyard.manager.connections.queries import Queries
from workyard.manager.connections.requests import TaskRequests
from workyard.manager.connections.surveys import Surveys
from workyard.manager.connections.workers import Workers
from workyard.manager.files.local_disk import LocalDisk
from workyard.manager.files.tracking.journaling import TrackerJournal
from workyard.manager.inputs.checkpoints import Checkpoints
from workyard.manager.inputs.choose_peer import PeerChooser
from workyard.manager.inputs.dispatch import Dispatcher
from workyard.manager.inputs.temporaries import Temporaries
from workyard.manager.outputs.receive import ResultReceiver
from workyard.manager.peers.links import Links
from workyard.manager.peers.sessions import Sessions
from workyard.manager.relaying import Downstream, Upstream
from workyard.manager.resume.early_attempts import give_up_early_attempts
from workyard.manager.resume.matching import Matcher
from workyard.manager.resume.requeue import requeue_unfinished
from workyard.manager.resume.resumption import Resumption
from workyard.manager.resume.unclaimed import UnclaimedAttempts
from workyard.manager.run.environments import EnvironmentStore
from workyard.manager.run.event_recorder import scheduler_for
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.markers import MarkerCleanup
from workyard.manager.run.open_run import OpenRun
from workyard.manager.run.restarts import RestartCounter
from workyard.manager.run.run_log import RunLog
from workyard.manager.status.announce import Announcer
from workyard.manager.status.describe import Describer
from workyard.manager.status.monitor import RunMonitor
from workyard.manager.status.progress import TaskProgress
from workyard.model.records import Began, Finished, Retried
from workyard.model.settings import ManagerSettings
from workyard.scheduler import events
from workyard.scheduler.actions import Actions
from workyard.system import threads
from workyard.wire.channel import Channel
from workyard.wire.messages import Inspect, Kill, Open, Recall, Standby
from workyard.wire.task_requests import Printed, Report, SaveCheckpoint

_GOODBYE_S = 2.0


class Manager:
    def __init__(
        self, settings: ManagerSettings, run: OpenRun, upstream: Upstream, other: MakeServer | None
    ) -> None:
        info, directory, run_state, silence_s = run.info, run.directory, run.run_state, settings.silence_s
        self.info, self._settings, self._run_state_at_start = info, settings, run_state
        disk, peer_chooser, contents = (
            LocalDisk(),
            PeerChooser(),
            DigestCache(os.fsencode(directory.spool / "manager")),
        )

        scheduler = self._scheduler = scheduler_for(settings)
        loop = self.loop = MainLoop(scheduler, self._carry_out)
        log = self._log = RunLog(loop, run, disk, lambda record: environments.without_secrets(record))
        links = self._links = Links(loop, scheduler, log, run_state, silence_s)
        sessions = self._sessions = Sessions(loop, scheduler, run_state.sessions)
        environments: EnvironmentStore = EnvironmentStore(directory, run_state.specs.values(), log.notice)
        self._environments, self._markers = environments, MarkerCleanup(run_state.specs.values())
        restarts = RestartCounter(run_state, scheduler.find, sessions.number_for)
        tracking = self._tracking = TrackerJournal(
            settings.directory or b"", run_state, loop.now, log.record, loop.spawn
        )
        log.listeners += [self._markers.see, tracking.see, restarts.see, sessions.see]
        give_up_early_attempts(run_state, log, loop.now())
        stop_earlier_children(run_state, log, loop)
        for lingering in run_state.lingering:
            loop.tell(events.StillHeld(lingering))

        temporaries = self._temporaries = Temporaries(scheduler, loop.tell, directory, run_state)
        checkpoints = Checkpoints(
            loop, log, run_state, tracking.tracker, lambda *request: task_requests.is_wanted(*request)
        )
        dispatcher = self._dispatcher = Dispatcher(
            loop,
            scheduler,
            log,
            links,
            disk,
            tracking,
            temporaries,
            peer_chooser,
            checkpoints,
            contents,
            upstream.cached_path,
        )
        collector = self._collector = ResultReceiver(
            loop, scheduler, log, links, disk, tracking, temporaries, sessions, dispatcher, info.run
        )
        unclaimed = self._unclaimed = UnclaimedAttempts(
            loop, links, dispatcher, collector, run_state, silence_s
        )
        cancelled = CancelledAttempts(loop, log, links)
        surveys = Surveys(loop, log, upstream.on_finding, upstream.on_resolved)
        task_requests: TaskRequests = TaskRequests(loop, scheduler, unclaimed, cancelled, upstream.on_request)
        place = (settings.directory or b"").decode(errors="replace")
        children = self._children = Children(
            loop,
            scheduler,
            log,
            run_state,
            sessions.number_for,
            lambda earlier: Matcher(earlier, contents, tracking.tracker, -1, place, directory.store),
            checkpoints,
        )
        progress = TaskProgress(sessions, log, children.tree.report)
        task_requests.handlers |= {Report: progress.handle, Printed: progress.handle, **children.handlers}
        task_requests.handlers[SaveCheckpoint] = checkpoints.save
        workers = self.workers = Workers(
            loop,
            scheduler,
            log,
            links,
            sessions,
            collector,
            unclaimed,
            cancelled,
            surveys,
            task_requests,
            peer_chooser,
            info,
            silence_s,
        )
        self.downstream = Downstream(loop, scheduler, workers, directory.store)

        monitor = self.monitor = RunMonitor(loop, scheduler, log, links, restarts, info)
        announcer = self._announcer = Announcer(loop, log, monitor, info, settings.catalogs)
        self._describer = Describer(loop, scheduler, monitor, progress, info)
        admission = self.admission = Admission(info, announcer.on_admit)
        outcomes = OutcomeQueries(loop, scheduler, log, sessions, info.name)
        detaching = Detaching(loop, scheduler, log, links, sessions, environments, self._markers, info)
        queries = Queries(
            loop,
            scheduler,
            workers,
            temporaries,
            monitor,
            announcer,
            admission,
            progress,
            outcomes,
            detaching,
        )
        resume = functools.partial(
            Resumption, loop, scheduler, log, sessions, unclaimed, contents, tracking.tracker, settings
        )
        clients = self._clients = Clients(
            loop,
            scheduler,
            log,
            sessions,
            queries,
            environments,
            restarts,
            cancelled,
            resume,
            info,
            settings.dry_run,
        )
        descriptors = DescriptorBudget(links, loop.tell, log.notice_once)
        parts = ManagerParts(loop, log, workers, dispatcher, monitor, admission, descriptors, info, silence_s)
        other_server = functools.cache(lambda: other(parts)) if other else None
        self._acceptor = Acceptor(
            loop, scheduler, admission, descriptors, clients, workers, dispatcher, other_server, info.run
        )

        log.record(Began(loop.now(), info))
        for text in run.notices:
            log.notice(text)
        if upstream.on_record:
            log.listeners.append(upstream.on_record)
        loop.wake()

    def open(self, listener: socket.socket) -> None:
        self._acceptor.open(listener)
        if self._settings.admit:
            self.admission.begin()
        self._announcer.start()
        self.loop.spawn(self._describer.serve())

    def serve_owner(self, channel: Channel, greeting: Open) -> None:
        """Serve the program that started this manager, and end with it."""
        self.loop.spawn(self._clients.serve(channel, greeting, self._run_state_at_start))

    def serve_alone(self) -> None:
        """With no program of its own, go on with the journal's unfinished tasks, and print notices."""
        tracker = self._tracking.tracker
        requeue_unfinished(
            self._run_state_at_start, self.loop, self._scheduler, self._log, self._unclaimed, tracker
        )
        self._sessions.begin_printing(self._log.notices)

    async def close(self) -> None:
        """Put on disk everything that has happened, and then part from clients and workers."""
        self._acceptor.close()
        await self.loop.finish()
        self.info.ended_at = self.loop.now()
        if (journal := self._log.journal) and not journal.failed:
            await self._tracking.settle()
            self.monitor.sample()
            await asyncio.gather(journal.sync(), self.monitor.save(), self._environments.settle())
            if not self._scheduler.unfinished() and not self.loop.error:
                await threads.shared.run(self._markers.remove, self._sessions.is_connected)
        await self._announcer.finish()
        await self._clients.part(_GOODBYE_S)
        await self.workers.part(_GOODBYE_S)

    def _carry_out(self, actions: Actions, now: float) -> None:
        for worker, ids in actions.kill.items():
            self._links.send(worker, Kill(ids))
        for worker, ids in actions.interrupt.items():
            self.workers.cancelled.interrupt(worker, ids)
        for worker, ids in actions.recall.items():
            self._links.send(worker, Recall(ids))
        for worker, on in actions.standby.items():
            self._links.send(worker, Standby(on))
        for worker, survey in actions.surveys:
            self._links.send(worker, Inspect(survey))
        for lingering in actions.lingering:
            self._log.record(lingering)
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
        if self._children.tree.nodes:
            results = self._children.tree.carry_out(results, actions.families_ended)
        if results:
            self._sessions.deliver(results)
        self._log.commit()
        self.monitor.note_activity()
