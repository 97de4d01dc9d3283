"""Tasks' requests on their way to the manager, which outlast a connection."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable

from msgspec import Raw
from msgspec.structs import replace

from workyard.wire.messages import Answer, FromTask

_UNSENT_KEPT = 1000


class PendingRequests:
    def __init__(self) -> None:
        self._send: Callable[[FromTask], None] | None = None
        self._tokens = itertools.count(1)
        self._unsent: deque[FromTask] = deque(maxlen=_UNSENT_KEPT)
        """The latest of those that want no answer."""
        self._asked: dict[int, tuple[FromTask, asyncio.Future[Raw]]] = {}

    def connect(self, send: Callable[[FromTask], None]) -> None:
        self._send = send
        while self._unsent:
            send(self._unsent.popleft())
        for message, answer in self._asked.values():
            if not answer.done():
                send(message)

    def disconnect(self) -> None:
        self._send = None

    def request(self, message: FromTask) -> "asyncio.Future[Raw] | None":
        if not message.token:
            (self._send or self._unsent.append)(message)
            return None
        message = replace(message, token=next(self._tokens))
        answer: asyncio.Future[Raw] = asyncio.get_running_loop().create_future()
        answer.add_done_callback(lambda _: self._asked.pop(message.token))
        self._asked[message.token] = message, answer
        if self._send:
            self._send(message)
        return answer

    def answered(self, answer: Answer) -> None:
        if (asked := self._asked.get(answer.token)) and not asked[1].done():
            if answer.error:
                asked[1].set_exception(answer.error.error())
            else:
                asked[1].set_result(answer.value.copy())
