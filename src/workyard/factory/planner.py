"""Turn demand into jobs. No I/O, and no clock.

The waiting tasks are packed, largest first, into the room that exists or is on its way: the free part of
each worker, other factories' queued jobs, then this factory's, oldest first. Tasks left over become new
jobs, shaped to fit them. A queued job that received no task is surplus.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from workyard.factory.settings import FactorySettings
from workyard.factory.sizes import UNLIMITED, JobShape, Site
from workyard.model.resources import ALL, KINDS, Resources, combine
from workyard.model.units import count, show_duration

DEFAULT_MAX_WORKERS = 10
DEFAULT_CORES = 4
WORKER_MEMORY_MB = 256
DEFAULT_TIME_S = 4 * 3600.0
# A worker is replaced no sooner than in this part of its life.
LAST_PART = 0.1
# Short tasks get enough slots to clear them in this long, and not a slot each.
CLEAR_WITHIN_S = 10.0


@dataclass(frozen=True)
class Workload:
    """Waiting tasks of one shape. A halted category's tasks are not among them."""

    size: Resources
    waiting: int
    running: int = 0
    features: frozenset[str] = frozenset()
    run_s: float | None = None
    category: str = ""
    whole: bool = False  # each takes a whole worker, of at least `size`
    python: str = ""
    least: Resources | None = None  # what was stated, where some of `size` is a guess
    unfit: str = ""  # why no connected worker can take them
    never_met: bool = False  # as in Demand
    nodes: int = 1

    def __str__(self) -> str:
        tasks = count(self.waiting, "task") + (f" of {self.category}" if self.category else "")
        return f"{tasks} ({self.needs})"

    @property
    def needs(self) -> str:
        return str(JobShape(self.size, nodes=self.nodes)) or "a whole worker"

    def slots(self, clear_within_s: float, queue_delay_s: float) -> int:
        if self.run_s is None or not clear_within_s:
            return self.waiting
        if self.run_s >= clear_within_s:
            # Some will start where others end, before a new job could.
            soon = self.running * min(queue_delay_s, clear_within_s / 2) / self.run_s
            return max(0, self.waiting - int(soon))
        enough = max(1, math.ceil(self.waiting * self.run_s / clear_within_s))
        return min(self.waiting, max(0, enough - self.running))


@dataclass
class Supply:
    """A worker or a queued job. `size` is None for an adopted job, which is taken to be what is wanted."""

    size: Resources | None
    free: Resources | None
    features: frozenset[str] = frozenset()
    left_s: float = math.inf
    job: str | None = None  # set if this factory's
    queued: bool = False
    rival: bool = False  # another factory's, on the same kind of back end
    python: str | None = None  # None if not known yet
    group: str = ""

    def suits(self, workload: Workload) -> bool:
        if workload.never_met and not (self.queued or self.job):
            return False  # Another's worker. One of this factory's shows that more of them would not help.
        if workload.python and self.python not in (None, workload.python):
            return False
        return workload.features <= self.features and (self.size is None or workload.size.fits(self.size))


@dataclass
class JobPlan:
    submit: Counter[JobShape] = field(default_factory=Counter)
    surplus: list[str] = field(default_factory=list)
    retire: list[str] = field(default_factory=list)
    unfit: dict[Workload, str] = field(default_factory=dict)
    needed: int = 0
    """The jobs that it has work for or must keep, with those that it would add."""
    kept: int = 0
    """Places under the limit on workers, for a job of several nodes that does not fit under it yet."""

    @property
    def workers(self) -> int:
        return sum(request.nodes * number for request, number in self.submit.items()) + self.kept


