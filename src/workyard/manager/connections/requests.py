"""The requests of running tasks. Only a task's current attempt is heard. See `wire.task_requests`."""

import inspect
from collections.abc import Callable
from typing import Any

import msgspec

from workyard.manager.connections.cancelled import CancelledAttempts
from workyard.manager.peers.link import WorkerLink
from workyard.manager.resume.unclaimed import UnclaimedAttempts
from workyard.manager.run.loop import MainLoop
from workyard.model.errors import WorkyardError
from workyard.scheduler import Scheduler
from workyard.wire.messages import Answer, FromTask, Problem
from workyard.wire.task_requests import SaveCheckpoint

Handler = Callable[[WorkerLink, FromTask], Any]
"""Gives the answer or an awaitable of it, or raises WorkyardError. A request may come twice after a cut."""
_CLAIM_CHECK_S = 0.1
_DEFERRED_KEPT = 10_000


class TaskRequests:
    def __init__(
        self,
        loop: MainLoop,
        scheduler: Scheduler,
        unclaimed: UnclaimedAttempts,
        cancelled: CancelledAttempts,
        pass_up: Handler | None,
    ) -> None:
        self.handlers: dict[type, Handler] = {}
        self._loop, self._scheduler, self._unclaimed, self._pass_up = loop, scheduler, unclaimed, pass_up
        self._cancelled = cancelled
        self._deferred: dict[int, list[tuple[WorkerLink, FromTask]]] = {}
        """By task: those of attempts that outlived the last manager, until a program claims them."""

    def handle(self, link: WorkerLink, message: FromTask) -> None:
        if message.id in self._deferred or self._unclaimed.is_kept(link.name, message.id):
            if not self._deferred:
                self._loop.after(_CLAIM_CHECK_S, self._retry)
            deferred = self._deferred.setdefault(message.id, [])
            if message.token or len(deferred) < _DEFERRED_KEPT:
                deferred.append((link, message))
            return
        try:
            if not self.is_wanted(link, message):
                raise WorkyardError("this attempt of the task is no longer wanted")
            if not (handler := self._pass_up or self.handlers.get(type(message.request))):
                raise WorkyardError("that request is for the task's worker")
            value = handler(link, message)
        except (WorkyardError, OSError) as error:
            _reply(link, Answer(message.token, error=Problem.of(error)))
            return
        if inspect.isawaitable(value):
            self._loop.spawn(_reply_later(link, message.token, value))
        else:
            _reply(link, Answer(message.token, msgspec.Raw(msgspec.msgpack.encode(value))))

    def is_wanted(self, link: WorkerLink, message: FromTask) -> bool:
        if (
            isinstance(message.request, SaveCheckpoint)
            and self._cancelled.links_by_task.get(message.id) is link
        ):
            return True
        return self._scheduler.holds(link.name, message.id, message.attempt)

    def _retry(self) -> None:
        deferred, self._deferred = self._deferred, {}
        for messages in deferred.values():
            for link, message in messages:
                self.handle(link, message)


def _reply(link: WorkerLink, answer: Answer) -> None:
    if answer.token:
        link.send(answer)


async def _reply_later(link: WorkerLink, token: int, value: Any) -> None:
    _reply(link, await Answer.of(token, value))
