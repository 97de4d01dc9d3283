"""The open sessions, and which of them each result, report of progress and notice goes to.

A task's id begins with the number of the session that submitted it. A session that resumes a run can also
*claim* another's unfinished task, and then gets its result too.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from workyard.manager.peers.session import ClientSession
from workyard.manager.run.loop import MainLoop
from workyard.model.errors import say
from workyard.model.records import Noted, Record
from workyard.model.result import Outcome, Result, failure
from workyard.model.steering import CancelTasks
from workyard.model.task import SESSION_SHIFT
from workyard.scheduler import Scheduler
from workyard.wire.messages import Progress


class Sessions:
    def __init__(self, loop: MainLoop, scheduler: Scheduler, next_number: int) -> None:
        self.next_number = next_number
        self.is_served = False
        """Whether the manager has no program of its own. Notices then go to its stderr as well."""
        self.owner: int | None = None
        """The session of the program that started this manager."""
        self._loop, self._scheduler = loop, scheduler
        self._sessions: dict[int, ClientSession] = {}
        self._claims: dict[int, ClientSession] = {}
        self._followers: dict[int, set[ClientSession]] = {}

    def add(self, session: ClientSession) -> None:
        """It replaces any earlier connection of the same client."""
        self.next_number = max(self.next_number, session.number + 1)
        if earlier := self._sessions.get(session.number):
            earlier.channel.abort()
        self._sessions[session.number] = session

    def remove(self, session: ClientSession) -> None:
        if self._sessions.get(session.number) is session:
            del self._sessions[session.number]

    def is_connected(self, number: int) -> bool:
        return number in self._sessions

    def any_connected(self) -> bool:
        return bool(self._sessions)

    def follow(self, ids: list[int], session: ClientSession) -> None:
        """It gets their results too, but they are not its tasks."""
        for task_id in ids:
            self._followers.setdefault(task_id, set()).add(session)

    def followers(self, task_id: int) -> list[ClientSession]:
        return [it for it in self._followers.get(task_id, ()) if self._sessions.get(it.number) is it]

    def claim(self, task_id: int, session: ClientSession) -> None:
        self._claims[task_id] = session

    def awaiting(self, task_id: int) -> ClientSession | None:
        """The connected session that has claimed the task, or else the one that submitted it."""
        claimant = self._claims.get(task_id)
        if claimant and self._sessions.get(claimant.number) is claimant:
            return claimant
        return self._sessions.get(task_id >> SESSION_SHIFT)

    def number_for(self, task_id: int) -> int:
        """That of the session that awaits the task, or else of the one that submitted it."""
        session = self.awaiting(task_id)
        return session.number if session else task_id >> SESSION_SHIFT

    def cancel_tasks_of(self, session: ClientSession) -> list[int]:
        its_own = [key for key in self._scheduler.unfinished_ids() if self.awaiting(key) is session]
        self._loop.tell(CancelTasks(its_own))
        return its_own

    def halt(self, task_id: int, reason: str) -> bool:
        """End every unfinished task of the session that awaits this one. False if none does."""
        if not (session := self.awaiting(task_id)):
            return False
        session.notice(reason)
        session.deliver([failure(key, 0, Outcome.HALTED, reason) for key in self.cancel_tasks_of(session)])
        return True

    def deliver(self, results: list[Result]) -> None:
        if self.next_number == 1 and (only := self._sessions.get(0)) and only.opened:
            only.deliver(results)
            return
        shares: defaultdict[ClientSession, list[Result]] = defaultdict(list)
        sessions, claims = self._sessions, self._claims
        for result in results:
            if session := sessions.get(result.id >> SESSION_SHIFT):
                shares[session].append(result)
            if claims and (claimant := claims.pop(result.id, None)):
                shares[claimant].append(result)
        for result in results if self._followers else ():
            for follower in self.followers(result.id):
                shares[follower].append(result)
            self._followers.pop(result.id, None)
        for session, share in shares.items():
            if session.opened:
                session.deliver(share)

    def progress(self, *, running: Sequence[int] = (), held: Sequence[int] = ()) -> None:
        shares: defaultdict[ClientSession, Progress] = defaultdict(Progress)
        for ids, is_held in ((running, False), (held, True)):
            for task_id in ids:
                if (session := self.awaiting(task_id)) and session.opened:
                    share = shares[session].held if is_held else shares[session].running
                    share.append(session.standing_in.get(task_id, task_id))
        for task_id in running if self._followers else ():
            for follower in self.followers(task_id):
                shares[follower].running.append(task_id)
        for session, message in shares.items():
            session.channel.send(message)

    def begin_printing(self, earlier: Iterable[str]) -> None:
        self.is_served = True
        for text in earlier:
            say(text)

    def see(self, record: Record) -> None:
        if type(record) is Noted:
            if self.is_served:
                say(record.text)
            for session in self._sessions.values():
                if session.opened:
                    session.notice(record.text)
