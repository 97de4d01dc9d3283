"""What a session has asked its manager, kept so that the next manager can be asked too."""

import itertools
import queue

from workyard.wire.messages import Answer, Ask
from workyard.wire.requests import Query

Box = queue.SimpleQueue[Answer | None]
"""Gets the answer, or None if there will be none."""


class PendingRequests:
    """The session's lock guards all of it."""

    def __init__(self) -> None:
        self._tokens = itertools.count()
        self._open: dict[int, tuple[Ask, Box]] = {}
        self._standing: dict[object, Query] = {}

    def open(self, query: Query) -> tuple[Ask, Box]:
        token = next(self._tokens)
        self._open[token] = Ask(token, query), Box()
        return self._open[token]

    def answer(self, answer: Answer) -> None:
        if asked := self._open.pop(answer.token, None):
            asked[1].put(answer)

    def abandon(self) -> None:
        for _, box in self._open.values():
            box.put(None)

    def unanswered(self) -> list[Ask]:
        return [ask for ask, _ in self._open.values()]

    def keep_setting(self, query: Query, subject: object) -> None:
        """It replaces one of that type and subject, and goes last."""
        self._standing.pop((type(query), subject), None)
        self._standing[type(query), subject] = query

    def settings(self) -> list[Ask]:
        return [Ask(-1, query) for query in self._standing.values()]
