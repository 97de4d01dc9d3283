"""The native protocol. Each message is one frame of MessagePack; docs/architecture.md tells the story."""

from collections.abc import Awaitable
from typing import TypeVar

from msgspec import Raw, Struct, msgpack

from workyard.model.errors import (
    BadInput,
    InUse,
    Refused,
    TooManyProcesses,
    Unreachable,
    WorkyardError,
    printable,
)
from workyard.model.offer import Offer
from workyard.model.records import Departure, Record
from workyard.model.result import Result
from workyard.model.status import RunInfo
from workyard.model.survey import Finding, Survey
from workyard.model.task import Batch, Spec, Task
from workyard.wire.lost_workers import LivenessPaths
from workyard.wire.requests import Query
from workyard.wire.task_requests import Printed, Report, TaskRequest

VERSION = 2


class _Message(Struct, tag=True, omit_defaults=True):
    pass


_ERRORS = {
    kind.__name__: kind for kind in (WorkyardError, BadInput, InUse, TooManyProcesses, Unreachable, Refused)
}
_Problem = TypeVar("_Problem", bound="Problem")


class Problem(_Message):
    """An error on the wire. The other end raises it with its type, or the nearest that both ends know."""

    reason: str
    hint: str = ""
    kind: str = "Refused"

    @classmethod
    def of(cls: type[_Problem], error: WorkyardError | OSError) -> _Problem:
        if not isinstance(error, WorkyardError):
            return cls(printable(str(error)))
        kind = next(base.__name__ for base in type(error).__mro__ if base in _ERRORS.values())
        return cls(printable(error.args[0]), printable(error.hint), kind)

    def error(self, prefix: str = "") -> WorkyardError:
        return _ERRORS.get(self.kind, Refused)(prefix + self.reason, self.hint)


class Answer(_Message):
    """To a client's Ask, or to a FromTask."""

    token: int
    value: Raw = Raw()
    error: Problem | None = None

    @classmethod
    async def of(cls, token: int, value: Awaitable[object]) -> "Answer":
        try:
            return cls(token, Raw(msgpack.encode(await value)))
        except (WorkyardError, OSError) as error:
            return cls(token, error=Problem.of(error))


# The first message on a connection says what the connection is for.


class Join(_Message):
    """A worker's control connection."""

    version: int
    offer: Offer
    name: str = ""
    """The run that it looked up, in case another has since taken the port."""
    run: str = ""
    attempts: dict[int, int] = {}
    """Task id to attempt, for what it has from `run`: queued, running, or ended but not acknowledged."""


class JoinBulk(_Message):
    """A worker's connection for blobs. Only the messages of `blobs.bulk` follow."""

    worker: str
    """Its name, or on a connection to another worker, that worker's key."""


class AskLease(_Message):
    """From a worker whose Beat is stuck in a slow link's queue. Answered with Alive if it is still joined."""

    worker: str


class Open(_Message):
    """A client's connection."""

    version: int
    name: str = ""
    submits: bool = False
    """False for one that only sends requests, and gets no session."""
    resume: bool = False
    """Reuse what earlier sessions finished."""
    session: int | None = None
    """Carry on with this session after a cut or a restart. Unfinished tasks are then submitted again."""
    run: str = ""
    """The run that `session` belongs to."""
    follow: bool = False
    """Also send the Started, Retried, WorkerJoined and WorkerLeft records."""
    task: str = ""
    """The id of the task in which the client runs, if any. It may be another run's."""


class Refusal(Problem):
    """Answers a greeting. Only after `Unreachable` is it worth trying again."""


Greeting = Join | JoinBulk | AskLease | Open


# Between a manager and a worker.


class Welcome(_Message):
    """The worker drops every attempt not in `keep`, then sends again the kept results."""

    name: str
    run: str
    epoch: int
    """A worker refuses a manager of the same run with an epoch lower than one that it has seen."""
    silence_s: float
    keep: list[int] = []
    clues: LivenessPaths | None = None
    """None if the run has no journal, and so no task of it can outlive this manager."""


class Beat(_Message):
    """Sent by a worker six times in each `silence_s`, and answered by the manager."""


class Alive(_Message):
    """A sign of life for a worker whose bytes arrive, but no whole message that could be answered."""


class Standby(_Message):
    """While on, a task on several nodes needs the worker, which must not leave as idle. It is echoed."""

    on: bool


class Suspend(_Message):
    """A relay has lost its manager, or has it back. Tasks in the submitter's directory wait meanwhile."""

    suspended: bool


class Run(_Message):
    batches: list[Batch]
    specs: list[Spec] = []
    """Those that this connection has not been sent since the last reset."""
    reset: bool = False
    """Forget earlier specs first, except for the attempts that already have them."""


class Inspect(_Message):
    survey: Survey


class Inspected(_Message):
    """It may be sent again, if the finding changes."""

    survey: Survey
    finding: Finding


class Resolved(_Message):
    """Where a worker's PATH leads a command that the program's `search_path` may lead elsewhere."""

    host: str
    name: str
    path: bytes
    search_path: bytes


