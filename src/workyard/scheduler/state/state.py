"""The whole state of a run, and the few changes that touch several of its parts."""

import math
from random import Random

from msgspec.structs import replace

from workyard.model.errors import SayOnce
from workyard.model.policy import Policy
from workyard.model.records import Lingering
from workyard.model.resources import Request, Resources, larger
from workyard.model.result import Result
from workyard.model.survey import survey_for
from workyard.model.task import Parent, Place, Spec, show_id
from workyard.scheduler.actions import Actions
from workyard.scheduler.sizing.requirements import Stated
from workyard.scheduler.state.backlog import Backlog
from workyard.scheduler.state.entities import (
    AttemptHistory,
    BreakerState,
    Category,
    Family,
    Gathering,
    Shape,
    Standing,
    TaskQueue,
    TaskRecord,
    Worker,
)
from workyard.scheduler.state.pool import WorkerPool
from workyard.scheduler.state.pool_resources import KILL_S, PoolResources
from workyard.scheduler.state.temporaries import TemporaryTable
from workyard.scheduler.state.timers import Timers

_RECENT_SPECS = 128


class State:
    def __init__(self, policy: Policy, name: str, seed: int, silence_s: float) -> None:
        self.policy = policy
        self.name = name
        self.silence_s = silence_s
        self.random = Random(seed)
        self.now = 0.0
        self.actions = Actions()
        self.timers = Timers()
        self.pool = WorkerPool()
        self.pool_resources = PoolResources(policy.pool_resources, self.timers, silence_s)
        self.backlog = Backlog()
        self.temporaries = TemporaryTable()
        self.categories: dict[str, Category] = {}
        self.records: dict[int, TaskRecord] = {}
        self.dependants: dict[int, list[tuple[TaskRecord, Parent]]] = {}
        self.tentative: dict[int, Result | None] = {}
        """Ended attempts that may yet be taken back, with their results if their workers have confirmed."""
        self.rests_on: dict[int, set[int]] = {}
        """By task, the tentative parents that no longer block it. See `tasks.early_starts`."""
        self.rest_over: list[int] = []
        """Tasks whose last such parent has just been settled."""
        self.revoked: list[int] = []
        """Tasks on which others may no longer rest, unless they are tentative. The next step looks."""
        self.awaited: dict[str, dict[int, TaskRecord]] = {}
        """Restored tasks, by the worker that has yet to return."""
        self.families: dict[int, Family] = {}
        """By parent."""
        self.family_of: dict[int, Family] = {}
        """By unfinished child."""
        self.orphans: list[int] = []
        """Children whose families have ended since the last step."""
        self.stalled: dict[Worker, None] = {}
        """Workers that may have nothing but tasks that wait for children."""
        self.gatherings: dict[Shape, Gathering] = {}
        self.shipments_made = 0
        self.on_workers = 0
        self.with_results = 0
        """Those of them that have ended, and so do not count towards `max_running`."""
        self.has_enough_workers = False
        """Whether `wait_for_workers` has been met."""
        self.full_pass_at = self.woken_for = 0.0
        """When dispatch next looks at every shape, and the last such time for which it set a timer."""
        self.to_top_up: dict[Worker, None] = {}
        """Workers that ended or began short tasks since the last step."""
        self.prefetching: dict[Worker, None] = {}
        self.lowest_prefetched = math.inf
        """No prefetched task has a lower priority."""
        self.overtake_at = 0.0
        self.standings_to_review: dict[int, Standing] = {}
        self.categories_to_review: dict[Category, None] = {}
        """Something has ended in them since the last step, and quarantine or the breaker must look."""
        self.in_gap: set[Category] = set()
        self.at_halt: set[Category] = set()
        self.may_halt: dict[Category, set[TaskRecord]] = {}
        """Tasks whose results, once final, would count towards a halt. See `tasks.halting`."""
        self.draining: dict[Worker, None] = {}
        self.notices_left: dict[str, int] = {}
        self.say_once = SayOnce(lambda text: self.say("differences between workers", text))
        self._recent: dict[int, tuple[Spec, TaskQueue]] = {}
        """By `id(spec)`, where the first attempts of the latest specs wait."""

    def category(self, name: str) -> Category:
        category = self.categories.get(name)
        if category is None:
            category = self.categories[name] = Category(name)
        return category

    def attempt(self, worker: str, task_id: int, attempt: int) -> TaskRecord | None:
        """The task, if that is its current attempt and is on that worker."""
        record = self.records.get(task_id)
        is_there = (
            record
            and record.shipment
            and record.shipment.worker.name == worker
            and record.task.attempt == attempt
        )
        return record if is_there else None

    def queue(self, spec: Spec, history: AttemptHistory | None = None) -> TaskQueue:
        if history is None and (recent := self._recent.get(id(spec))):
            return recent[1]
        category = self.category(spec.category)
        category.is_chosen |= spec.category_is_chosen
        stated = _stated(spec, history)
        if spec.pin or spec.request.named:
            request, pooled = self.pool_resources.split(spec.request)
            request = Request.of(request.rounded_up(["cores"] * spec.pin))
            prefetch = stated.prefetch and not pooled
            stated = replace(stated, request=request, pin=spec.pin, pooled=pooled, prefetch=prefetch)
        if spec.grace_s or spec.checkpoint:
            expected_s = stated.expected_s if not spec.checkpoint else history.needs_s if history else 0.0
            stated = replace(
                stated, expected_s=expected_s, grace_s=spec.grace_s or 0.0, checkpoint=spec.checkpoint
            )
        if spec.depth:
            stated = replace(stated, depth=spec.depth)
        if spec.nodes > 1:
            stated = replace(stated, nodes=spec.nodes, prefetch=False, near="")
        queue = category.queues.get(stated)
        if queue is None:
            if len(category.queues) >= category.prune_at:
                category.queues = {
                    a: old for a, old in category.queues.items() if old.waiting or old.on_workers
                }
                category.prune_at = 2 * len(category.queues) + 32
                self._recent.clear()
            shape = self.backlog.shape(category.requirement(stated, self.policy))
            queue = category.queues[stated] = TaskQueue(category, stated, shape)
            category.request = larger(category.request, stated.request)
        if history is None:
            if len(self._recent) >= _RECENT_SPECS:
                self._recent.clear()
            self._recent[id(spec)] = spec, queue
        return queue

    def end_family(self, parent_id: int) -> Family | None:
        if family := self.families.pop(parent_id, None):
            self.orphans += sorted(family.unfinished)
            self.actions.families_ended.append(parent_id)
        return family

    def update_shapes(self, category: Category) -> None:
        """Take note of a change in what the category's tasks need."""
        for queue in category.queues.values():
            self.backlog.move(queue, category.requirement(queue.stated, self.policy))

    def allowance(self, category: Category) -> float:
        """How many more of its tasks may be sent."""
        if category in self.in_gap or category in self.at_halt:
            return 0
        most = category.policy.max_running
        counts = category.counts
        room = math.inf if most is None else most - counts.on_workers + counts.with_results
        return min(1, room) if category.policy.start_gap_s else room

    def begin_gap(self, category: Category) -> None:
        """One of its tasks has been sent, so the next waits for `start_gap_s`."""
        self.in_gap.add(category)
        self.update_limit(category)
        self.timers.at(self.now + category.policy.start_gap_s, self._end_gap, category)

    def _end_gap(self, category: Category) -> None:
        self.in_gap.discard(category)
        self.update_limit(category)

    def update_limit(self, category: Category) -> None:
        """Take note of a change in the category's allowance."""
        policy = category.policy
        is_paced = policy.max_running is not None or bool(policy.start_gap_s or policy.halt)
        category.limited = category.state != "open" or is_paced
        paused = self.allowance(category) <= 0
        if paused != category.paused:
            category.paused = paused
            self.update_shapes(category)

    def presume_running(
        self, pooled: Resources | None, name: str, cut_off_at: float, grace_s: float = 0.0
    ) -> None:
        """An attempt is given up. If its worker is connected, it has been told to kill it."""
        if not pooled:
            return
        resources, worker = self.pool_resources, self.pool.workers.get(name)
        lingering = Lingering(
            self.now,
            name,
            pooled,
            (self.now if worker else cut_off_at) + max(resources.cut_off_s, grace_s + KILL_S),
        )
        resources.linger(lingering)
        self.actions.lingering.append(lingering)
        if worker and worker.offer.queues:
            self.actions.standby[name] = worker.is_on_standby
        elif worker:  # A stock worker answers nothing.
            resources.worker_heard(name, self.now)

    def update_standby(self, worker: Worker) -> None:
        on = bool(worker.span or worker.gathering)
        if on != worker.is_on_standby and worker.connected:
            worker.is_on_standby = self.actions.standby[worker.name] = on

    def set_breaker(self, category: Category, new: BreakerState) -> None:
        assert new != "halted" or category.state != "open", f"{category.name} was never probed"
        category.state = new
        self.update_limit(category)
        self.update_shapes(category)

    def say(self, topic: str, text: str) -> None:
        """Tell the user, but not thousands of times over on one topic."""
        left = self.notices_left[topic] = self.notices_left.get(topic, 21) - 1
        if left > 0:
            self.actions.notices.append(text)
        elif left == 0:
            self.actions.notices.append(
                f"more {topic} are not shown\n  next: workyard doctor {self.name}".strip()
            )

    def hint(self, task_id: int) -> str:
        return f"\n  next: workyard explain {self.name} {show_id(task_id)}" if self.name else ""


def _stated(spec: Spec, history: AttemptHistory | None) -> Stated:
    site = (survey_for(spec), spec.place is Place.ORIGIN)
    fixed = (spec.request, spec.features, spec.python, spec.whole_worker, spec.enforce, *site)
    if history is None:
        return Stated(*fixed, spec.expected_s, spec.retry_on_loss)
    # A task that may be what kills workers runs unqueued, so that the right one is charged.
    prefetch = spec.retry_on_loss and not history.losses and history.stranded < 2 and not history.is_probe
    avoid = history.unstaged_on | {history.shunned_host} if history.shunned_host else history.unstaged_on
    return Stated(
        *fixed,
        max(spec.expected_s, history.needs_s),
        prefetch,
        history.grown,
        history.floor,
        avoid,
        history.near,
        history.is_probe,
    )
