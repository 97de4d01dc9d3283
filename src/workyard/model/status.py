"""One picture of a run, which feeds status, the catalog record, the doctor, the dashboard and factories."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from workyard.model.offer import Offer
from workyard.model.resources import Allocation, Resources
from workyard.model.units import count


class TaskCounts(Struct, kw_only=True):
    """submitted = blocked + waiting + on_workers + held + succeeded + failed + cancelled."""

    submitted: int = 0
    blocked: int = 0
    """Waiting for another task or a start time."""
    with_children: int = 0
    """Those of them that have started, and have lent their cores to wait for their children."""
    waiting: int = 0
    on_workers: int = 0
    """Dispatched: prefetched, running, or sending outputs."""
    running: int = 0
    with_results: int = 0
    """Ended, with outputs still on their way."""
    held: int = 0
    """Failed on a worker that is in doubt."""
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    cancelled_children: int = 0
    """Those of them that a task submitted. It did not need them, or is itself left to do."""
    reused: int = 0
    """The successes that came from an earlier run."""
    dispatched: int = 0
    """Attempts, not counting those handed back unstarted."""
    exhausted_attempts: int = 0
    failed_by_cause: dict[str, int] = {}
    """Keyed by the lower-case name of the Outcome."""
    run_s: float = 0.0
    """Summed over all ended attempts."""
    good_run_s: float = 0.0
    exhausted_run_s: float = 0.0
    core_s: float = 0.0
    """Allocated cores times run time."""
    wasted_core_s: float = 0.0
    """The part of `core_s` that gave no success."""
    measured_core_s: float = 0.0
    """The part of `core_s` whose CPU use was measured, as `cpu_s`."""
    cpu_s: float = 0.0

    @property
    def unfinished(self) -> int:
        return self.blocked + self.waiting + self.on_workers + self.held

    @property
    def not_run(self) -> int:
        """Those among `failed` that were given up for another task's failure, and never started."""
        return sum(self.failed_by_cause.get(cause, 0) for cause in ("halted", "parent_failed"))

    @property
    def own_failures(self) -> int:
        return self.failed - self.not_run

    @property
    def done(self) -> int:
        """Those that have a result of their own, good or bad."""
        return self.succeeded + self.own_failures

    @property
    def ran(self) -> int:
        """Those of `done` that took a worker's time under this manager."""
        return self.done - self.reused - self.failed_by_cause.get("unfit", 0)


class WorkerCounts(Struct, kw_only=True):
    connected: int = 0
    busy: int = 0
    able: int = 0
    """Large enough for the largest request so far."""
    unusable: int = 0
    """Draining, blocked or quarantined."""
    quarantined: int = 0
    joined: int = 0
    """joined = connected + released + idled_out + evicted + fast_aborted + lost."""
    released: int = 0
    idled_out: int = 0
    evicted: int = 0
    fast_aborted: int = 0
    lost: int = 0
    total: Resources = Resources()
    in_use: Resources = Resources()
    smallest: Resources = Resources()
    largest: Resources = Resources()


class CategoryStatus(Struct, kw_only=True):
    name: str
    is_chosen: bool = False
    """The user gave it this name."""
    state: Literal["open", "probing", "halted"] = "open"
    tasks: TaskCounts = field(default_factory=TaskCounts)
    workers_able: int = 0
    request: Resources = Resources()
    """The largest stated, with zero for unstated."""
    first_allocation: Resources = Resources()
    max_allocation: Resources = Resources()
    peak: Resources = Resources()
    """The largest measured."""
    enlarged: int = 0
    """Unfinished tasks that are being tried with a larger allocation."""


class WorkerStatus(Struct, kw_only=True):
    offer: Offer
    address: str = ""
    state: Literal["active", "suspect", "quarantined", "draining", "blocked", "gone"] = "active"
    reason: str = ""
    joined_at: float = 0.0
    ends_at: float | None = None
    in_use: Resources = Resources()
    node_of: int | None = None
    """The task on several nodes that holds it."""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    run_s: float = 0.0
    bytes_moved: int = 0
    transfer_s: float = 0.0


