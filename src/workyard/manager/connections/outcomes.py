"""Tell clients how tasks have ended, and give them the results of tasks that other programs submitted."""

import asyncio
from dataclasses import dataclass

from workyard.journal.outcomes import Outcomes
from workyard.manager.peers.session import ClientSession
from workyard.manager.peers.sessions import Sessions
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.errors import BadInput
from workyard.model.records import Record
from workyard.scheduler import Scheduler
from workyard.system import threads
from workyard.wire import requests
from workyard.wire.messages import Progress


@dataclass(eq=False)
class OutcomeQueries:
    """The journal is read at the first such request, so a run that gets none pays nothing."""

    _loop: MainLoop
    _scheduler: Scheduler
    _log: RunLog
    _sessions: Sessions
    _name: str

    def __post_init__(self) -> None:
        self._outcomes: Outcomes | None = None
        self._reading = asyncio.Lock()

    async def answer(self, query: requests.AboutOutcomes, session: ClientSession | None) -> object:
        if not (journal := self._log.journal):
            raise BadInput("this run has no name, and so keeps no record of the tasks that have ended")
        async with self._reading:
            outcomes = self._outcomes = self._outcomes or await self._read(journal.size)
        answer: object = None
        match query:
            case requests.GetEndings(ids):
                answer = outcomes.endings(ids)
            case requests.GetTally():
                answer = outcomes.tally()
            case requests.FindKey(key):
                answer = outcomes.find(key)
            case requests.Follow(ids) if session:
                ended = {task_id: result for task_id in ids if (result := outcomes.result(task_id))}
                self._sessions.follow(left := [task_id for task_id in ids if task_id not in ended], session)
                live = self._scheduler.list_tasks(left, None, None, len(left), self._loop.now())
                if running := [task.id for task in live if task.state == "running"]:
                    session.channel.send(Progress(running=running))
                if ended:
                    session.deliver(list(ended.values()))
        # As with a result, nobody hears of an ending that a killed manager could forget.
        await journal.written()
        return answer

    async def _read(self, size: int) -> Outcomes:
        assert self._log.journal
        meanwhile: list[Record] = []
        self._log.listeners.append(meanwhile.append)
        try:
            await self._log.journal.written()
            outcomes = await threads.shared.run(Outcomes(self._name).read, self._log.directory, size)
        finally:
            self._log.listeners.remove(meanwhile.append)
        for record in meanwhile:
            outcomes.update(record)
        self._log.listeners.append(outcomes.update)
        return outcomes
