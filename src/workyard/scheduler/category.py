"""What is known about one kind of task, and about each worker's record with it."""

from __future__ import annotations

import math
from collections import Counter, deque
from enum import Enum, auto
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field
from msgspec.structs import astuple

from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.result import Result
from workyard.model.status import FailureGroup, TaskCounts
from workyard.model.task import Allocation, Request, Resources
from workyard.scheduler.job import Job
from workyard.scheduler.needs import UNSTATED, Ask, Kind, Need, filled, larger
from workyard.scheduler.sizing import Sizes

if TYPE_CHECKING:
    from workyard.scheduler.lane import Lane
    from workyard.scheduler.worker import Grant, Worker

DEFAULT_POLICY = CategoryPolicy()
PROBES_TO_HALT = 13
"""Of each kind of task. Spread evenly, so many leave out no tenth of a queue."""

BreakerState = Literal["open", "probing", "halted"]


class Streak(Struct, eq=False):
    """A worker's failures in a category, since the last success of a task that it was sent after them."""

    grant: int
    task: int
    """The first failure, and the number of its grant."""
    began_at: float
    successes_before: int
    failures_before: int
    discounted_before: int
    """These three are the category's, when the streak began."""
    length: int = 0
    lanes: Counter[Lane] = field(default_factory=Counter)
    """How many of the failures came from each."""
    grants: int = 0
    last_grant: int = -1
    overtakers: tuple[int, ...] = ()
    """The grants of successes that were passed over, since they may have started before the first failure."""
    probing_after: int = 0
    """Later grants than this one are probes."""
    probes: int = 0
    sampled_at: float = math.inf
    """The number of the grant by which a few probes had failed."""
    first_control: float = math.inf
    """The number of the first later grant in which a peer was seen to succeed."""
    total_s: float = 0.0
    slowest_s: float = 0.0
    summary: str = ""
    held: dict[int, tuple[Job, Result]] = {}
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
    """Its streak is long, or it was convicted and has not succeeded since. It is no yardstick for others."""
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
        assert trust in _NEXT_TRUST[self.trust], f"{self.worker.name} cannot go from {self.trust} to {trust}"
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
    oldest: Grant | None = None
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
        self.policy = DEFAULT_POLICY
        self.counts = TaskCounts()
        self.lanes: dict[Ask, Lane] = {}
        self.prune_at = 32
        self.request = Resources()
        self.allocation: Allocation | None = None
        """The latest that was given to a first attempt."""
        self.enlarged = 0
        self.sizes: Sizes | None = None
        self.paused = False
        """It has as many tasks out as it may, so its lanes are out of the backlog."""
        self.limited = False
        """Whether it can be paused."""
        self.warned: set[str] = set()

        self.successes = 0
        """Attempts, as are `failures`. Reused results are not among them."""
        self.pace_s = math.inf
        """The mean run time of recent attempts."""
        self.shortest_s = math.inf
        self.least_s = self.typical_s = 0.0
        """What its successes say about wall time, in coarse steps."""
        self.sweeping = False

        self.standings: dict[Worker, Standing] = {}
        self.failures = 0
        self.discounted = 0
        self.convicted_failures = 0
        self.streaks = 0
        self.honest_failures = 0
        """Those in streaks that a success ended."""
        self.latest_success = -1
        """The highest number of a grant that gave one."""
        self.succeeded_at = -math.inf
        self.worker_errors: set[str] = set()
        """The likenesses of the errors for which workers were convicted."""
        self.trusted_out = 0
        """Tasks on workers that are not doubted."""
        self.in_doubt: dict[Worker, Standing] = {}
        """Those with held failures or a restriction."""
        self.is_set_apart = False
        """Some worker may be refused its tasks, so its lanes share no shape with other categories."""
        self.oldest_attempt: Grant | None = None
        """The oldest attempt on a worker that is not doubted, when last looked for."""
        self.prospect: tuple[Worker | None, int, float] = (None, -1, 0.0)
        """A worker that could run it; or none, as of a count of pool changes and until a time."""

        self.state: BreakerState = "open"
        self.failure_run: FailureRun | None = None
        self.false_alarms = 0
        self.retrying: dict[Job, None] = {}
        """The unfinished tasks that have been granted a retry. No halt stops them."""
        self.halt_message = ""
        self.groups: dict[tuple[str, str], tuple[FailureGroup, set[str]]] = {}

    def halts(self, job: Job) -> bool:
        """Whether the breaker has given up on tasks of this one's kind."""
        if self.state != "halted" or self.failure_run is None or job in self.retrying:
            return False
        return self.failure_run.probes_failed[job.lane.ask.kind] >= PROBES_TO_HALT

    def mean_s(self) -> float | None:
        return self.counts.good_run_s / self.successes if self.successes else None

    def need(self, ask: Ask, policy: Policy) -> Need:
        request, guess = (self.sizes or _NO_SIZES).complete(ask, self.policy)
        limits = filled(ask.request, self.policy.most) if ask.enforce else UNSTATED
        return Need(
            request=request,
            guess=guess,
            least=Request(*astuple(larger(self.policy.least, ask.floor))),
            limits=Request(None, limits.memory_mb, limits.disk_mb),
            features=ask.features,
            python=ask.python,
            whole_worker=ask.whole_worker,
            survey=ask.survey,
            in_origin=ask.in_origin,
            proportional=policy.proportional,
            whole_shares=policy.whole_shares,
            least_s=ask.expected_s or self.least_s,
            typical_s=0.0 if ask.expected_s else self.typical_s,
            avoid=ask.avoid,
            near=ask.near,
            category=self.name if self.is_set_apart else None,
        )

    def learn_wall_time(self, each_s: float) -> bool:
        """Whether the coarse figures have changed."""
        self.shortest_s = min(self.shortest_s, each_s)
        learned = (coarse_s(self.shortest_s), coarse_s(self.counts.good_run_s / self.successes))
        changed = learned != (self.least_s, self.typical_s)
        self.least_s, self.typical_s = learned
        return changed


def coarse_s(seconds: float) -> float:
    """Rounded down by at most a tenth; zero if under a second."""
    return float(1.1 ** math.floor(math.log(seconds, 1.1))) if seconds >= 1 else 0.0


_NO_SIZES = Sizes()
