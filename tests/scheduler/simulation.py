"""The real scheduler, with make-believe workers, network and clock."""

import heapq
import itertools
import math
from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import astuple

from tests.scheduler import invariants
from workyard.model import steering
from workyard.model.offer import Offer
from workyard.model.policy import Policy
from workyard.model.result import Detail, Outcome, Result, Usage, failure
from workyard.model.status import RunInfo
from workyard.model.task import Extra, Parent, Request, Resources, Spec, Task
from workyard.scheduler import Scheduler, events


@dataclass(eq=False, slots=True)
class Plan:
    """What a task does when it is run, and what became of it."""

    id: int
    seconds: float
    fails: Outcome | None = None
    uses: Usage | None = None
    summary: str = "ValueError: no"
    starts: list = field(default_factory=list)
    """The time, worker and allocation of each attempt that really started."""
    result: Result | None = None
    ended_at: float | None = None

    @property
    def outcome(self):
        return self.result and self.result.outcome

    @property
    def workers(self):
        return [worker for _, worker, _ in self.starts]

    @property
    def started_at(self):
        return self.starts[-1][0]

    @property
    def allocation(self):
        return self.starts[-1][2]


class SimulatedWorker:
    """Starts what it is sent in order, as room comes free."""

    def __init__(self, sim, offer, delay_s, fails_in_s):
        self.sim, self.offer, self.name, self.delay_s = sim, offer, offer.worker, delay_s
        self.fails_in_s = fails_in_s
        """Set if it is broken: every task fails, after this long."""
        self.fails_with = Outcome.EXIT
        self.slowness = 1
        self.free = list(astuple(offer.resources))
        self.queue, self.running, self.unacknowledged = deque(), {}, {}
        self.outbox = []
        self.link = object()
        self.alive = True
        self.busy_core_s = 0.0

    def __repr__(self):
        return self.name

    def tell(self, call, *arguments):
        """Send a message either way. It is lost if the connection ends first."""
        link = self.link
        self.sim.after(self.delay_s, lambda: link and link is self.link and call(*arguments))

    def receive(self, attempts):
        self.queue.extend(attempts)
        self._start()

    def _start(self):
        while self.queue:
            plan, _, allocation = attempt = self.queue[0]
            left = [has - wants for has, wants in zip(self.free, astuple(allocation), strict=False)]
            if min(left) < 0:
                return
            self.queue.popleft()
            self.free = left
            plan.starts.append((self.sim.now, self, allocation))
            self.running[plan.id] = entry = (*attempt, self.sim.now)
            result = self._outcome(*attempt)
            self.sim.after(result.run_s, self._end, entry, result)
            if result.run_s > 0.1 and self.sim.reports_running:
                self.sim.after(0.1, self._report_running, entry)

    def _outcome(self, plan, attempt, allocation):
        if self.fails_in_s is not None:
            return failure(plan.id, attempt, self.fails_with, "libcuda.so: not found", self.fails_in_s)
        run_s = plan.seconds * self.slowness
        if plan.uses and (most_mb := self._memory_for(plan, allocation)) < plan.uses.memory_mb:
            result = failure(plan.id, attempt, Outcome.MEMORY, f"it took {most_mb + 1} MB", run_s / 2)
            result.detail.usage = Usage(memory_mb=most_mb + 1)
            return result
        if plan.fails:
            return failure(plan.id, attempt, plan.fails, plan.summary, run_s)
        return Result(plan.id, attempt, run_s, b"value", plan.uses and Detail(usage=plan.uses))

    def _memory_for(self, plan, allocation):
        """A task may use more than it was allocated, unless that is a limit or the worker runs short."""
        others = (other for other, *_ in self.running.values() if other is not plan and other.uses)
        spare_mb = self.offer.resources.memory_mb - sum(other.uses.memory_mb for other in others)
        return allocation.memory_limit_mb or max(allocation.memory_mb, spare_mb)

    def _report_running(self, entry):
        if self.running.get(entry[0].id) is entry:
            self.tell(lambda: self.sim.tell(events.AttemptsRunning(self.name, {entry[0].id: 0.1})))

    def _stop(self, task_id):
        _, _, allocation, began = self.running.pop(task_id)
        self.free = [has + held for has, held in zip(self.free, astuple(allocation), strict=False)]
        self.busy_core_s += (self.sim.now - began) * allocation.cores

    def _end(self, entry, result):
        if self.running.get(result.id) is entry:
            self._stop(result.id)
            self.send([result])
            self._start()

    def send(self, results):
        self.unacknowledged.update((result.id, result) for result in results)
        self.tell(self._arrive, results)

    def _arrive(self, results):
        sim = self.sim
        for result in results:
            if self.unacknowledged.get(result.id) is result:
                del self.unacknowledged[result.id]
        if sim.output_s and len(results) == 1 and results[0].outcome is Outcome.SUCCESS:
            sim.tell(events.AttemptReturning(self.name, results[0].id, results[0].attempt))
            sim.after(sim.output_s, lambda: sim.tell(events.AttemptsEnded(self.name, results)))
        else:
            sim.tell(events.AttemptsEnded(self.name, results))

    def kill(self, ids):
        ids = set(ids)
        self.queue = deque(attempt for attempt in self.queue if attempt[0].id not in ids)
        for task_id in ids:
            self.unacknowledged.pop(task_id, None)
            if task_id in self.running:
                self._stop(task_id)
        self._start()

    def recall(self, ids):
        ids = set(ids)
        back = [failure(plan.id, n, Outcome.RETURNED, "") for plan, n, _ in self.queue if plan.id in ids]
        self.queue = deque(attempt for attempt in self.queue if attempt[0].id not in ids)
        self.send(back)
        self._start()

    def held(self):
        attempts = {plan.id: attempt for plan, attempt, *_ in (*self.running.values(), *self.queue)}
        return attempts | {result.id: result.attempt for result in self.unacknowledged.values()}