class Kill(_Message):
    """Stop and forget these tasks, wherever they have got to. Nothing is sent back."""

    ids: list[int]


class Interrupt(_Message):
    """As Kill, but those that have started get their grace, and then a CANCELLED result. Stopped follows."""

    token: int
    ids: list[int]


class Stopped(_Message):
    token: int


class Recall(_Message):
    """Hand back, as RETURNED results, those that have not started."""

    ids: list[int]


class Ack(_Message):
    """These results are journaled or unwanted, so the worker may drop them and their blobs."""

    ids: list[int]
    attempts: list[int]


class OpenBulk(_Message):
    """Open a bulk connection, so that the manager can fetch a result's blobs."""

    fast: bool = False


class Pin(_Message):
    """Keep these parts of a temporary result until Unpin, or the end of the connection."""

    digests: list[bytes]


class Unpin(_Message):
    digests: list[bytes]


class Tail(_Message):
    """Send what a running task has written since `offset`, up to 1 MB."""

    token: int
    id: int
    source: bytes
    """b"stdout", b"stderr", or b"./" and the name of an output."""
    offset: int


class Tailed(_Message):
    token: int
    data: bytes


class EndProcesses(_Message):
    """End those that ran a session's functions, and answer once their exit handlers have run."""

    token: int
    session: int


class ProcessesEnded(_Message):
    token: int
    printed: bytes


class Release(_Message):
    """Stop every task and disconnect."""

    exit: bool = False
    """Also end the process, instead of looking for a manager again."""
    reason: str = ""


class Done(_Message):
    results: list[Result]


class Running(_Message):
    """Attempts that have started, and for how long each has run.

    One is reported when it has run for a tenth of a second. Younger ones are reported, with zero, only just
    before another's failure.
    """

    elapsed_s: dict[int, float]


class Ended(_Message):
    """Attempts that have left their room. Their results follow shortly: see `worker.attempts.results`."""

    results: list[Result]
    """A rule's success is whole, so that its dependants can start. The rest say only how long each ran."""


class Offered(_Message):
    """The offer has changed."""

    offer: Offer


class Serving(_Message):
    """The worker can keep temporary results, and serves blobs to other workers unless `port` is zero."""

    host: str
    """Its own view of its address, which is the one that works between workers behind one NAT."""
    port: int
    key: str


class Have(_Message):
    """The worker now has a blob that is large enough to share."""

    digest: bytes


class Leaving(_Message):
    """Send no more work. What the worker still holds when the connection ends is not counted as lost."""

    why: Departure
    trouble: str = ""
    """What is wrong with the worker, if that is why."""


class FromTask(_Message):
    """A running attempt's request."""

    id: int
    attempt: int
    request: TaskRequest
    token: int = 0
    """Zero if it wants no Answer."""


ToWorker = (
    Welcome
    | Refusal
    | Beat
    | Alive
    | Standby
    | Suspend
    | Run
    | Inspect
    | Kill
    | Interrupt
    | Recall
    | Ack
    | OpenBulk
    | Pin
    | Unpin
    | Tail
    | EndProcesses
    | Release
    | Answer
)
FromWorker = (
    Beat
    | Standby
    | Done
    | Running
    | Ended
    | Offered
    | Serving
    | Have
    | Leaving
    | Tailed
    | Stopped
    | ProcessesEnded
    | Inspected
    | Resolved
    | FromTask
)


# Between a manager and a client.


class Opened(_Message):
    run: RunInfo
    session: int = 0
    store: bytes = b""
    """The root of the run's `BlobStore`. The client deletes a blob that it adds once no task needs it."""


class Submit(_Message):
    tasks: list[Task]
    specs: list[Spec] = []
    reset: bool = False
    """As in Run."""
    seen: int = 0
    """How many Results messages this connection had handled when the first of `tasks` was made.

    The manager keeps later results, since a task may name one as a parent.
    """


class Cancel(_Message):
    """Each task that was unfinished gets a CANCELLED result."""

    ids: list[int]


class Forget(_Message):
    """No new task will name these temporary results."""

    ids: list[int]


class Close(_Message):
    """A clean end: cancel what is unfinished. A connection that just ends cancels nothing."""

    has_waited: bool = False
    """The client has given its cancelled tasks all the grace that it will."""


class Ask(_Message):
    token: int
    query: Query


class Results(_Message):
    """Settled tasks, already journaled, with their blobs and outputs in place."""

    results: list[Result]


class Progress(_Message):
    running: list[int] = []
    held: list[int] = []
    """Failures that wait for a verdict on their worker. They should not hold up a window of tasks."""
    news: list[tuple[int, Report | Printed]] = []


class Notice(_Message):
    """Something to tell the user."""

    text: str


class Resumed(_Message):
    """A notice of how much a resume has reused."""

    text: str


class Happened(_Message):
    records: list[Record]


class Stopping(_Message):
    """The manager is ending on purpose, and must not be restarted. `error` says what went wrong."""

    error: Problem | None = None


ToClient = Opened | Refusal | Results | Progress | Notice | Resumed | Happened | Answer | Stopping
FromClient = Submit | Cancel | Forget | Close | Ask
