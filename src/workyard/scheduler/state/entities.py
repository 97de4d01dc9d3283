"""The things that the scheduler keeps track of. They all refer to each other, so they share this file.

    Category --has--> TaskQueue --holds--> TaskRecord <--holds-- Shipment <--has-- Worker
       |                  '--has a--> Shape                                          |
       '-------------------------------> Standing <----------------------------------'

For example, 1,000 tasks of the category `align` ask for 2 GB each, so their records wait in one queue. Its
shape is shared with every other queue that needs just that. Four of them go to a four-core worker as one
shipment. What becomes of them counts towards that worker's standing in `align`.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter, deque
from enum import Enum, auto
from typing import Literal

from msgspec import Struct, field

from workyard.model.offer import Offer
from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.records import Departure
from workyard.model.resources import ONE, Allocation, FreeResources, Request, Resources, larger
from workyard.model.result import Result
from workyard.model.status import FailureGroup, TaskCounts
from workyard.model.survey import Survey
from workyard.model.task import Host, Spec, Task
from workyard.scheduler.sizing.fitness import Findings
from workyard.scheduler.sizing.learning import LearnedSizes
from workyard.scheduler.sizing.requirements import (
    UNSTATED,
    Kind,
    Requirement,
    Stated,
    allocate,
    coarse_s,
    least_allocation,
)
from workyard.scheduler.state.ordering import Ordering, Rank
from workyard.scheduler.state.task_states import READY, WrongMove, check_move

PROBES_TO_HALT = 13
"""Of each kind of task. Spread evenly, so many leave out no tenth of a queue."""
FIRST_WINDOW = 16
WAITING_PER_CORE = 4
WAITING_MB = 6
"""The least that a waiting parent's process takes. It shares its pages at first, so no sample shows that."""
_ALWAYS_WAITING = 100
_DEFAULT_POLICY = CategoryPolicy()
_NO_SIZES = LearnedSizes()

BreakerState = Literal["open", "probing", "halted"]


class AttemptHistory(Struct, gc=False):
    """What a task's earlier attempts left behind. Most tasks never have one."""

    starts: int = 0
    losses: int = 0
    retried_on: tuple[tuple[Standing, int], ...] = ()
    """Where each failure was that cost a retry, and how often that worker had been convicted by then."""
    evictions: int = 0
    aborts: int = 0
    stranded: int = 0
    """How often it was sent ahead to a worker that was then lost."""
    last_worker: str = ""
    """It may still have the current attempt, and bring it back."""
    charged: bool = False
    """Whether losing `last_worker` counted in `losses`."""
    needs_s: float = 0.0
    """The wall time that its evictions have shown it to need."""
    grown: Request = UNSTATED
    floor: Request = UNSTATED
    """This and `grown` are as in `Stated`."""
    unstaged_on: frozenset[str] = frozenset()
    """The workers that could not get its inputs."""
    shunned_host: str = ""
    near: str = ""
    """The worker that keeps its data. This and `shunned_host` are preferences, which lapse."""
    result: Result | None = None
    """The failure to deliver if no further attempt can be made."""
    held_by: Standing | None = None
    is_probe: bool = False
    resume_at: float = 0.0
    has_gained: bool = False
    """Its last attempt left the next a new checkpoint, or else was waiting and left finished children."""


class TaskRecord(Struct, gc=False, eq=False):
    """An unfinished task."""

    task: Task
    spec: Spec
    queue: TaskQueue
    since: float
    priority: float
    """The task's own, or a step above it: see `tasks.locality`."""
    state: str = READY
    shipment: Shipment | None = None
    history: AttemptHistory | None = None
    parents_left: int = 0
    """A delay counts as one more."""

    @property
    def category(self) -> Category:
        return self.queue.category

    def move(self, new: str) -> None:
        check_move(self.task.id, self.state, new)
        self.state = new

    def ensure_history(self) -> AttemptHistory:
        if self.history is None:
            self.history = AttemptHistory()
        return self.history


class TaskQueue(Ordering[TaskRecord]):
    """The waiting tasks of one category that state the same needs."""

    __slots__ = (
        "category",
        "entry",
        "highest_succeeded_id",
        "honest_failures",
        "latest_success",
        "on_workers",
        "shape",
        "stated",
        "successes",
    )

    def __init__(self, category: Category, stated: Stated, shape: Shape) -> None:
        super().__init__(category.counts)
        self.category = category
        self.stated = stated
        self.shape = shape
        self.on_workers = 0
        self.successes = self.honest_failures = 0
        self.latest_success = -1
        """These three are as in `Category`."""
        self.highest_succeeded_id = -1
        self.entry: QueueEntry | None = None
        """Its current entry in its shape's heap. Any other there is stale."""

    @property
    def is_paused(self) -> bool:
        category = self.category
        return category.paused or (category.state != "open" and not self.stated.is_probe)


