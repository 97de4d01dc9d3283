"""Everything that the scheduler knows. The other modules are functions of it."""

import math
from random import Random

from workyard.model.policy import Policy
from workyard.model.survey import survey_for
from workyard.model.task import Parent, Place, Spec, show_id
from workyard.scheduler.actions import Actions
from workyard.scheduler.backlog import Backlog, Shape
from workyard.scheduler.category import BreakerState, Category, Standing
from workyard.scheduler.job import Job, Past
from workyard.scheduler.lane import Lane
from workyard.scheduler.lineage import Lineage
from workyard.scheduler.needs import Ask, larger
from workyard.scheduler.pool import Pool
from workyard.scheduler.timers import Timers
from workyard.scheduler.worker import Worker


class State:
    def __init__(self, policy: Policy, name: str, seed: int, silence_s: float) -> None:
        self.policy = policy
        self.name = name
        self.silence_s = silence_s
        self.random = Random(seed)
        self.now = 0.0
        self.actions = Actions()
        self.timers = Timers()
        self.pool = Pool()
        self.backlog = Backlog()
        self.lineage = Lineage()
        self.categories: dict[str, Category] = {}
        self.jobs: dict[int, Job] = {}
        self.dependants: dict[int, list[tuple[Job, Parent]]] = {}
        self.awaited: dict[str, dict[int, Job]] = {}
        """Restored tasks, by the worker that has yet to return."""
        self.grants = 0
        self.on_workers = 0
        self.with_results = 0
        """Those of them that have ended, and so do not count towards `max_running`."""
        self.gathered = False
        """Whether `wait_for_workers` has been met."""
        self.full_pass_at = self.woken_for = 0.0
        """When dispatch next looks at every shape, and the last such time for which it set a timer."""
        self.starving: dict[Shape, None] = {}
        """Shapes that have workers reserved."""
        self.flowing: dict[Worker, None] = {}
        """Workers that ended or began short tasks since the last step."""
        self.prefetching: dict[Worker, None] = {}
        self.lowest_prefetched = math.inf
        """No prefetched task has a lower priority."""
        self.overtake_at = 0.0
        self.to_review: dict[int, Standing] = {}
        self.troubled: dict[Category, None] = {}
        """Categories with doubts or a tripped breaker, in which something has ended since the last step."""
        self.draining: dict[Worker, None] = {}
        self.notices_left: dict[str, int] = {}
        self.said: set[object] = set()
        self._last: tuple[Spec, Lane] | None = None

    def category(self, name: str) -> Category:
        category = self.categories.get(name)
        if category is None:
            category = self.categories[name] = Category(name)
        return category

    def attempt(self, worker: str, task_id: int, attempt: int) -> Job | None:
        """The task, if that is its current attempt and is on that worker."""
        job = self.jobs.get(task_id)
        is_there = job and job.grant and job.grant.worker.name == worker and job.task.attempt == attempt
        return job if is_there else None

    def lane(self, spec: Spec, past: Past | None = None) -> Lane:
        if past is None and self._last is not None and self._last[0] is spec:
            return self._last[1]
        category = self.category(spec.category)
        category.is_chosen |= spec.category_is_chosen
        ask = _ask(spec, past)
        lane = category.lanes.get(ask)
        if lane is None:
            if len(category.lanes) >= category.prune_at:
                category.lanes = {
                    a: old for a, old in category.lanes.items() if old.waiting or old.on_workers
                }
                category.prune_at = 2 * len(category.lanes) + 32
                self._last = None
            shape = self.backlog.shape(category.need(ask, self.policy))
            lane = category.lanes[ask] = Lane(category, ask, shape)
            category.request = larger(category.request, spec.request)
        if past is None:
            self._last = (spec, lane)
        return lane

    def reshape(self, category: Category) -> None:
        """Take note of a change in what the category's tasks need."""
        for lane in category.lanes.values():
            self.backlog.move(lane, category.need(lane.ask, self.policy))

    def allowance(self, category: Category) -> float:
        """How many more of its tasks may be sent."""
        most = category.policy.max_running
        counts = category.counts
        return math.inf if most is None else most - counts.on_workers + counts.with_results

    def gate(self, category: Category) -> None:
        """Take note of a change in the category's allowance."""
        category.limited = category.state != "open" or category.policy.max_running is not None
        paused = self.allowance(category) <= 0
        if paused != category.paused:
            category.paused = paused
            self.reshape(category)

    def set_breaker(self, category: Category, new: BreakerState) -> None:
        assert new != "halted" or category.state != "open", f"{category.name} was never probed"
        category.state = new
        self.gate(category)
        self.reshape(category)

    def say(self, topic: str, text: str) -> None:
        """Tell the user, but not thousands of times over on one topic."""
        left = self.notices_left[topic] = self.notices_left.get(topic, 21) - 1
        if left > 0:
            self.actions.notices.append(text)
        elif left == 0:
            self.actions.notices.append(
                f"more {topic} are not shown\n  next: workyard doctor {self.name}".strip()
            )

    def say_once(self, gist: object, text: str) -> None:
        if gist not in self.said:
            self.said.add(gist)
            self.say("differences between workers", text)

    def hint(self, task_id: int) -> str:
        return f"\n  next: workyard explain {self.name} {show_id(task_id)}" if self.name else ""


def _ask(spec: Spec, past: Past | None) -> Ask:
    site = (survey_for(spec), spec.place is Place.ORIGIN)
    fixed = (spec.request, spec.features, spec.python, spec.whole_worker, spec.enforce, *site)
    if past is None:
        return Ask(*fixed, spec.expected_s, spec.retry_on_loss)
    # A task that may be what kills workers runs unqueued, so that the right one is charged.
    prefetch = spec.retry_on_loss and not past.losses and past.stranded < 2 and not past.is_probe
    avoid = past.unstaged_on | {past.shunned_host} if past.shunned_host else past.unstaged_on
    return Ask(
        *fixed,
        max(spec.expected_s, past.needs_s),
        prefetch,
        past.grown,
        past.floor,
        avoid,
        past.near,
        past.is_probe,
    )
