"""Answers to clients' requests."""

from dataclasses import dataclass

import msgspec

from workyard.manager.connections.admission import Admission
from workyard.manager.connections.detaching import Detaching
from workyard.manager.connections.outcomes import OutcomeQueries
from workyard.manager.connections.workers import Workers
from workyard.manager.inputs.temporaries import Temporaries
from workyard.manager.peers.session import ClientSession
from workyard.manager.resume.resumption import Resumption
from workyard.manager.run.loop import MainLoop
from workyard.manager.status.announce import Announcer
from workyard.manager.status.monitor import RunMonitor
from workyard.manager.status.progress import TaskProgress
from workyard.model import steering
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.task import SESSION_SHIFT
from workyard.scheduler import Scheduler
from workyard.wire import requests
from workyard.wire.channel import Channel
from workyard.wire.messages import Answer, Ask, Problem


@dataclass(eq=False)
class Queries:
    _loop: MainLoop
    _scheduler: Scheduler
    _workers: Workers
    _temporaries: Temporaries
    _monitor: RunMonitor
    _announcer: Announcer
    _admission: Admission
    _progress: TaskProgress
    _outcomes: OutcomeQueries
    _detaching: Detaching

    async def answer(
        self,
        channel: Channel,
        ask: Ask,
        session: ClientSession | None = None,
        resumption: Resumption | None = None,
    ) -> None:
        try:
            value = await self._carry_out(channel, ask.query, session, resumption)
        except (WorkyardError, OSError) as error:
            channel.send(Answer(ask.token, error=Problem.of(error)))
        else:
            channel.send(Answer(ask.token, msgspec.Raw(msgspec.msgpack.encode(value))))

    def client_is_task(self, channel: Channel, task: str) -> None:
        self._monitor.clients_in_tasks[channel] = task

    def client_left(self, channel: Channel) -> None:
        self._monitor.clients_in_tasks.pop(channel, None)
        self._monitor.reporter_left(channel)

    async def _carry_out(
        self,
        channel: Channel,
        query: requests.Query,
        session: ClientSession | None,
        resumption: Resumption | None,
    ) -> object:
        match query:
            case requests.GetStatus(workers):
                return self._monitor.snapshot(workers=workers)
            case requests.ListTasks(ids, state, category, limit):
                tasks = self._scheduler.list_tasks(ids, state, category, limit, self._loop.now())
                return self._progress.with_reports(tasks)
            case requests.ReadOutput(task_id, stream, offset) if stream in ("stdout", "stderr"):
                return await self._workers.links.tail(task_id, stream.encode(), offset)
            case requests.EarlierResults(offset):
                return resumption.earlier_results(offset) if resumption else []
            case requests.PreviewResume():
                return await resumption.preview(query) if resumption else {}
            case requests.ReportFactory(status):
                if not channel.closed.done():
                    self._monitor.report(channel, status)
                return self._monitor.snapshot()
            case requests.Locate(task_id) if session:
                return await self._temporaries.fetch(session.aliases.get(task_id, task_id))
            case requests.EndCalls() if session:
                return await self._workers.links.end_processes(session.number)
            case requests.AwaitStopped(of_all) if session:
                cancelled = self._workers.cancelled
                ids = await self._loop.after_turn(lambda: list(cancelled.links_by_task))
                await cancelled.stopped(
                    [key for key in ids if of_all or key >> SESSION_SHIFT == session.number]
                )
            case requests.CheckTickets():
                return await self._workers.drop_revoked()
            case requests.Admit():
                await self._admission.admit(query)
            case requests.Expect():
                self._monitor.expect(query)
            case requests.Announce():
                self._announcer.change(query)
                self._monitor.note_activity()
            case requests.Stop():
                await self._workers.stop_run()
            case requests.KeepForReplay(blobs) if session:
                await session.keep_for_replay(blobs)
            case requests.Persist():
                await self._detaching.persist()
            case requests.Detach() if session:
                await self._detaching.detach(session)
            case _ if isinstance(query, requests.AboutOutcomes):
                return await self._outcomes.answer(query, session)
            case _ if isinstance(query, steering.Steering):
                return self._loop.tell(query)
            case _:
                raise BadInput(f"this manager cannot answer {query!r}")
        return None