QueueEntry = tuple[Rank, int, TaskQueue]
"""The rank of a queue's first task, a serial number, and the queue."""


class Shape:
    """The queues with one requirement. If its first task finds no room, none of the others would."""

    __slots__ = (
        "able",
        "able_at",
        "cursor",
        "is_behind",
        "least",
        "least_cores",
        "listed",
        "queues",
        "requirement",
        "reserved",
        "starving_since",
        "turn",
    )

    def __init__(self, requirement: Requirement) -> None:
        self.requirement = requirement
        self.queues: list[QueueEntry] = []
        """A heap."""
        self.listed: QueueEntry | None = None
        """Its current entry in the backlog's order."""
        self.least = least_allocation(requirement)
        self.least_cores = round(self.least.cores * ONE)
        self.is_behind = True
        """It may have yet to rule out a worker before `WorkerPool.mark`."""
        self.cursor = 0
        self.turn = -1
        """This and `cursor` are its place in the pool's line of workers."""
        self.able: Worker | None = None
        self.able_at = -1
        """A worker that was found to be large enough, and `WorkerPool.changes` at the time."""
        self.reserved: dict[Worker, None] = {}
        self.starving_since = 0.0

    def first(self) -> QueueEntry | None:
        queues = self.queues
        while queues:
            entry = queues[0]
            if entry[2].entry is entry:
                return entry
            heapq.heappop(queues)
        return None

    def waiting_queues(self) -> list[TaskQueue]:
        return [entry[2] for entry in self.queues if entry[2].entry is entry]

    def second(self, rival: Rank | None) -> Rank | None:
        """The rank of the queue after the first, or `rival` if that is better. Call `first` before this."""
        if len(self.queues) > 1:
            first = heapq.heappop(self.queues)
            second = self.first()
            heapq.heappush(self.queues, first)
            if second is not None and (rival is None or second[0] < rival):
                return second[0]
        return rival


class Shipment(Struct, eq=False):
    """Tasks of one queue that were sent to one worker together."""

    worker: Worker
    queue: TaskQueue
    standing: Standing
    allocation: Allocation
    records: dict[int, TaskRecord]
    number: int
    """Counts the shipments of the run, so it orders them in time."""
    sent_at: float
    started_at: float
    """When the latest of its tasks got room, or when its only task is reported to have started."""
    each_s: float = 0.0
    """The time expected of each task, if that is short enough to send more behind it; else zero."""
    with_room: int = 0
    """For how many of its tasks the worker has room. That does not say which of them have started."""
    recallable: bool = False
    """It was sent ahead, and has not been asked back."""
    returning: bool = False
    is_chain: bool = False
    """Its tasks take turns in the room of one. See `placement.chains`."""
    span: Span | None = None
    lent_at: float | None = None
    """Set while its one task waits for children. It is then in `Worker.lending`, and counts as blocked."""


class Family(Struct, eq=False):
    """The children of one attempt. See `tasks.families`."""

    parent: TaskRecord
    unfinished: set[int] = set()
    has_failure: bool = False
    has_success: bool = False
    """Among all of the attempt's descendants."""


class Span(Struct, eq=False):
    """The nodes of an attempt that has several. See `tasks.spans`."""

    record: TaskRecord
    others: dict[Worker, Allocation]
    hosts: tuple[Host, ...]
    lost: str = ""
    """The host of a node that has left."""
    failure: Result | None = None
    unanswered: set[Worker] = set()
    """The nodes that have not been heard from since `failure`."""


class Gathering(Struct, eq=False):
    """The workers that are reserved for a shape's first task on several nodes. See `placement.gathering`."""

    shape: Shape
    rank: Rank
    workers: list[Worker] = []
    since: float | None = None
    """When a later task first wanted one of them."""


class WorkerHealth(Enum):
    """What quarantine makes of a worker as a whole. `Standing` has its record in each category."""

    SOUND = auto()
    SUSPECT = auto()
    """It or its host was convicted, and it has not succeeded since. It gets one task at a time."""
    QUARANTINED = auto()