class Planner:
    def __init__(self, settings: FactorySettings, site: Site, enlargeable: Sequence[str] = ()) -> None:
        self.settings = settings
        is_named = any(option.startswith("--group") for option in settings.worker_options)
        self.site = site._replace(one_group=True) if is_named and site.most_nodes == 1 else site
        self.enlargeable = enlargeable
        self.features = frozenset(settings.features)
        self.time_s = settings.time or (min(DEFAULT_TIME_S, site.time_s) if site.timed else math.inf)

    @property
    def max_workers(self) -> int:
        usual = max(self.site.max_workers or DEFAULT_MAX_WORKERS, self.settings.min_workers)
        return usual if self.settings.max_workers is None else self.settings.max_workers

    def lengthen(self, too_short_s: float) -> bool:
        """A task outlasted a whole job. Ask for longer ones, unless the length is not ours to choose."""
        if self.settings.time or too_short_s >= self.site.time_s:
            return False
        self.time_s = max(self.time_s, min(4 * too_short_s, self.site.time_s))
        return True

    def largest(self) -> Resources:
        """As `FactoryStatus.largest`."""
        most = {name: max(node.get(name) for node in self.site.nodes) for name in self.enlargeable}
        return Resources.of(
            {
                name: ALL if mb == UNLIMITED.get(name) else mb - WORKER_MEMORY_MB
                for name, mb in most.items()
                if name not in self.settings.size.amounts
            }
        )

    def plan(
        self,
        workloads: Sequence[Workload],
        supplies: Sequence[Supply],
        queue_delay_s: float = 0.0,
        clear_within_s: float = CLEAR_WITHIN_S,
        startable: int | None = None,
    ) -> JobPlan:
        """`supplies` has this factory's queued jobs oldest first. Their `free` is used up here."""
        plan = JobPlan()
        # A worker that will be gone by the time a new job could start is replaced now.
        lead_s = min(queue_delay_s, self.time_s * LAST_PART)
        lasting = [supply for supply in supplies if supply.left_s > lead_s]
        lasting.sort(key=lambda supply: (supply.queued, supply.job is not None))
        ours = [supply for supply in lasting if supply.job is not None]
        may_queue = self.settings.max_queued - sum(supply.queued for supply in ours)
        workloads = [self._cut_down(self._as_held(workload)) for workload in workloads]
        # In a large pool most workers are full, and need not be looked at once for each shape.
        least_cores = min((workload.size.cores for workload in workloads), default=0)
        open_supplies = lasting
        rivals = [supply for supply in lasting if supply.rival]
        used: set[str | None] = set()
        allowed, left_over = ALL if startable is None else startable, []
        hardest_first = sorted(
            workloads,
            key=lambda w: (w.nodes, w.size.gpus, len(w.size.named), w.whole, len(w.features), w.size),
            reverse=True,
        )
        for workload in hardest_first:
            open_supplies = [
                supply for supply in open_supplies if supply.free is None or supply.free.cores >= least_cores
            ]
            wanted = min(allowed, workload.slots(clear_within_s, queue_delay_s))
            if workload.nodes > 1:
                self._plan_nodes(plan, workload, wanted, lasting, used, may_queue)
                allowed -= wanted * (workload not in plan.unfit)
                continue
            slots = self._pack(workload, wanted, self._in_order(open_supplies, workload, used), used)
            if slots and (reason := self._why_unfit(workload)):
                plan.unfit[workload] = reason
                continue
            allowed -= wanted
            most = min(
                may_queue, self.max_workers - len(ours) - sum(supply.suits(workload) for supply in rivals)
            )
            while slots and plan.workers < most:
                request = self.request_for(workload, slots)
                plan.submit[request] += 1
                open_supplies.append(Supply(request.size, request.size, self.features, queued=True))
                slots = self._pack(workload, slots, open_supplies[-1:], used)
            left_over += [workload] * bool(slots)
        self._keep_minimum(plan, ours, used, may_queue, len(rivals))
        plan.retire += self._replaced(supplies, lead_s)
        if self.enlargeable and len(ours) >= self.max_workers:
            plan.retire += _in_the_way(ours, used, left_over)
        return plan

    def _in_order(self, supplies: list[Supply], workload: Workload, used: set[str | None]) -> list[Supply]:
        """A queued job comes last if it has a kind of resource that these tasks do not need."""
        needed = {*workload.size.amounts, *self.settings.size.amounts, "cores"}

        def is_for_others(supply: Supply) -> bool:
            is_unclaimed = supply.queued and supply.job is not None and supply.job not in used
            return is_unclaimed and supply.size is not None and not needed >= supply.size.amounts.keys()

        return sorted(supplies, key=is_for_others)

    def _plan_nodes(
        self,
        plan: JobPlan,
        workload: Workload,
        slots: int,
        supplies: list[Supply],
        used: set[str | None],
        may_queue: int,
    ) -> None:
        """Give tasks on several nodes to groups of free workers, and ask for a job for each that is left."""
        nodes, groups = workload.nodes, defaultdict(list)
        for supply in supplies:
            if supply.group and supply.suits(workload) and supply.left_s >= (workload.run_s or 0):
                groups[supply.group].append(supply)
        for group in groups.values():
            free = [supply for supply in group if supply.free == supply.size]
            slots -= (taken := min(slots, len(free) // nodes))
            for supply in free[: taken * nodes]:
                supply.free = Resources()
                used.add(supply.job)
        can_gather = any(len(group) >= nodes for group in groups.values())
        if slots and (reason := self._why_unfit(workload)):
            plan.unfit |= {} if can_gather else {workload: reason}
            return
        ours = [supply for supply in supplies if supply.job]
        request = self.request_for(replace(workload, whole=True), 1)
        room = max(nodes, self.max_workers) - len(ours) - plan.workers
        if self.site.one_group:
            lacking = slots * nodes - sum(s.free == s.size for s in ours if s.suits(workload))
            number = min(lacking, room)
        else:
            request, number = request._replace(nodes=nodes), min(slots, room // nodes)
        if (number := min(number, may_queue - plan.submit.total())) > 0:
            plan.submit[request] += number
        elif slots and room < nodes and not (can_gather or plan.kept or self.site.one_group):
            # Otherwise jobs of one node could fill the limit for as long as there is other work.
            single = [
                s.job for s in ours if s.job and not s.queued and sum(o.job == s.job for o in ours) == 1
            ]
            plan.kept = nodes
            plan.retire += single[: nodes - room]

    def _as_held(self, workload: Workload) -> Workload:
        """A fraction of an item takes all of it."""
        return replace(workload, size=Resources.of(workload.size.rounded_up(self.settings.items)))

    def _cut_down(self, workload: Workload) -> Workload:
        """A guess that is more than any job can have becomes all that one can, as it does on a worker."""
        least = workload.least
        if least is None or any(workload.size.fits(node) for node in self._ceilings()):
            return workload
        sizes = [combine(min, (node, workload.size)) for node in self._ceilings() if least.fits(node)]
        return replace(workload, size=max(sizes, default=workload.size))

    def _pack(self, workload: Workload, slots: int, supplies: Sequence[Supply], used: set[str | None]) -> int:
        """Give tasks to rooms, and return how many are left."""
        for supply in supplies:
            if not slots:
                break
            if not supply.suits(workload) or supply.left_s < (workload.run_s or 0):
                continue
            if supply.free is None:
                if self._why_unfit(workload):
                    continue
                supply.size = supply.free = self.request_for(workload, slots).size
            fitting = (
                int(supply.free == supply.size != Resources())
                if workload.whole
                else workload.size.count_in(supply.free)
            )
            if workload.size.gpus % 1 and supply.size:
                # What is left over on several devices adds up to no task.
                gpus = Resources(gpus=workload.size.gpus)
                held = math.ceil(round((supply.size.gpus - supply.free.gpus) / gpus.gpus, 4))
                fitting = max(0, min(fitting, gpus.count_in(supply.size) - held))
            if taken := min(slots, fitting):
                supply.free = Resources() if workload.whole else supply.free.minus(workload.size, taken)
                slots -= taken
                used.add(supply.job)
        return slots

    def _keep_minimum(
        self, plan: JobPlan, ours: list[Supply], used: set[str | None], may_queue: int, rivals: int
    ) -> None:
        spare = [
            supply.job for supply in reversed(ours) if supply.queued and supply.job and supply.job not in used
        ]
        over = len(ours) + plan.workers - max(0, self.settings.min_workers - rivals)
        plan.surplus = spare[: max(0, over)]
        if (short := min(-over, may_queue - plan.submit.total())) > 0:
            plan.submit[self.standard_request()] += short
        in_use = sum(supply.job in used or supply.free != supply.size for supply in ours)
        plan.needed = max(in_use + plan.submit.total(), self.settings.min_workers - rivals)

    def _replaced(self, supplies: Sequence[Supply], lead_s: float) -> list[str]:
        """Old workers whose replacements have arrived, and so put the pool over its limit."""
        working = sorted(
            (supply.left_s, supply.job) for supply in supplies if supply.job and not supply.queued
        )
        return [job for left_s, job in working[: max(0, len(working) - self.max_workers)] if left_s <= lead_s]

    def standard_request(self) -> JobShape:
        """The job for plenty of tasks of one core."""
        return self.request_for(Workload(Resources(cores=1), DEFAULT_CORES), DEFAULT_CORES)

    def request_for(self, workload: Workload, slots: int) -> JobShape:
        """What the user fixed stays. The rest is sized for as many of these tasks as suit one job."""
        task, fixed = workload.size, self.settings.size
        largest = max(self._ceilings(), key=task.count_in)
        if task.gpus:
            usual = slots if fixed.gpus else Resources(gpus=task.gpus).count_in(Resources(gpus=1))
        else:
            usual = slots if fixed.cores else Resources(task.cores or 1).count_in(Resources(DEFAULT_CORES))
        together = 1 if workload.whole else max(1, min(slots, task.count_in(largest), usual))
        sized = {name: math.ceil(amount) for name, amount in task.scaled(together).amounts.items()}
        if task.memory_mb:
            sized["memory"] = min(sized["memory"] + WORKER_MEMORY_MB, largest.memory_mb)
        if self.site.whole_nodes and (nodes := list(filter(task.fits, self._ceilings()))):
            sized = _filled(min(nodes, key=lambda node: (node.gpus, node)), task)
        size = Resources.of({"cores": 1, **sized, **fixed.amounts})
        # In whole hours, so that a drifting estimate does not split one array into many.
        roomy_s = math.ceil(2 * (workload.run_s or 0) / 3600) * 3600
        return JobShape(size, self.settings.time or min(max(self.time_s, roomy_s), self.site.time_s))

    def _ceilings(self) -> list[Resources]:
        """The largest worker on each kind of node. The batch system is the judge of what the user fixed."""
        fixed = self.settings.size.amounts
        return [Resources.of({**dict(UNLIMITED.named), **node.amounts, **fixed}) for node in self.site.nodes]

    def _why_unfit(self, workload: Workload) -> str:
        if missing := sorted(workload.features - self.features):
            return f"its workers lack the feature {missing[0]!r}"
        if workload.nodes > 1 and (reason := self._why_too_many(workload.nodes)):
            return reason
        if not any(workload.size.fits(node) for node in self._ceilings()):
            fixed = self.settings.size.amounts
            if lacking := [
                name for name, _ in workload.size.named if name not in fixed and name not in KINDS
            ]:
                return f"its workers offer no {lacking[0]}"
            if short := [
                f"{name}={given}" for name, given in fixed.items() if given < workload.size.get(name)
            ]:
                return f"its workers have {', '.join(short)}"
            return f"no node{self.site.place} is that large"
        longest_s = self.settings.time or self.site.time_s
        if workload.run_s is not None and workload.run_s > longest_s:
            return f"they take {show_duration(workload.run_s)}, and a job lasts {show_duration(longest_s)}"
        return ""

    def _why_too_many(self, nodes: int) -> str:
        if self.settings.max_workers is not None and nodes > self.max_workers:
            return f"it has {count(self.max_workers, 'worker')} at most"
        if self.site.one_group or nodes <= self.site.most_nodes:
            return ""
        if self.site.place:
            return f"no job{self.site.place} can have more than {count(int(self.site.most_nodes), 'node')}"
        return "only its Slurm jobs have several nodes; elsewhere, use --on allocation inside such a job"


def _in_the_way(ours: list[Supply], used: set[str | None], left_over: list[Workload]) -> list[str]:
    """Idle workers that are too small for the tasks that wait, and so only keep a larger job out."""
    return [
        supply.job
        for supply in ours
        if supply.job and supply.size and supply.free == supply.size and not supply.queued
        if supply.job not in used and any(not workload.size.fits(supply.size) for workload in left_over)
    ]


def _filled(node: Resources, task: Resources) -> dict[str, int]:
    """All of the node's cores, and all that it is known to have of whatever else the task needs."""
    needs = task.scaled(min(task.count_in(node), int(node.cores))).amounts
    known = {name: has for name, has in node.amounts.items() if has < UNLIMITED.get(name)}
    return {name: math.ceil(known.get(name, need)) for name, need in {"cores": 1, **needs}.items()}