class Demand(Struct, kw_only=True):
    """Unfinished tasks of one shape. A halted category has none, and a probing one only its probes."""

    category: str
    size: Resources
    least: Resources | None = None
    """`size` without the part that is guessed, and so rules out no worker."""
    whole_worker: bool = False
    nodes: int = 1
    """Each takes so many whole workers of one group, if above one."""
    features: tuple[str, ...] = ()
    python: str = ""
    waiting: int = 0
    on_workers: int = 0
    expected_s: float | None = None
    unfit: str = ""
    """Why no connected worker can take them, if so."""
    never_met: bool = False
    """They need the program's directory or libraries, which no worker of this run has had."""


class FailureGroup(Struct, kw_only=True):
    """Attempts that failed alike."""

    category: str
    cause: str
    summary: str
    message: str
    """The first one's, in full."""
    example: int
    count: int = 0
    hosts: list[str] = []
    """The first few of `host_count`."""
    host_count: int = 0
    run_s: float = 0.0

    @property
    def host_names(self) -> str:
        others = self.host_count - len(self.hosts)
        return ", ".join(self.hosts) + f" and {others:,} more" * (others > 0)


class FactoryStatus(Struct, kw_only=True):
    name: str
    system: str
    worker: Resources = Resources()
    max_workers: int = 0
    pending: int = 0
    running: int = 0
    coming: list[tuple[Resources, int]] = []
    """The pending jobs by size, so that another factory does not ask for the same workers."""
    features: tuple[str, ...] = ()
    pending_reasons: dict[str, int] = {}
    errors: list[str] = []
    stopped: bool = False
    largest: Resources = Resources()
    """The most memory and disk that it could ask for. Zero if that is not its choice, ALL if not known."""


class ManagerTimes(Struct, kw_only=True):
    """Where the manager's own time went. These add up to its uptime."""

    send_s: float = 0.0
    receive_s: float = 0.0
    status_s: float = 0.0
    internal_s: float = 0.0
    polling_s: float = 0.0

    @property
    def busy_s(self) -> float:
        return self.send_s + self.receive_s + self.status_s + self.internal_s


class Restarts(Struct, frozen=True):
    """Tasks that were started again in the submitter's directory, among an earlier attempt's files."""

    tasks: int = 0
    example: int = 0
    is_exact: bool = True
    """False if some may have been only queued at a worker when the run was stopped."""

    def __str__(self) -> str:
        how_many = f"{'' if self.is_exact else 'up to '}{count(self.tasks, 'task')}"
        return f"{how_many} {'was' if self.tasks == 1 else 'were'} started again in place"


class Forecast(Struct, frozen=True, kw_only=True):
    """What is not known is None."""

    per_s: float | None = None
    """Tasks that end in a second: of late, or over the whole run once it has ended."""
    left_s: float | None = None
    obstacle: str = ""
    """Why some tasks cannot run as things stand."""


class RunInfo(Struct, kw_only=True):
    name: str
    run: str
    """Random, and kept when the run is resumed."""
    epoch: int = 1
    """Counts the run's managers."""
    owner: str = ""
    host: str = ""
    pid: int = 0
    pid_space: str = ""
    """The boot and the namespace in which `pid` has its meaning."""
    port: int = 0
    addresses: list[str] = []
    private: bool = False
    working_dir: str = ""
    directory: str = ""
    """Holds the journal; empty if there is none."""
    version: str = ""
    started_at: float = 0.0
    ended_at: float | None = None
    stock: Literal["refused", "plain", "tls"] = "refused"
    """How stock Work Queue peers get in."""
    priority: int = 0
    preferred_connection: str = "by_ip"
    lifetime: Literal["program", "served", "detached"] = "program"
    """What its manager ends with: its program, a request to stop, or its last task."""


