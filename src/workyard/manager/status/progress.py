"""Pass what running tasks report and print to their programs, and keep each one's latest report."""

from collections.abc import Callable

from workyard.manager.peers.link import WorkerLink
from workyard.manager.peers.sessions import Sessions
from workyard.manager.run.run_log import RunLog
from workyard.model.records import Finished, Record, Retried
from workyard.model.status import TaskStatus
from workyard.wire.messages import FromTask, Progress
from workyard.wire.task_requests import SHOWN_CHARACTERS, Printed, Report

_UNSENT_BYTES = 64 << 20
"""A program that is this far behind, as when it is suspended, is sent no more."""


class TaskProgress:
    def __init__(
        self, sessions: Sessions, log: RunLog, to_parent: Callable[[int, list[bytes]], bool]
    ) -> None:
        """`to_parent` takes a report if the task is a child."""
        self._sessions, self._log, self._to_parent = sessions, log, to_parent
        self._latest: dict[int, str] = {}

    def handle(self, link: WorkerLink, message: FromTask) -> None:
        request = message.request
        assert isinstance(request, Report | Printed)
        if isinstance(request, Report):
            self._latest[message.id] = request.shown[:SHOWN_CHARACTERS]
            if self._see not in self._log.listeners:
                self._log.listeners.append(self._see)
            if self._to_parent(message.id, request.pieces):
                return
        for session in (self._sessions.awaiting(message.id), *self._sessions.followers(message.id)):
            if (
                session
                and session.opened
                and session.channel.transport.get_write_buffer_size() < _UNSENT_BYTES
            ):
                task_id = session.standing_in.get(message.id, message.id)
                session.channel.send(Progress(news=[(task_id, request)]))

    def with_reports(self, tasks: list[TaskStatus]) -> list[TaskStatus]:
        for task in tasks if self._latest else ():
            task.report = self._latest.get(task.id, "")
        return tasks

    def _see(self, record: Record) -> None:
        if self._latest and isinstance(record, Finished | Retried):
            for result in record.results:
                self._latest.pop(result.id, None)
