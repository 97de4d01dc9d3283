"""Survey a stock worker, which knows no such message, by giving it a task that must run in the origin."""

import itertools
from collections.abc import Callable

from workyard.model.resources import Allocation
from workyard.model.result import Outcome
from workyard.model.survey import Finding, Survey
from workyard.model.task import Place, Spec, Task
from workyard.wire.messages import Done, FromWorker, Inspected
from workyard.workqueue.manager.attempt import StockAttempt


class StockSurveys:
    def __init__(self, tell: Callable[[FromWorker], None]) -> None:
        self._tell = tell
        self._ids = itertools.count(-1, -1)
        self._asked: dict[int, Survey] = {}

    def attempt(self, survey: Survey) -> StockAttempt:
        task = Task(next(self._ids), 0, b":")
        self._asked[task.id] = survey
        spec = Spec(id=0, category="workyard-survey", origin=survey.origin, place=Place.ORIGIN)
        return StockAttempt(spec, Allocation(), task)

    def tell(self, message: FromWorker) -> None:
        """Pass on what the worker says, with the results of those tasks turned into findings."""
        if self._asked and isinstance(message, Done):
            for result in message.results:
                if survey := self._asked.pop(result.id, None):
                    self._tell(Inspected(survey, Finding(sees_origin=result.outcome is Outcome.SUCCESS)))
            message = Done([result for result in message.results if result.id >= 0])
        self._tell(message)
