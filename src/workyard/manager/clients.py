"""The connected clients: open their sessions, hear them out, and route results back to them."""

import asyncio
import functools
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from workyard.manager.queries import Queries
from workyard.manager.resume import Resumption
from workyard.manager.session import Session
from workyard.model.errors import ProtocolError, WorkyardError, say
from workyard.model.records import (
    Record,
    Retried,
    SessionClosed,
    SessionOpened,
    Started,
    WorkerJoined,
    WorkerLeft,
)
from workyard.model.result import Outcome, Result, failure
from workyard.model.steering import CancelTasks
from workyard.model.task import SESSION_SHIFT, show_id
from workyard.protocol.channel import Channel
from workyard.protocol.messages import (
    Ask,
    Cancel,
    Close,
    Forget,
    FromClient,
    Happened,
    Open,
    Opened,
    Problem,
    Progress,
    Refusal,
    Stopping,
    Submit,
)
from workyard.scheduler import events

if TYPE_CHECKING:
    from workyard.manager.core import Manager


class Clients:
    def __init__(self, manager: "Manager", sessions: int) -> None:
        self.speaks = False
        """Whether notices also go to this process's stderr, as it has no program of its own to tell."""
        self._manager = manager
        self._queries = Queries(manager)
        self._next_number = sessions
        self._channels: set[Channel] = set()
        self._sessions: dict[int, Session] = {}
        self._claims: dict[int, Session] = {}
        self._followers: set[Channel] = set()
        self._happened: list[Record] = []

    async def serve(self, channel: Channel, greeting: Open, *, owner: bool = False) -> None:
        """Serve a client until it leaves. If it is the `owner`, the manager ends with it."""
        manager = self._manager
        self._channels.add(channel)
        # A program may carry its session over to its own new manager, unless the ids could be another run's.
        blank = owner and manager.info.epoch == 1
        try:
            if not greeting.submits:
                channel.send(Opened(manager.info))
                self._follow(channel, greeting)
                channel.serve(manager.guarded(functools.partial(self._on_request, channel)), FromClient)
                await asyncio.shield(channel.closed)
            elif greeting.session is not None and greeting.run != manager.info.run and not blank:
                channel.send(Refusal("it was started afresh, and knows nothing of this program's tasks"))
                channel.close()
                await asyncio.shield(channel.closed)
            else:
                await self._serve_session(channel, greeting, owner)
        finally:
            if not manager.ended.done():
                self._channels.discard(channel)
                self._followers.discard(channel)
                manager.monitor.reporter_left(channel)
        if owner:
            manager.stop()

    def is_connected(self, session: int) -> bool:
        return session in self._sessions

    async def _serve_session(self, channel: Channel, greeting: Open, owner: bool) -> None:
        manager = self._manager
        number = self._next_number if greeting.session is None else greeting.session
        self._next_number = max(self._next_number, number + 1)
        if earlier := self._sessions.get(number):
            earlier.channel.abort()
        session = self._sessions[number] = Session(manager, number, channel)
        if owner:
            manager.environments.owner = number
        try:
            await self._open(session, greeting, owner)
            inbox: asyncio.Queue[FromClient | None] = asyncio.Queue()
            handle = functools.partial(self._on_message, session, owner)
            channel.closed.add_done_callback(lambda _: inbox.put_nowait(None))
            # Resuming waits on the disk, and messages must still be taken in order.
            channel.serve(inbox.put_nowait if session.resumption else manager.guarded(handle), FromClient)
            while message := await inbox.get():
                if isinstance(message, Submit) and session.resumption:
                    await session.resumption.submit(session.read(message))
                    session.saw(message.seen)
                else:
                    handle(message)
        except (OSError, WorkyardError) as error:
            channel.send(Refusal.of(error))
            channel.close()
            await asyncio.shield(channel.closed)
        finally:
            if self._sessions.get(number) is session and not manager.ended.done():
                del self._sessions[number]
            if session.resumption:
                session.resumption.close()

    async def _open(self, session: Session, greeting: Open, owner: bool) -> None:
        manager = self._manager
        if owner and greeting.session is None and manager.info.epoch > 1:
            # No earlier program's task will be run from its own arguments again.
            await manager.on_thread(shutil.rmtree, manager.directory.spool, True)
        await manager.on_thread(os.makedirs, session.spool, 0o700, True)
        if greeting.resume or greeting.session is not None or manager.settings.dry_run:
            session.resumption = Resumption(manager, session, greeting.resume)
            await session.resumption.load()
        manager.ledger = None
        manager.record(SessionOpened(manager.now(), session.number, afresh=not greeting.resume))
        if manager.journal:
            await manager.journal.written()
        session.channel.send(Opened(manager.info, session.number, session.spool))
        if owner:
            for text in manager.notices:
                session.notice(text)
        session.opened = True
        self._follow(session.channel, greeting)

    def _on_request(self, channel: Channel, message: FromClient) -> None:
        if not isinstance(message, Ask):
            raise ProtocolError("this connection was opened for requests only")
        self._manager.spawn(self._queries.answer(channel, None, message))

    def _on_message(self, session: Session, owner: bool, message: FromClient) -> None:
        manager, now = self._manager, self._manager.now()
        match message:
            case Submit():
                session.enqueue(session.read(message))
                session.saw(message.seen)
            case Cancel(ids):
                manager.tell(CancelTasks([session.aliases.get(task_id, task_id) for task_id in ids]))
            case Forget(ids):
                manager.tell(events.TemporariesForgotten([session.aliases.get(key, key) for key in ids]))
            case Close():
                self._close(session, owner)
            case Ask():
                manager.spawn(self._queries.answer(session.channel, session, message))
        manager.monitor.times.internal_s += manager.now() - now

    def _close(self, session: Session, owner: bool) -> None:
        manager = self._manager
        self._cancel_tasks_of(session)
        manager.tell(events.SessionEnded(session.number))
        manager.environments.forget(session.number)
        manager.record(SessionClosed(manager.now(), session.number))
        if session.resumption:
            session.resumption.say_summary()
        if restarts := manager.restart_counter.by_session.get(session.number):
            session.notice(
                f"{restarts}, such as {show_id(restarts.example)}. What an earlier attempt appended to a "
                "file is still there."
            )
        if owner:
            manager.stop(release=True)
        else:
            manager.turn()
            manager.journaled(functools.partial(_part, session.channel, None))
        manager.on_thread(shutil.rmtree, session.spool, True)

    def session_number(self, task_id: int) -> int:
        """That of the client that awaits the task, or else of the one that submitted it."""
        session = self._session_of(task_id)
        return session.number if session else task_id >> SESSION_SHIFT

    def halt(self, task_id: int, reason: str) -> bool:
        """End every unfinished task of the client that awaits this one. False if none does."""
        if not (session := self._session_of(task_id)):
            return False
        session.notice(reason)
        session.deliver([failure(key, 0, Outcome.HALTED, reason) for key in self._cancel_tasks_of(session)])
        return True

    def _cancel_tasks_of(self, session: Session) -> list[int]:
        scheduler = self._manager.scheduler
        its_own = [key for key in scheduler.unfinished_ids() if self._session_of(key) is session]
        self._manager.tell(CancelTasks(its_own))
        return its_own

    def claim(self, task_id: int, session: Session) -> None:
        """Send the result of another session's unfinished task to this one too."""
        self._claims[task_id] = session

    def is_awaited(self, task_id: int) -> bool:
        return self._session_of(task_id) is not None

    def _session_of(self, task_id: int) -> Session | None:
        claimant = self._claims.get(task_id)
        if claimant and self._sessions.get(claimant.number) is claimant:
            return claimant
        return self._sessions.get(task_id >> SESSION_SHIFT)

    def settle(self, results: list[Result]) -> None:
        if self._next_number == 1 and (only := self._sessions.get(0)) and only.opened:
            only.deliver(results)
            return
        shares: defaultdict[Session, list[Result]] = defaultdict(list)
        sessions, claims = self._sessions, self._claims
        for result in results:
            if session := sessions.get(result.id >> SESSION_SHIFT):
                shares[session].append(result)
            if claims and (claimant := claims.pop(result.id, None)):
                shares[claimant].append(result)
        for session, share in shares.items():
            if session.opened:
                session.deliver(share)
        if self._manager.journal:
            self._manager.journal.commit()

    def progress(self, *, running: Sequence[int] = (), held: Sequence[int] = ()) -> None:
        shares: defaultdict[Session, Progress] = defaultdict(Progress)
        for ids, is_held in ((running, False), (held, True)):
            for task_id in ids:
                if (session := self._session_of(task_id)) and session.opened:
                    share = shares[session].held if is_held else shares[session].running
                    share.append(session.standing_in.get(task_id, task_id))
        for session, message in shares.items():
            session.channel.send(message)

    def notice(self, text: str) -> None:
        if self.speaks:
            say(text)
        for session in self._sessions.values():
            if session.opened:
                session.notice(text)

    def _follow(self, channel: Channel, greeting: Open) -> None:
        if greeting.follow:
            self._followers.add(channel)
            if self._on_record not in self._manager.listeners:
                self._manager.listeners.append(self._on_record)

    def _on_record(self, record: Record) -> None:
        if self._followers and isinstance(record, Started | Retried | WorkerJoined | WorkerLeft):
            if not self._happened:
                self._manager.loop.call_soon(self.flush)
            self._happened.append(record)

    def flush(self) -> None:
        if self._happened:
            records, self._happened = self._happened, []
            for channel in self._followers:
                channel.send_all(lambda some: Happened(list(some)), records)

    async def part(self, timeout_s: float) -> None:
        for channel in self._channels:
            _part(channel, self._manager.error)
        if self._channels:
            await asyncio.wait([channel.closed for channel in self._channels], timeout=timeout_s)


def _part(channel: Channel, error: WorkyardError | None) -> None:
    channel.send(Stopping(Problem.of(error) if error else None))
    channel.close()
