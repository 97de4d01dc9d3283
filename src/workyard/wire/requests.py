"""A client's requests, besides `model.steering`. Each docstring starts with the type of the answer."""

from msgspec import Struct

from workyard.model.data import Blob
from workyard.model.status import FactoryStatus, TaskState
from workyard.model.steering import Steering
from workyard.model.task import Spec, Task


class _Query(Struct, tag=True, omit_defaults=True):
    pass


class GetStatus(_Query):
    """Snapshot."""

    workers: bool = True
    """False leaves out the list of workers."""


class ListTasks(_Query):
    """list[TaskStatus], for unfinished tasks."""

    ids: list[int] | None = None
    state: TaskState | None = None
    category: str | None = None
    limit: int = 1000


class ReadOutput(_Query):
    """bytes | None: what a running task has printed since `offset`, or None if it is not running."""

    id: int
    stream: str = "stdout"
    offset: int = 0


class EarlierResults(_Query):
    """list[tuple[Spec, Task, Result]]: a page of what earlier sessions finished. Empty after the last."""

    offset: int = 0


class PreviewResume(_Query):
    """dict[int, list[int]]: the tasks that would be reused, each with its `Extra.remakes`.

    Ask before submitting anything. A task may name as parents those of earlier previews.
    """

    specs: list[Spec]
    tasks: list[Task]


class Locate(_Query):
    """Result: a temporary result, with its blobs brought to the manager."""

    id: int


class Expect(_Query):
    """None. The program has about this many tasks yet to submit."""

    tasks_left: int | None
    """None if there are more, and it does not know how many."""
    abandoned: int = 0
    """So many that it had announced will not come after all."""


class ReportFactory(_Query):
    """Snapshot. The report stands until its connection ends."""

    status: FactoryStatus


class Announce(_Query):
    """None. Change how the manager is listed; None leaves a field as it is."""

    name: str | None = None
    catalogs: list[str] | None = None
    priority: int | None = None
    preferred_connection: str | None = None


class Admit(_Query):
    """None. Start taking workers, and say which others than key holders get in."""

    password: bytes | None = None
    insecure: bool = False
    tls: tuple[bytes, bytes] | None = None
    """The key file and certificate file for stock peers. Two empty names ask for a throwaway pair."""


class CheckTickets(_Query):
    """int: how many workers were dropped because their ticket is now revoked."""


class EndCalls(_Query):
    """bytes: what the processes that ran this session's functions printed as they ended."""


class Stop(_Query):
    """None. End the manager, leaving unfinished tasks resumable."""


class Persist(_Query):
    """None, once all that was submitted is on the disk, and the run can be found by name after its end."""


class Detach(_Query):
    """None. As Persist, for a client that then leaves its tasks to go on. Its own manager goes on too."""


class GetEndings(_Query):
    """list[tuple[int, Ending]]: for each, the task that now stands for it, and how that has ended."""

    ids: list[int]


class GetTally(_Query):
    """TaskTally."""


class FindKey(_Query):
    """KeyedTask."""

    key: str


class Follow(_Query):
    """None. Send this session the results of tasks that FindKey gave: first, if they have ended."""

    ids: list[int]


class KeepForReplay(_Query):
    """None. Keep these arguments of tasks that have ended."""

    blobs: list[Blob]


class AwaitStopped(_Query):
    """None, once the session's cancelled tasks have had their grace."""

    of_all: bool = False
    """Those of other sessions too, such as the tasks that it took over."""


AboutOutcomes = GetEndings | GetTally | FindKey | Follow
Query = (
    GetStatus
    | ListTasks
    | ReadOutput
    | EarlierResults
    | PreviewResume
    | Locate
    | Steering
    | Expect
    | ReportFactory
    | Announce
    | Admit
    | CheckTickets
    | EndCalls
    | AwaitStopped
    | Stop
    | Persist
    | Detach
    | KeepForReplay
    | AboutOutcomes
)
