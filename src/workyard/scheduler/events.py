"""Everything that can happen to the scheduler, apart from the passing of time.

An event carries all that came in one message, such as a thousand results. One about an unknown worker or a
superseded attempt is ignored.
"""

from typing import Literal

from msgspec import Struct

from workyard.model.offer import Offer
from workyard.model.records import Departure, Lingering
from workyard.model.resources import Request, Resources
from workyard.model.result import Outcome, Result
from workyard.model.steering import Steering
from workyard.model.survey import Finding, Survey
from workyard.model.task import Spec, Task


class _Event(Struct, frozen=True, tag=True):
    pass


class Submitted(_Event, frozen=True):
    """Tasks of one spec, in id order. A parent without a result must be an unfinished task.

    They now belong to the scheduler, which counts their attempts and fills in their parents' results.
    """

    spec: Spec
    tasks: list[Task]


class FamilyStarted(_Event, frozen=True):
    """A running task is about to submit children. Any that its attempt has already are stopped."""

    parent: int


class ChildrenSubmitted(_Event, frozen=True):
    """As `Submitted`, for a task that has a family."""

    parent: int
    spec: Spec
    tasks: list[Task]


class ParentWaits(_Event, frozen=True):
    """It lends its cores until its last child is settled."""

    parent: int


class ParentResumes(_Event, frozen=True):
    """For a relay, which does not see the children."""

    parent: int


class Restored(_Event, frozen=True):
    """A task that an earlier manager left unfinished, and the worker that may still have its attempt."""

    spec: Spec
    task: Task
    worker: str = ""


class Unclaimed(_Event, frozen=True):
    """News of an earlier manager's attempt that may be running, though no program had asked for it."""

    request: Request
    worker: str
    news: Literal["found", "claimed", "dropped"]


class StillHeld(_Event, frozen=True):
    """What an earlier manager held for an attempt that it had given up."""

    lingering: Lingering


class Reused(_Event, frozen=True):
    """An earlier run's results answered so many tasks."""

    category: str
    number: int = 1


class WorkerJoined(_Event, frozen=True):
    """Afterwards, `Scheduler.holds` says which of the attempts that it brought are still wanted."""

    offer: Offer
    address: str = ""
    attempts: dict[int, int] = {}
    """By task id."""


class WorkerChanged(_Event, frozen=True):
    offer: Offer


class WorkerSurveyed(_Event, frozen=True):
    worker: str
    survey: Survey
    finding: Finding


class SurveyWanted(_Event, frozen=True):
    """Every worker is to answer it, although no task needs that yet."""

    survey: Survey


class WorkerAnswered(_Event, frozen=True):
    """It has had its latest `Actions.standby`, and so is alive."""

    worker: str


class WorkerLeaving(_Event, frozen=True):
    worker: str
    why: Departure


class WorkerLeft(_Event, frozen=True):
    worker: str


class FactoriesChanged(_Event, frozen=True):
    largest: Resources
    """As `FactoryStatus.largest`, over all of them."""


class TooManyConnections(_Event, frozen=True):
    """This worker's new connection is one more than the manager has descriptors for."""

    worker: str


class AttemptsRunning(_Event, frozen=True):
    worker: str
    elapsed_s: dict[int, float]
    """By task id."""


class AttemptReturning(_Event, frozen=True):
    """The attempt has ended, and its outputs are on their way."""

    worker: str
    id: int
    attempt: int
    outcome: Outcome = Outcome.SUCCESS


class AttemptsUnconfirmed(_Event, frozen=True):
    """The attempts have ended, and the worker keeps their results back for a moment."""

    worker: str
    results: list[Result]


class AttemptsTentative(_Event, frozen=True):
    """The results are still unconfirmed, but their outputs are in place."""

    worker: str
    results: list[Result]


class CheckpointAdvanced(_Event, frozen=True):
    """The attempt has saved a checkpoint that differs from the last."""

    id: int
    attempt: int


class AttemptsEnded(_Event, frozen=True):
    worker: str
    results: list[Result]


class TemporaryPreserved(_Event, frozen=True):
    """A copy of a task with a temporary result, whose files will last for as long as it may run again."""

    spec: Spec
    task: Task
    result: Result | None = None
    """Set if it finished under an earlier manager, whose workers keep nothing for this one."""


class TemporaryCopied(_Event, frozen=True):
    copy: Result
    """The result, with its blobs at the manager."""


class TemporaryLost(_Event, frozen=True):
    """The worker that kept this attempt's result could not supply it."""

    id: int
    attempt: int


class TemporaryNeeded(_Event, frozen=True):
    id: int
    user: int | None = None
    """The task whose attempt needs it. None if a client does."""


class TemporariesForgotten(_Event, frozen=True):
    """Their futures are gone."""

    ids: list[int]


class SessionEnded(_Event, frozen=True):
    """All of its futures are gone."""

    session: int


Event = (
    Submitted
    | FamilyStarted
    | ChildrenSubmitted
    | ParentWaits
    | ParentResumes
    | Restored
    | Unclaimed
    | StillHeld
    | Reused
    | WorkerJoined
    | WorkerChanged
    | WorkerSurveyed
    | SurveyWanted
    | WorkerAnswered
    | WorkerLeaving
    | WorkerLeft
    | FactoriesChanged
    | TooManyConnections
    | AttemptsRunning
    | AttemptReturning
    | AttemptsUnconfirmed
    | AttemptsTentative
    | CheckpointAdvanced
    | AttemptsEnded
    | TemporaryPreserved
    | TemporaryCopied
    | TemporaryLost
    | TemporaryNeeded
    | TemporariesForgotten
    | SessionEnded
    | Steering
)
