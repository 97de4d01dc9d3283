"""Serve clients' connections: open a session for each that submits, and act on its messages in order."""

import asyncio
import functools
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass

from workyard.journal.run_state import RunState
from workyard.manager.connections.cancelled import CancelledAttempts
from workyard.manager.connections.queries import Queries
from workyard.manager.peers.session import ClientSession
from workyard.manager.peers.sessions import Sessions
from workyard.manager.resume.resumption import Resumption
from workyard.manager.run.environments import EnvironmentStore
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.restarts import RestartCounter
from workyard.manager.run.run_log import RunLog
from workyard.model import records
from workyard.model.errors import ProtocolError, WorkyardError
from workyard.model.status import RunInfo
from workyard.model.steering import CancelTasks
from workyard.model.task import show_id
from workyard.scheduler import Scheduler, events
from workyard.system import threads
from workyard.wire import messages as m
from workyard.wire.channel import Channel

_FOLLOWED = records.Started, records.Retried, records.WorkerJoined, records.WorkerLeft


@dataclass(eq=False)
class Clients:
    _loop: MainLoop
    _scheduler: Scheduler
    _log: RunLog
    _sessions: Sessions
    _queries: Queries
    _environments: EnvironmentStore
    _restarts: RestartCounter
    _cancelled: CancelledAttempts
    _resume: Callable[[ClientSession, RunState, bool], Resumption]
    _info: RunInfo
    _dry_run: bool

    def __post_init__(self) -> None:
        self._channels: set[Channel] = set()
        self._followers: set[Channel] = set()
        self._happened: list[records.Record] = []

    async def serve(
        self, channel: Channel, greeting: m.Open, owners_run_state: RunState | None = None
    ) -> None:
        """Serve a client until it leaves.

        The *owner* is the program that started this manager, which ends with it. It is there from the start,
        so it can have the run state that was read then. For any other client, the journal is read again.
        """
        is_owner = owners_run_state is not None
        self._channels.add(channel)
        # A program may carry its session over to its own new manager, unless the ids could be another run's.
        blank = is_owner and self._info.epoch == 1
        try:
            if not greeting.submits:
                channel.send(m.Opened(self._info))
                self._follow(channel, greeting)
                channel.serve(self._loop.guarded(functools.partial(self._on_request, channel)), m.FromClient)
            elif greeting.session is not None and greeting.run != self._info.run and not blank:
                channel.send(m.Refusal("it was started afresh, and knows nothing of this program's tasks"))
                channel.close()
            else:
                if greeting.task and not is_owner:
                    self._queries.client_is_task(channel, greeting.task)
                await self._serve_session(channel, greeting, owners_run_state)
            await asyncio.shield(channel.closed)
        finally:
            if not self._loop.ended.done():
                self._channels.discard(channel)
                self._followers.discard(channel)
                self._queries.client_left(channel)
        if is_owner and self._info.lifetime != "detached":
            self._loop.stop()

    async def _serve_session(self, channel: Channel, greeting: m.Open, run_state: RunState | None) -> None:
        number = self._sessions.next_number if greeting.session is None else greeting.session
        session = ClientSession(self._loop, self._scheduler, self._log, self._environments, number, channel)
        self._sessions.add(session)
        if is_owner := run_state is not None:
            self._sessions.owner = number
        resumption = None
        try:
            if greeting.resume or greeting.session is not None or self._dry_run:
                resumption = self._resume(session, run_state or await self._log.read(), greeting.resume)
                await resumption.load()
            await self._open(session, greeting, is_owner)
            inbox: asyncio.Queue[m.FromClient | None] = asyncio.Queue()
            handle = functools.partial(self._on_message, session, resumption, is_owner)
            channel.closed.add_done_callback(lambda _: inbox.put_nowait(None))
            # Resuming waits on the disk, and messages must still be taken in order.
            channel.serve(inbox.put_nowait if resumption else self._loop.guarded(handle), m.FromClient)
            while message := await inbox.get():
                if isinstance(message, m.Submit) and resumption:
                    await resumption.submit(session.read(message))
                    session.saw(message.seen)
                else:
                    handle(message)
        except (OSError, WorkyardError) as error:
            channel.send(m.Refusal.of(error))
            channel.close()
        finally:
            if not self._loop.ended.done():
                self._sessions.remove(session)
            if resumption:
                resumption.close()

    async def _open(self, session: ClientSession, greeting: m.Open, is_owner: bool) -> None:
        if is_owner and greeting.session is None and self._info.epoch > 1:
            # No earlier program's task will be run from its own arguments again.
            await threads.shared.run(shutil.rmtree, self._log.directory.spool, True)
        await threads.shared.run(os.makedirs, session.spool, 0o700, True)
        self._log.record(records.SessionOpened(self._loop.now(), session.number, afresh=not greeting.resume))
        if self._log.journal:
            await self._log.journal.written()
        session.channel.send(m.Opened(self._info, session.number, self._log.directory.store.root))
        for text in self._log.notices if is_owner else ():
            session.notice(text)
        session.opened = True
        self._follow(session.channel, greeting)

    def _on_request(self, channel: Channel, message: m.FromClient) -> None:
        if not isinstance(message, m.Ask):
            raise ProtocolError("this connection was opened for requests only")
        self._loop.spawn(self._queries.answer(channel, message))

    def _on_message(
        self, session: ClientSession, resumption: Resumption | None, is_owner: bool, message: m.FromClient
    ) -> None:
        loop, began = self._loop, self._loop.now()
        match message:
            case m.Submit():
                session.enqueue(session.read(message))
                session.saw(message.seen)
            case m.Cancel(ids):
                loop.tell(CancelTasks([session.aliases.get(key, key) for key in ids]))
            case m.Forget(ids):
                loop.tell(events.TemporariesForgotten([session.aliases.get(key, key) for key in ids]))
            case m.Close(has_waited):
                if resumption:
                    resumption.say_summary()
                self._close(session, is_owner, has_waited)
            case m.Ask():
                loop.spawn(self._queries.answer(session.channel, message, session, resumption))
        loop.times.internal_s += loop.now() - began

    def _close(self, session: ClientSession, is_owner: bool, has_waited: bool) -> None:
        self._sessions.cancel_tasks_of(session)
        self._loop.tell(events.SessionEnded(session.number))
        self._log.record(records.SessionClosed(self._loop.now(), session.number))
        if restarts := self._restarts.by_session.get(session.number):
            session.notice(
                f"{restarts}, such as {show_id(restarts.example)}. What an earlier attempt appended to a "
                "file is still there."
            )
        if is_owner and has_waited:
            self._loop.stop(release=True)
        elif is_owner:
            self._loop.spawn(self._end_run())
        else:
            part = functools.partial(_part, session.channel, None)
            self._loop.spawn(self._loop.after_turn(lambda: self._log.commit(part)))
        threads.shared.run(shutil.rmtree, session.spool, True)

    async def _end_run(self) -> None:
        await self._cancelled.stopped()
        self._loop.stop(release=True)

    def _follow(self, channel: Channel, greeting: m.Open) -> None:
        if greeting.follow:
            self._followers.add(channel)
            if self._on_record not in self._log.listeners:
                self._log.listeners.append(self._on_record)

    def _on_record(self, record: records.Record) -> None:
        if self._followers and isinstance(record, _FOLLOWED):
            if not self._happened:
                asyncio.get_running_loop().call_soon(self.update_followers)
            self._happened.append(record)

    def update_followers(self) -> None:
        if self._happened:
            happened, self._happened = self._happened, []
            for channel in self._followers:
                channel.send_all(lambda some: m.Happened(list(some)), happened)

    async def part(self, timeout_s: float) -> None:
        for channel in self._channels:
            _part(channel, self._loop.error)
        if self._channels:
            await asyncio.wait([channel.closed for channel in self._channels], timeout=timeout_s)


def _part(channel: Channel, error: WorkyardError | None) -> None:
    channel.send(m.Stopping(m.Problem.of(error) if error else None))
    channel.close()
