"""What the scheduler wants done. The manager carries out the fields in order, and changes none of them."""

from msgspec import Struct

from workyard.model.records import Departure, Lingering
from workyard.model.resources import Allocation
from workyard.model.result import Result
from workyard.model.survey import Survey
from workyard.model.task import Spec, Task


class Assignment(Struct, frozen=True, gc=False):
    worker: str
    spec: Spec
    allocation: Allocation
    tasks: list[Task]


class Dismissal(Struct, frozen=True):
    """The scheduler has already taken the worker out of the pool."""

    worker: str
    why: Departure
    reason: str
    may_return: bool = False
    """End its connection, without telling it to exit."""


class Actions(Struct, frozen=True, omit_defaults=True):
    kill: dict[str, list[int]] = {}
    interrupt: dict[str, list[int]] = {}
    """As `kill`, but these cancelled tasks get their grace."""
    recall: dict[str, list[int]] = {}
    standby: dict[str, bool] = {}
    """By worker, whether a task on several nodes needs it. `WorkerAnswered` then shows that it has heard."""
    surveys: list[tuple[str, Survey]] = []
    """What to ask, and of which worker."""
    lingering: list[Lingering] = []
    """To be journaled, and told to the next manager as `StillHeld`."""
    retried: list[Result] = []
    """Attempts that ended, or were lost, without settling their tasks. Not those handed back unstarted."""
    finished: list[Result] = []
    """Exactly one for each task, ever; a parent's before its dependants'."""
    recomputed: list[Result] = []
    """Of finished tasks that ran again, because their temporary results were lost."""
    discard: list[Result] = []
    """Temporary results whose data nothing needs any more."""
    forget: list[int] = []
    """Tasks with temporary results that will never run again."""
    families_ended: list[int] = []
    """Parents whose children have been stopped. One may have started another family since."""
    held: list[int] = []
    assign: list[Assignment] = []
    dismiss: list[Dismissal] = []
    notices: list[str] = []
