"""What happened in a run, as the journal stores it and as a following client hears it.

These structs and those inside them are the journal's format: a new field needs a default, and
goes last in an array-like struct. Times are seconds since the epoch.
"""

import math
from typing import Literal

from msgspec import Struct

from workyard.model.data import Blob, FileHistory, Reads, Stamp
from workyard.model.offer import Offer
from workyard.model.resources import Allocation, Resources
from workyard.model.result import Result
from workyard.model.status import RunInfo, Snapshot
from workyard.model.task import Spec, Task

Departure = Literal["lost", "released", "idled_out", "evicted", "fast_aborted"]


class _Record(Struct, tag=True, omit_defaults=True):
    at: float


class Began(_Record):
    """A manager took over the run."""

    run: RunInfo


class SessionOpened(_Record):
    session: int
    afresh: bool = False
    """Whether it declined to resume, so that its tasks come before the same tasks of earlier sessions."""


class SessionClosed(_Record):
    """Its client has left for good."""

    session: int


class Submitted(_Record):
    specs: list[Spec]
    tasks: list[Task]
    replaces: dict[int, int] = {}
    """For a task that reruns an earlier one, the id under which that work was first submitted."""


class Started(_Record):
    worker: str
    allocation: Allocation
    ids: list[int]
    attempts: list[int] = []
    inputs: dict[int, list[Stamp]] = {}
    """Each task's inputs, then its watched files."""
    outputs: dict[int, list[Stamp]] = {}
    """What was at each destination beforehand."""


class Reused(_Record):
    """These submissions were answered by earlier tasks: the new id, then the earlier one."""

    earlier: dict[int, int]


class Retried(_Record):
    """These attempts ended without settling their tasks."""

    results: list[Result]


class Finished(_Record):
    """These tasks are settled. Each ran, if at all, where it was last started."""

    results: list[Result]
    files: dict[int, list[Stamp]] = {}
    """A success's outputs and watched files."""


class Checkpointed(_Record):
    """A task's checkpoint, in place of any earlier one. Without a blob, it has none."""

    id: int
    blob: Blob | None = None
    content: bytes = b""
    """A digest that tells whether the task has got further."""
    inputs: list[Stamp] = []
    """Those of the attempt that saved it, as in `Started`. A file that the task writes has no mark."""
    taken_from: int | None = None
    """The earlier task that this one runs again."""


class Observed(_Record):
    """What a resume must know of files that tasks share. Each item replaces any earlier one like it."""

    histories: list[FileHistory] = []
    reads: list[Reads] = []


class WorkerJoined(_Record):
    offer: Offer
    address: str
    kept: dict[int, int] = {}
    """By task, the attempts that it came back with, and that go on."""


class WorkerLeft(_Record):
    worker: str
    why: Departure


class Lingering(_Record):
    """An attempt was given up, but may be using some of the run's own resources until the given time."""

    worker: str
    held: Resources
    until: float


class SlotsGiven(_Record):
    """The worker numbers its slots from `start`, and below `end`. See `Spec.first_slot`."""

    worker: str
    start: int
    end: int


class Noted(_Record):
    text: str


class Sampled(_Record):
    """A point for plots. Taken about once a second while anything changes."""

    waiting: int
    running: int
    succeeded: int
    failed: int
    workers: int
    cores: int
    cores_in_use: int

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Sampled":
        tasks, pool = snapshot.tasks, snapshot.pool
        counts = tasks.unfinished - tasks.running, tasks.running, tasks.succeeded, tasks.own_failures
        return cls(snapshot.at, *counts, pool.connected, int(pool.total.cores), math.ceil(pool.in_use.cores))


Record = (
    Began
    | SessionOpened
    | SessionClosed
    | Submitted
    | Reused
    | Started
    | Retried
    | Finished
    | Checkpointed
    | Observed
    | WorkerJoined
    | WorkerLeft
    | Lingering
    | SlotsGiven
    | Noted
    | Sampled
)