class Worker:
    def __init__(self, offer: Offer, address: str, now: float, to_ask: list[tuple[str, Survey]]) -> None:
        self.name = offer.worker
        self.offer = offer
        self.address = address
        self.joined_at = now
        self.ends_at = math.inf if offer.time_left_s is None else now + offer.time_left_s
        self.free = FreeResources(offer.resources)
        self.shipments: dict[int, Shipment] = {}
        """By `id()`, oldest first."""
        self.lending: dict[int, Shipment] = {}
        """Likewise, those that have lent their cores."""
        self.lending_by_depth: dict[int, int] = {}
        self.pending: deque[Shipment] = deque()
        """Those that have more tasks than room."""
        self.standings: dict[Category, Standing] = {}
        self.allocations: dict[Shape, Allocation | None] = {}
        self.findings = Findings(offer, to_ask)
        self.running = self.succeeded = self.failed = 0
        self.run_s = 0.0
        self.latest_success = -1
        """The highest number of a shipment that gave one."""

        self.usable = True
        """Whether it may be given tasks. The pool derives this from the fields below."""
        self.connected = True
        self.leaving: Departure | None = None
        self.draining = False
        self.health = WorkerHealth.SOUND
        self.quarantined_until = 0.0
        self.reason = ""
        self.slow_tasks = 0

        self.place = -1
        """In the pool's line, where `passed` says whether any shape has gone by it."""
        self.passed = True
        self.reserved_for: Shape | None = None

        self.span: Span | None = None
        self.gathering: Gathering | None = None
        self.gathered_after = 0
        """The number of the last shipment before it was reserved for `gathering`."""
        self.is_on_standby = False

        self.round_trip_s = math.inf
        self.warm_at = math.inf
        """When its first result came. Earlier tasks also paid for starting up."""
        self.short_cores: float = 0
        """Cores that run short tasks, and so will soon want more."""
        self.queued = 0
        self.queued_core_s = 0.0
        """How many of its tasks have no room yet, and how much work they are."""
        self.window = FIRST_WINDOW
        """The most that `queued` may be. It grows with results, and closes when the tasks stall."""
        self.has_recall_timer = False

    @property
    def is_busy(self) -> bool:
        return bool(self.shipments or self.span or self.lending)

    @property
    def is_suspect(self) -> bool:
        return self.health is WorkerHealth.SUSPECT

    def allocation(self, shape: Shape) -> Allocation | None:
        """What one such task gets here. None if it could not run here even on an idle worker."""
        try:
            return self.allocations[shape]
        except KeyError:
            if len(self.allocations) >= 256:
                self.allocations.clear()
            requirement = shape.requirement
            found = allocate(requirement, self.offer)
            if found and requirement.survey:
                self.findings.inquire(requirement.survey)
            found = self.allocations[shape] = found if self.findings.allow(requirement) else None
            return found

    @property
    def is_full_of_parents(self) -> bool:
        """Then it starts no child, or an endless recursion would take the memory of other tasks."""
        return len(self.lending) >= max(_ALWAYS_WAITING, self.offer.resources.memory_mb // WAITING_MB)

    def room_for_parents(self, depth: int) -> int:
        """Each is a process, so they cannot all be started while their children are slow to end."""
        most = WAITING_PER_CORE * math.ceil(self.offer.resources.cores or 1)
        return max(0, most - self.lending_by_depth.get(depth, 0))

    def has_time(self, shape: Shape, now: float) -> bool:
        """A worker whose whole life is shorter than a typical task still tries for the shorter ones."""
        requirement = shape.requirement
        needs_s = requirement.typical_s if requirement.typical_s <= self.ends_at - self.joined_at else 0.0
        return self.ends_at - now >= max(needs_s, requirement.least_s)

    def bound(self, before: Rank | None, queue: TaskQueue) -> Rank | None:
        """A batch that begins ahead of the task for which this worker is gathered must end there too."""
        if self.gathering and queue.entry and queue.entry[0] < self.gathering.rank:
            return min(before or self.gathering.rank, self.gathering.rank)
        return before

    def in_use(self) -> Resources:
        return self.offer.resources.minus(self.free.left())

    def take_room(self, shipment: Shipment, number: int) -> None:
        """For `number` more of the shipment's tasks; or fewer, if it is negative."""
        allocation = shipment.allocation
        self.free.take(allocation, number)
        self.running += number
        shipment.with_room += number
        shipment.queue.category.counts.running += number
        if shipment.each_s:
            self.short_cores += (allocation.cores or 1) * number

    def count_queued(self, shipment: Shipment, number: int) -> None:
        self.queued += number
        added_core_s = shipment.each_s * (shipment.allocation.cores or 1) * number
        self.queued_core_s = self.queued_core_s + added_core_s if self.queued else 0.0

    def advance(self, now: float) -> None:
        """Room that has come free is spoken for by what was sent ahead, oldest first."""
        pending = self.pending
        while pending:
            shipment = pending[0]
            without_room = len(shipment.records) - shipment.with_room
            if number := min(without_room, self.free.count(shipment.allocation)):
                self.take_room(shipment, number)
                self.count_queued(shipment, -number)
                shipment.started_at = now
            if number < without_room:
                return
            pending.popleft()


class Streak(Struct, eq=False):
    """A worker's failures in a category, since the last success of a task that started after them."""

    first_shipment: int
    first_task: int
    """The first failure, and the number of its shipment."""
    began_at: float
    successes_before: int
    failures_before: int
    discounted_before: int
    """These three are the category's, when the streak began."""
    length: int = 0
    queues: Counter[TaskQueue] = field(default_factory=Counter)
    """How many of the failures came from each."""
    shipments: int = 0
    last_shipment: int = -1
    started_before: dict[int, int] = {}
    """The short tasks that had started by the first failure, with the numbers of their shipments.

    Empty where tasks fail on their own merits: to count their failures but not their successes is unfair.
    """
    probing_after: int = 0
    """Later shipments than this one are probes."""
    probes: int = 0
    sampled_at: float = math.inf
    """The number of the shipment by which a few probes had failed."""
    first_control: float = math.inf
    """The number of the first later shipment in which a peer was seen to succeed."""
    total_s: float = 0.0
    slowest_s: float = 0.0
    summary: str = ""
    held: dict[int, tuple[TaskRecord, Result]] = {}
    held_since: float = 0.0
    discounted: int = 0
    """How many of them are left out of the rate that other workers are judged by."""
    excused_until: float = 0.0
    """A hold ran out while no peer even started the category, so the worker is left alone for a time."""
    next_probe_at: float = 0.0
    review_at: float = 0.0


class Trust(Enum):
    TRUSTED = auto()
    DOUBTED = auto()
    """Its streak is long, or it was convicted and has not succeeded since. Nobody is compared with it."""
    PROBING = auto()
    """It is doubted, and gets only probes."""
    BARRED = auto()


_NEXT_TRUST = {
    Trust.TRUSTED: {Trust.DOUBTED, Trust.BARRED},
    Trust.DOUBTED: {Trust.TRUSTED, Trust.PROBING, Trust.BARRED},
    Trust.PROBING: {Trust.DOUBTED},
    Trust.BARRED: {Trust.DOUBTED},
}


class Standing(Struct, eq=False):
    """One worker's record in one category."""

    worker: Worker
    category: Category
    trust: Trust = Trust.TRUSTED
    successes: int = 0
    on_worker: int = 0
    streak: Streak | None = None
    convictions: int = 0

    @property
    def is_trusted(self) -> bool:
        return self.trust is Trust.TRUSTED

    @property
    def is_barred(self) -> bool:
        return self.trust is Trust.BARRED

    @property
    def is_restricted(self) -> bool:
        return self.trust is Trust.PROBING or self.trust is Trust.BARRED

    def move(self, trust: Trust) -> None:
        if trust not in _NEXT_TRUST[self.trust]:
            raise WrongMove(f"{self.worker.name} cannot go from {self.trust} to {trust}")
        self.category.trusted_out += self.on_worker * ((trust is Trust.TRUSTED) - self.is_trusted)
        self.trust = trust


class FailureRun(Struct, eq=False):
    """A category's failures since its last success, as the breaker sees them."""

    first_place: float
    """Where in a queue, from 0 to 1, the probes begin."""
    length: int = 0
    workers: set[str] = set()
    sessions: set[int] = set()
    core_s: float = 0.0
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=101))
    last: Result | None = None
    oldest: Shipment | None = None
    oldest_at: float = -math.inf
    """No running attempt started before this."""
    paused_at: float = 0.0
    probes_sent: Counter[Kind] = field(default_factory=Counter)
    probes_failed: Counter[Kind] = field(default_factory=Counter)
    probing_core_s: float = 0.0
    next_probe_at: float = 0.0
    release_at: float = 0.0


