"""What the scheduler wants done. The manager carries out the fields in order."""

from msgspec import Struct

from workyard.model.records import Departure
from workyard.model.result import Result
from workyard.model.survey import Survey
from workyard.model.task import Allocation, Spec, Task


class Assignment(Struct, gc=False):
    worker: str
    spec: Spec
    allocation: Allocation
    tasks: list[Task]


class Dismissal(Struct):
    """The scheduler has already taken the worker out of the pool."""

    worker: str
    why: Departure
    reason: str


class Actions(Struct):
    kill: dict[str, list[int]] = {}
    recall: dict[str, list[int]] = {}
    surveys: list[tuple[str, Survey]] = []
    """What to ask, and of which worker."""
    retried: list[Result] = []
    """Attempts that ended, or were lost, without settling their tasks. Not those handed back unstarted."""
    finished: list[Result] = []
    """Exactly one for each task, ever; a parent's before its dependants'."""
    held: list[int] = []
    assign: list[Assignment] = []
    dismiss: list[Dismissal] = []
    notices: list[str] = []
