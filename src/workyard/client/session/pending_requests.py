"""Match requests with their answers, and keep them so that the next manager can be asked too."""

import itertools
from collections.abc import Callable

from workyard.wire.messages import Answer, Ask
from workyard.wire.requests import Query

OnAnswer = Callable[[Answer | None], None]
"""Gets the answer, or None if there will be none."""


class PendingRequests:
    """It has no lock of its own."""

    def __init__(self) -> None:
        self._tokens = itertools.count()
        self._open: dict[int, tuple[Ask, OnAnswer]] = {}
        self._standing: dict[object, Query] = {}

    def open(self, query: Query, on_answer: OnAnswer) -> Ask:
        ask = Ask(next(self._tokens), query)
        self._open[ask.token] = ask, on_answer
        return ask

    def answer(self, answer: Answer) -> None:
        if asked := self._open.pop(answer.token, None):
            asked[1](answer)

    def abandon(self) -> None:
        for _, on_answer in self._open.values():
            on_answer(None)

    def unanswered(self) -> list[Ask]:
        return [ask for ask, _ in self._open.values()]

    def keep_setting(self, query: Query, subject: object) -> None:
        """It replaces one of that type and subject, and goes last."""
        self._standing.pop((type(query), subject), None)
        self._standing[type(query), subject] = query

    def settings(self) -> list[Ask]:
        return [Ask(-1, query) for query in self._standing.values()]