class Simulation:
    """With `checked`, the invariants are checked after every event."""

    def __init__(self, policy=None, seed=0, checked=True):
        self.scheduler = Scheduler(policy or Policy(), name="sim", seed=seed)
        self.checked = checked
        self.now = 0.0
        self.output_s = 0.0
        """How long the outputs of a success take to arrive."""
        self.reports_running = True
        self.turn_s = 0.0
        """Events this close together share a step, as they would share a turn of the manager's loop."""
        self.plans, self.workers = {}, {}
        self.notices, self.retried, self.held, self.dismissed = [], [], [], []
        self.on_result = None
        self._events, self._order, self._specs = [], itertools.count(), itertools.count(1)

    def after(self, delay_s, call, *arguments):
        heapq.heappush(self._events, (self.now + delay_s, next(self._order), call, arguments))

    def tell(self, event):
        return self.scheduler.handle(event, self.now)

    def add_worker(
        self, cores=1, memory_mb=8000, disk_mb=8000, gpus=0, *, away_s=2e-4, fails_in_s=None, **offer
    ):
        """`away_s` is the round trip."""
        name = f"w{len(self.workers) + 1}"
        offer.setdefault("host", f"node{len(self.workers) + 1}")
        offer = Offer(worker=name, resources=Resources(cores, memory_mb, disk_mb, gpus), **offer)
        worker = self.workers[name] = SimulatedWorker(self, offer, away_s / 2, fails_in_s)
        self.tell(events.WorkerJoined(offer, "", {}))
        if offer.time_left_s is not None:
            self.after(offer.time_left_s, self.evict, worker)
        self.step()
        return worker

    def add_workers(self, number, *size, **options):
        return [self.add_worker(*size, **options) for _ in range(number)]

    def spec(self, category="work", cores=None, memory_mb=None, disk_mb=None, gpus=None, **spec):
        return Spec(
            id=next(self._specs), category=category, request=Request(cores, memory_mb, disk_mb, gpus), **spec
        )

    def plan(self, seconds, **behaviour):
        plan = self.plans[len(self.plans) + 1] = Plan(len(self.plans) + 1, seconds, **behaviour)
        return plan

    def submit_plans(self, plans, spec, priority=0.0, after=(), **extra):
        def extras():
            parents = [Parent(parent.id, True, parent.result) for parent in after]
            return Extra(parents=parents, **extra) if parents or extra else None

        self.tell(events.Submitted(spec, [Task(p.id, spec.id, b"", 0, priority, extras()) for p in plans]))
        return plans

    def submit_many(
        self, number, seconds=1.0, *, fails=None, uses=None, priority=0.0, after=(), extra=None, **spec
    ):
        plans = [self.plan(seconds, fails=fails, uses=uses) for _ in range(number)]
        self.submit_plans(plans, self.spec(**spec), priority, after, **extra or {})
        self.step()
        return plans

    def submit(self, seconds=1.0, **options):
        return self.submit_many(1, seconds, **options)[0]

    def cancel(self, *plans):
        number = self.tell(steering.CancelTasks([plan.id for plan in plans]))
        self.step()
        return number

    def cut(self, worker):
        """End the connection. The worker carries on with what it has."""
        if worker.link:
            worker.link = None
            self.tell(events.WorkerLeft(worker.name))
            self.step()

    def rejoin(self, worker):
        if worker.alive and not worker.link:
            worker.link = object()
            held = worker.held()
            self.tell(events.WorkerJoined(worker.offer, "", held))
            worker.kill([key for key, n in held.items() if not self.scheduler.holds(worker.name, key, n)])
            worker.send(list(worker.unacknowledged.values()))
            self.step()

    def lose(self, worker):
        worker.alive = False
        worker.kill(worker.held())
        self.cut(worker)

    def evict(self, worker):
        if worker.link:
            self.tell(events.WorkerLeaving(worker.name, "evicted"))
        self.lose(worker)

    def step(self):
        actions = self.scheduler.step(self.now)
        for name, ids in actions.kill.items():
            self.workers[name].tell(self.workers[name].kill, ids)
        for name, ids in actions.recall.items():
            self.workers[name].tell(self.workers[name].recall, ids)
        for assignment in actions.assign:
            worker = self.workers[assignment.worker]
            assert worker.link, f"{worker} is not connected"
            worker.tell(
                worker.receive,
                [(self.plans[t.id], t.attempt, assignment.allocation) for t in assignment.tasks],
            )
        for dismissal in actions.dismiss:
            worker = self.workers[dismissal.worker]
            worker.alive, worker.link = False, None
            worker.kill(worker.held())
            self.dismissed.append((self.now, worker))
        self.notices += actions.notices
        self.retried += actions.retried
        self.held += actions.held
        for result in actions.finished:
            plan = self.plans[result.id]
            assert plan.result is None, f"task {plan.id} has a second result"
            plan.result, plan.ended_at = result, self.now
            if self.on_result:
                self.after(0, self.on_result, plan)
        if self.checked:
            invariants.check(self.scheduler.state)

    def _next_at(self):
        deadline = self.scheduler.next_deadline()
        return min(
            self._events[0][0] if self._events else math.inf, math.inf if deadline is None else deadline
        )

    def _turn(self, at):
        until = at + self.turn_s
        while self._events and self._events[0][0] <= until:
            when, _, call, arguments = heapq.heappop(self._events)
            self.now = max(self.now, when)
            call(*arguments)
        self.now = max(self.now, until)
        self.step()

    def advance(self, seconds):
        until = self.now + seconds
        while (at := self._next_at()) <= until:
            self._turn(at)
        self.now = max(self.now, until)

    def run_until_idle(self, within_s=1e8):
        """Run until every task has its result, and give the time."""
        while self.scheduler.unfinished() or (self._events and self._events[0][0] <= self.now):
            at = self._next_at()
            assert at <= within_s, f"stuck: {self.scheduler.list_tasks(None, None, None, 3, self.now)}"
            self._turn(at)
        return self.now

    def snapshot(self):
        return self.scheduler.snapshot(RunInfo(name="sim", run=""), self.now)

    def why(self, plan):
        return self.scheduler.list_tasks([plan.id], None, None, 1, self.now)[0].why

    def said(self, words):
        return [notice for notice in self.notices if words in notice]