class Category:
    def __init__(self, name: str) -> None:
        self.name = name
        self.is_chosen = False
        self.policy = _DEFAULT_POLICY
        self.counts = TaskCounts()
        self.queues: dict[Stated, TaskQueue] = {}
        self.prune_at = 32
        self.request = Resources()
        self.allocation: Allocation | None = None
        """The latest that was given to a first attempt."""
        self.enlarged = 0
        self.depths_with_children: set[int] = set()
        self.sizes: LearnedSizes | None = None
        self.paused = False
        """It has as many tasks out as it may, so its queues are out of the backlog."""
        self.limited = False
        """Whether it can be paused."""
        self.warned: set[str] = set()

        self.successes = 0
        """Attempts, as are `failures`. Reused results are not among them."""
        self.recent_s = math.inf
        """The mean run time of recent attempts."""
        self.shortest_s = math.inf
        self.least_s = self.typical_s = 0.0
        """What its successes say about wall time, in coarse steps."""
        self.has_straggler_timer = False

        self.standings: dict[Worker, Standing] = {}
        self.failures = 0
        self.discounted = 0
        """Failures on workers that are in doubt, or were convicted."""
        self.convicted_failures = 0
        self.streaks = 0
        self.honest_failures = 0
        """Those in streaks that a success ended, which were therefore the tasks' own."""
        self.latest_success = -1
        """The highest number of a shipment that gave one."""
        self.succeeded_at = -math.inf
        self.worker_errors: set[str] = set()
        """The likenesses of the errors for which workers were convicted."""
        self.trusted_out = 0
        """Tasks on workers that are not doubted."""
        self.in_doubt: dict[Worker, Standing] = {}
        """Those with held failures or a restriction."""
        self.is_set_apart = False
        """Some worker may be refused its tasks, so its queues share no shape with other categories."""
        self.oldest_attempt: Shipment | None = None
        """The oldest attempt on a worker that is not doubted, when last looked for."""
        self.prospect: tuple[Worker | None, int, float] = (None, -1, 0.0)
        """The last search for a trusted worker that could run it.

        The worker that was found, `WorkerPool.changes` at the time, and until when to believe a None.
        """

        self.state: BreakerState = "open"
        self.failure_run: FailureRun | None = None
        self.false_alarms = 0
        self.retrying: dict[TaskRecord, None] = {}
        """The unfinished tasks that have been granted a retry. No halt stops them."""
        self.halt_message = ""
        self.groups: dict[tuple[str, str], tuple[FailureGroup, set[str]]] = {}
        """Like failures and their hosts, by cause and likeness."""

    def halts(self, record: TaskRecord) -> bool:
        """Whether the breaker has given up on tasks of this one's kind."""
        if self.state != "halted" or self.failure_run is None or record in self.retrying:
            return False
        return self.failure_run.probes_failed[record.queue.stated.kind] >= PROBES_TO_HALT

    def mean_s(self) -> float | None:
        return self.counts.good_run_s / self.successes if self.successes else None

    def requirement(self, stated: Stated, policy: Policy) -> Requirement:
        request, guess = (self.sizes or _NO_SIZES).complete(stated, self.policy)
        limits = stated.request.filled(self.policy.most) if stated.enforce else UNSTATED
        return Requirement(
            request=request,
            guess=guess,
            least=larger(self.policy.least, stated.floor),
            limits=Request(None, limits.memory_mb, limits.disk_mb),
            features=stated.features,
            python=stated.python,
            whole_worker=stated.whole_worker,
            survey=stated.survey,
            in_origin=stated.in_origin,
            proportional=policy.proportional,
            whole_shares=policy.whole_shares,
            least_s=(stated.expected_s or (0.0 if stated.checkpoint else self.least_s)) + stated.grace_s,
            typical_s=0.0 if stated.expected_s or stated.checkpoint else self.typical_s,
            avoid=stated.avoid,
            near=stated.near,
            pin=stated.pin,
            checkpoint=stated.checkpoint,
            nodes=stated.nodes,
            pooled=stated.pooled,
            depth=stated.depth,
            has_children=stated.depth in self.depths_with_children,
            category=self.name if self.is_set_apart else None,
        )

    def learn_wall_time(self, each_s: float) -> bool:
        """Whether the coarse figures have changed."""
        self.shortest_s = min(self.shortest_s, each_s)
        learned = (coarse_s(self.shortest_s), coarse_s(self.counts.good_run_s / self.successes))
        changed = learned != (self.least_s, self.typical_s)
        self.least_s, self.typical_s = learned
        return changed