class Snapshot(Struct, kw_only=True):
    run: RunInfo
    at: float
    tasks: TaskCounts = field(default_factory=TaskCounts)
    pool: WorkerCounts = field(default_factory=WorkerCounts)
    categories: list[CategoryStatus] = []
    workers: list[WorkerStatus] = []
    demand: list[Demand] = []
    startable: int | None = None
    """How many more tasks may run at once, if the run has a limit."""
    failures: list[FailureGroup] = []
    blocked_hosts: list[str] = []
    bad_hosts: dict[str, str] = {}
    """Why each was convicted. A host stays here after its workers leave, until a task succeeds on it."""
    pool_resources: Resources = Resources()
    pool_resources_in_use: Resources = Resources()
    pool_resources_asked: list[str] = []
    """Those that a task has asked for since this manager started."""
    # The scheduler fills in the fields above, and the manager those below.
    tasks_left: int = 0
    """The program's estimate of what it has yet to submit."""
    tasks_abandoned: int = 0
    """Those that it had meant to submit, when it stopped reading their input."""
    is_total_known: bool = True
    """False while an input of unknown length is not read to its end."""
    forecast: Forecast = Forecast()
    tasks_as_clients: list[int] = []
    """Running tasks that have connected to this run as a program would, and so keep their cores."""
    factories: list[FactoryStatus] = []
    restarts: Restarts = Restarts()
    notices: list[str] = []
    times: ManagerTimes = field(default_factory=ManagerTimes)
    bytes_sent: int = 0
    bytes_received: int = 0
    transfer_s: float = 0.0
    """Summed over transfers, which may overlap."""

    @property
    def total(self) -> int:
        return self.tasks.submitted - self.tasks.cancelled_children + self.tasks_left + self.tasks_abandoned

    @property
    def is_all_done(self) -> bool:
        return self.is_total_known and self.tasks.done == self.total


def after_the_end(snapshot: Snapshot) -> Snapshot:
    """A last snapshot once its manager is gone: no worker is connected, and no task runs."""

    def stopped(tasks: TaskCounts) -> TaskCounts:
        return replace(
            tasks,
            waiting=tasks.waiting + tasks.on_workers + tasks.with_children,
            blocked=tasks.blocked - tasks.with_children,
            **dict.fromkeys(("on_workers", "running", "with_results", "with_children"), 0),
        )

    pool, none = snapshot.pool, Resources()
    pool = replace(pool, connected=0, busy=0, able=0, unusable=0, released=pool.released + pool.connected)
    return replace(
        snapshot,
        tasks=stopped(snapshot.tasks),
        pool=replace(pool, total=none, in_use=none, smallest=none, largest=none),
        categories=[replace(each, tasks=stopped(each.tasks), workers_able=0) for each in snapshot.categories],
        workers=[
            replace(each, state=each.state if each.state == "quarantined" else "gone", in_use=none, running=0)
            for each in snapshot.workers
        ],
        demand=[],
        forecast=snapshot.forecast if snapshot.run.ended_at else Forecast(),
        pool_resources_in_use=none,
    )


TaskState = Literal["blocked", "waiting", "queued", "running", "returning", "held"]


class TaskStatus(Struct, kw_only=True, omit_defaults=True, gc=False):
    """An unfinished task."""

    id: int
    category: str
    state: TaskState
    command: str = ""
    label: str = ""
    priority: float = 0.0
    attempt: int = 0
    worker: str = ""
    allocation: Allocation | None = None
    parent: int | None = None
    """The task that submitted it."""
    hosts: tuple[str, ...] = ()
    """Of an attempt on several nodes."""
    since: float = 0.0
    why: str = ""
    """Why it is not running yet."""
    report: str = ""
    """The latest that its current attempt has made."""


Ending = Literal["unfinished", "succeeded", "failed", "cancelled"]


class TaskTally(Struct):
    """Unlike `TaskCounts`, it spans a run's managers, and counts a task once however often it was resumed."""

    counts: dict[Ending, int] = {}
    failed: list[int] = []
    """The first few."""
    is_damaged: bool = False
    """The journal is, so it may lack some tasks."""


class KeyedTask(Struct):
    id: int
    category: str
    is_function: bool
