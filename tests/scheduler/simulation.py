"""The real scheduler, with make-believe workers, network and clock."""

import heapq
import itertools
import math
from collections import Counter
from random import Random

from msgspec.structs import replace

from tests.scheduler import invariants
from tests.scheduler.simulated_parents import SimulatedChildren
from tests.scheduler.simulated_temporaries import SimulatedTemporaries, copy_of
from tests.scheduler.simulated_worker import Attempt, Plan, SimulatedWorker
from workyard.manager.children.service import stopped_child
from workyard.manager.inputs.chains import follows
from workyard.model import steering
from workyard.model.offer import Offer
from workyard.model.policy import Policy
from workyard.model.resources import Request, Resources
from workyard.model.result import Outcome
from workyard.model.status import RunInfo
from workyard.model.task import Extra, Parent, Spec, Task, grace_of, start_number, used_parents
from workyard.scheduler import Scheduler, events
from workyard.scheduler.actions import Actions

_NO_ACTIONS = Actions()


class Simulation:
    """With `checked`, the invariants are checked after every event."""

    def __init__(self, policy=None, seed=0, checked=True):
        self.scheduler = Scheduler(policy or Policy(), name="sim", seed=seed)
        self.checked = checked
        self.random = Random(seed)
        self.temporaries = SimulatedTemporaries(self)
        self.children, self.seen = SimulatedChildren(self), Counter()
        self.disk_full_chance = 0.0
        """That a worker has no room to keep a temporary result."""
        self.journal, self.last_start, self.lingering = {}, {}, []
        self.now = 0.0
        self.output_s = 0.0
        """How long the outputs of a success take to arrive."""
        self.reports_running = True
        self.turn_s = 0.0
        """Events this close together share a step, as they would share a turn of the manager's loop."""
        self.plans, self.workers = {}, {}
        self.notices, self.retried, self.held, self.dismissed, self.recomputed = [], [], [], [], []
        self.on_result = None
        self.is_turn_due = False
        """As in the manager, the scheduler takes a step only after an event, or at its deadline."""
        self._events, self._order, self._specs = [], itertools.count(), itertools.count(1)

    def after(self, delay_s, call, *arguments):
        heapq.heappush(self._events, (self.now + delay_s, next(self._order), call, arguments))

    def tell(self, event):
        answer, self.is_turn_due = self.scheduler.handle(event, self.now), True
        if self.checked:
            invariants.check_counts(self.scheduler.state)
        return answer

    def welcome(self, worker, held):
        """Gives those of a joining worker's attempts that it is to keep."""
        self.tell(events.WorkerJoined(worker.offer, "", held))
        kept = [key for key, number in held.items() if self.scheduler.holds(worker.name, key, number)]
        self.last_start.update((key, (worker.name, held[key])) for key in kept)
        return kept

    def receive(self, worker, results):
        worker.hand_in(results)

    def add_worker(
        self,
        cores=1,
        memory_mb=8000,
        disk_mb=8000,
        gpus=0,
        *,
        away_s=2e-4,
        fails_in_s=None,
        named=(),
        **offer,
    ):
        """`away_s` is the round trip."""
        name = f"w{len(self.workers) + 1}"
        offer.setdefault("host", f"node{len(self.workers) + 1}")
        offer = Offer(
            worker=name,
            resources=Resources(cores, memory_mb, disk_mb, gpus, named=tuple(sorted(dict(named).items()))),
            **offer,
        )
        worker = self.workers[name] = SimulatedWorker(self, offer, away_s / 2, fails_in_s)
        worker.join()
        if offer.time_left_s is not None:
            self.after(offer.time_left_s, self.evict, worker)
        self.step()
        return worker

    def add_workers(self, number, *size, **options):
        return [self.add_worker(*size, **options) for _ in range(number)]

    def spec(self, category="work", cores=None, memory_mb=None, disk_mb=None, gpus=None, named=(), **spec):
        return Spec(
            id=next(self._specs),
            category=category,
            request=Request(cores, memory_mb, disk_mb, gpus, named=tuple(sorted(dict(named).items()))),
            **spec,
        )

    def plan(self, seconds, **behaviour):
        plan = self.plans[len(self.plans) + 1] = Plan(len(self.plans) + 1, seconds, **behaviour)
        return plan

    def _result_of(self, plan):
        return plan.result or self.scheduler.unreported_result(plan.id)

    def submit_plans(self, plans, spec, priority=0.0, after=(), **extra):
        def extras():
            parents = [Parent(p.id, not extra.get("starts_early"), self._result_of(p)) for p in after]
            return Extra(parents=parents, **extra) if parents or extra else None

        tasks = [Task(plan.id, spec.id, b"", 0, priority, extras()) for plan in plans]
        self.journal.update((task.id, (spec, replace(task, extra=extras()))) for task in tasks)
        self.tell(events.Submitted(spec, tasks))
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
            worker.join()
            self.step()

    def restart(self, resume=False):
        """The manager is killed, and another takes over from the journal. No worker has joined it yet.

        With `resume`, the program has been run again, so the tasks that failed get a new start.
        """
        state = self.scheduler.state
        self.scheduler = Scheduler(state.policy, name="sim", seed=self.random.randrange(1000))
        self.temporaries, self.children = SimulatedTemporaries(self), self.children.restarted()
        for worker in self.workers.values():
            worker.link = None
        self.lingering = [one for one in self.lingering if one.until > self.now]
        for lingering in self.lingering:
            self.tell(events.StillHeld(lingering))
        for task_id, record in state.records.items():
            if record.spec.depth and (worker := self.last_start.get(task_id, ("", 0))[0]):
                for event in stopped_child(record.spec, worker):
                    self.scheduler.handle(event, self.now)  # The counts hold only after the last.
        for task_id, (spec, submitted) in self.journal.items():
            plan, (worker, attempt) = self.plans[task_id], self.last_start.get(task_id, ("", 0))
            if resume and plan.outcome and spec.retry_on_loss:
                plan.result, worker = None, ""
            task = replace(copy_of(submitted), attempt=attempt)
            for parent in task.extra.parents if task.extra else ():
                parent.result = self._result_of(self.plans[parent.id])
            if task.extra and task.extra.starts_early and not all(p.result for p in task.extra.parents):
                worker, self.last_start[task_id] = "", ("", attempt)
            if plan.result is None:
                self.tell(events.Restored(spec, task, worker))
            elif plan.result.detail and plan.result.detail.kept_on:
                self.temporaries.preserve(spec, task, plan.result)
            if resume and plan.outcome is Outcome.SUCCESS:
                self.tell(events.Reused(spec.category))
        self.step()

    def lose(self, worker):
        worker.alive = False
        worker.kill(worker.attempts())
        self.cut(worker)

    def evict(self, worker):
        if worker.link:
            self.tell(events.WorkerLeaving(worker.name, "evicted"))
        if not any(one.plan.stops_in_s for one in worker.running.values()):
            self.lose(worker)
            return
        worker.recall(list(worker.attempts()))
        slow = [key for key, one in worker.running.items() if one.plan.stops_in_s]
        self.after(worker.interrupt(slow, Outcome.EVICTED) + 3 * worker.delay_s, self.lose, worker)

    def save(self, worker, attempt, done_s):
        plan = attempt.plan
        if self.scheduler.holds(worker.name, plan.id, attempt.number) and done_s != plan.saved_s:
            plan.saved_s, plan.losses_since_save = done_s, 0
            self.tell(events.CheckpointAdvanced(plan.id, attempt.number))

    def step(self):
        self.is_turn_due = False
        actions = self.scheduler.step(self.now)
        if acted := actions != _NO_ACTIONS:
            self.carry_out(actions)
        if self.checked:
            # A count that an idle step spoils stays wrong, so the next event's recount finds it.
            (invariants.check if acted else invariants.check_step)(self.scheduler.state)

    def carry_out(self, actions):
        for name, ids in actions.kill.items():
            self.workers[name].tell(self.workers[name].kill, ids)
        for name, ids in actions.interrupt.items():
            self.workers[name].tell(self.workers[name].interrupt, ids)
        for name, ids in actions.recall.items():
            self.workers[name].tell(self.workers[name].recall, ids)
        for name, on in actions.standby.items():
            self.workers[name].tell(self.workers[name].stand_by, on)
        for result in actions.retried:
            self.last_start[result.id] = "", result.attempt
            self.plans[result.id].losses_since_save += result.outcome is Outcome.LOST
        if actions.discard or actions.forget:
            self.temporaries.carry_out(actions)
        for assignment in actions.assign:
            worker = self.workers[assignment.worker]
            assert worker.link, f"{worker} is not connected"
            attempts = [self._attempt(assignment, task) for task in assignment.tasks]
            for place, (before, task) in enumerate(itertools.pairwise(assignment.tasks)):
                attempts[place + 1].leader = attempts[place] if follows(task, before) else None
            worker.tell(worker.receive, attempts)
        for dismissal in actions.dismiss:
            worker = self.workers[dismissal.worker]
            worker.alive, worker.link = dismissal.may_return, None
            if not worker.alive:
                worker.kill(worker.attempts())
            self.dismissed.append((self.now, worker))
        self.lingering += actions.lingering
        self.recomputed += actions.recomputed
        self.notices += actions.notices
        self.retried += actions.retried
        self.held += actions.held
        if self.children.tree.nodes:
            self.children.tree.carry_out(actions.finished, actions.families_ended)
        for result in actions.finished:
            plan = self.plans[result.id]
            assert plan.result is None, f"task {plan.id} has a second result"
            plan.result, plan.ended_at = result, self.now
            if self.on_result:
                self.after(0, self.on_result, plan)

    def _attempt(self, assignment, task):
        self.last_start[task.id] = assignment.worker, task.attempt
        if task.extra and task.extra.starts_early:
            latest = [self.last_start[parent.id][1] for parent in task.extra.parents]
            self.plans[task.id].built_on[task.attempt] = latest
        results = [parent.result for parent in used_parents(task)]
        assert all(result and not result.outcome for result in results), f"task {task.id} lacks a parent"
        reads = [result for result in results if result.detail and result.detail.kept_on]
        assert all(map(self.temporaries.exists, reads)), f"task {task.id} is sent to read what is gone"
        pooled = self.scheduler.state.pool_resources.split(assignment.spec.request)[1]
        assert assignment.spec.holds_pool_resource == bool(pooled)
        plan, spec = self.plans[task.id], assignment.spec
        assert len(spec.hosts) == spec.nodes * (spec.nodes > 1)
        if spec.hosts:
            others = self.scheduler.state.records[task.id].shipment.span.others
            plan.nodes = [self.workers[name] for name in (assignment.worker, *(w.name for w in others))]
        plan.start_number = start_number(task)
        assert self.workers[assignment.worker].offer.python or not spec.checkpoint, "a stock worker got it"
        attempt = Attempt(
            plan, task.attempt, assignment.allocation, spec.temporary, reads, pooled, spec.nodes > 1
        )
        attempt.grace_s, attempt.from_s = grace_of(spec), plan.saved_s if spec.checkpoint else None
        return attempt

    def _next_at(self):
        deadline = self.now if self.is_turn_due else self.scheduler.next_deadline()
        at = self._events[0][0] if self._events else math.inf
        return at if deadline is None or at < deadline else deadline

    def _turn(self, at):
        until, pending = at + self.turn_s, self._events
        while pending and pending[0][0] <= until:
            when, _, call, arguments = heapq.heappop(pending)
            if when > self.now:
                self.now = when
            call(*arguments)
        if until > self.now:
            self.now = until
        deadline = self.now if self.is_turn_due else self.scheduler.next_deadline()
        if deadline is not None and deadline <= self.now:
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
