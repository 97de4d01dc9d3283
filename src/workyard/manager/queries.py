"""Answers to clients' requests."""

from typing import TYPE_CHECKING

import msgspec

from workyard.manager.session import Session
from workyard.model import steering
from workyard.model.errors import BadInput, WorkyardError
from workyard.protocol import requests
from workyard.protocol.channel import Channel
from workyard.protocol.messages import Answer, Ask, Problem

if TYPE_CHECKING:
    from workyard.manager.core import Manager


class Queries:
    def __init__(self, manager: "Manager") -> None:
        self._manager = manager

    async def answer(self, channel: Channel, session: Session | None, ask: Ask) -> None:
        try:
            value = await self._carry_out(channel, session, ask.query)
        except (WorkyardError, OSError) as error:
            channel.send(Answer(ask.token, error=Problem.of(error)))
        else:
            channel.send(Answer(ask.token, msgspec.Raw(msgspec.msgpack.encode(value))))

    async def _carry_out(self, channel: Channel, session: Session | None, query: requests.Query) -> object:
        manager = self._manager
        match query:
            case requests.GetStatus(workers):
                return manager.monitor.snapshot(workers=workers)
            case requests.ListTasks(ids, state, category, limit):
                return manager.scheduler.list_tasks(ids, state, category, limit, manager.now())
            case requests.ReadOutput(task_id, stream, offset) if stream in ("stdout", "stderr"):
                return await manager.workers.tail(task_id, stream.encode(), offset)
            case requests.EarlierResults(offset):
                return session.resumption.earlier_results(offset) if session and session.resumption else []
            case requests.ReportFactory(status):
                if not channel.closed.done():
                    manager.monitor.report(channel, status)
                return manager.monitor.snapshot()
            case requests.Admit():
                await manager.door.admit(query)
                return None
            case requests.Locate(task_id) if session:
                return await manager.temporaries.fetch(session.aliases.get(task_id, task_id))
            case requests.EndCalls() if session:
                return await manager.workers.end_processes(session.number)
            case requests.CheckTickets():
                return await manager.door.drop_revoked()
            case _:
                manager.wake()
                return self._steer(query)

    def _steer(self, query: requests.Query) -> object:
        manager = self._manager
        if isinstance(query, steering.Steering):
            return manager.tell(query)
        match query:
            case requests.Expect(tasks_left):
                manager.monitor.tasks_left = tasks_left
            case requests.Announce():
                manager.announcer.change(query)
            case requests.Stop():
                manager.loop.call_soon(lambda: manager.stop(release=True))
            case _:
                raise BadInput(f"this manager cannot answer {query!r}")
        return None
