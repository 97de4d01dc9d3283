"""A make-believe worker, and the tasks that it runs."""

import math
from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from tests.scheduler import invariants
from tests.scheduler.simulated_parents import SimulatedParent
from workyard.model.data import Blob
from workyard.model.resources import Allocation, FreeResources, Resources
from workyard.model.result import Detail, Outcome, Result, Usage, failure
from workyard.model.task import CUT_OFF_GRACE_S
from workyard.scheduler import events

CUT_OFF_S = 20 + CUT_OFF_GRACE_S
"""The longest that a real worker takes to end a task that holds a pool resource."""


@dataclass(eq=False, slots=True)
class Plan:
    """What a task does when it is run, and what became of it."""

    id: int
    seconds: float
    fails: Outcome | None = None
    uses: Usage | None = None
    summary: str = "ValueError: no"
    staging_s: float = 0.0
    """How long its inputs take to arrive. Later tasks start meanwhile."""
    starts: list = field(default_factory=list)
    """The time, worker and allocation of each attempt that really started."""
    start_number: int = 0
    """What its latest attempt was told."""
    unconfirmed: bool = False
    """Its worker keeps its successes back for a moment."""
    built_on: dict = field(default_factory=dict)
    """By attempt, the latest attempt of each parent at the time."""
    nodes: list = field(default_factory=list)
    """The workers of its latest attempt on several."""
    children: tuple = ()
    """For each, its seconds, the rest of its plan, and a spec with its options."""
    path: tuple = ()
    """Of a child: its root's id, and its place among its siblings at each level."""
    stops_in_s: float = 0.0
    """How long it takes to end once it is interrupted."""
    saves_every_s: float = math.inf
    saved_s: float = 0.0
    """The work that its checkpoint at the manager holds."""
    losses_since_save: int = 0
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


@dataclass(eq=False, slots=True)
class Attempt:
    plan: Plan
    number: int
    allocation: Allocation
    is_temporary: bool
    reads: list
    """Those results of its parents that are kept on workers."""
    pooled: Resources | None = None
    is_multinode: bool = False
    """What it holds of the run's own resources."""
    began_at: float = 0.0
    is_announced: bool = False
    grace_s: float = 0.0
    from_s: float | None = None
    """The work that its checkpoint spares it, if it has one."""
    stops_at: float = 0.0
    """Set once it is interrupted."""
    parent: SimulatedParent | None = None
    is_lending: bool = False
    leader: "Attempt | None" = None
    """In a chain. It counts as staging until that has ended."""


def value_of(task_id, attempt):
    """No two attempts return the same."""
    return b"%d.%d" % (task_id, attempt)


class SimulatedWorker:
    """Like a real one, it starts tasks out of order: its slots race, and none waits for another's inputs."""

    def __init__(self, sim, offer, delay_s, fails_in_s):
        self.sim, self.offer, self.name, self.delay_s = sim, offer, offer.worker, delay_s
        self.fails_in_s = fails_in_s
        """Set if it is broken: every task fails, after this long."""
        self.fails_with = Outcome.EXIT
        self.slowness = 1
        self.free = FreeResources(offer.resources)
        self.staging, self.queue, self.running, self.unacknowledged = {}, deque(), {}, {}
        self.unconfirmed = {}
        self._link = self._last_link = object()
        self.alive = True
        self.is_on_standby = False
        self.busy_core_s = 0.0

    @property
    def link(self):
        return self._link

    @link.setter
    def link(self, link):
        if link is None and self._link and any(attempt.pooled for attempt in self.running.values()):
            self.sim.after(CUT_OFF_S, self._end_pooled_if_still_away, self._link)
        self._link, self._last_link = link, link or self._last_link
        if link is None:
            self._end_multinode()

    def _end_multinode(self):
        self.is_on_standby = False
        if ids := [one.plan.id for one in (*self.queue, *self.staging.values()) if one.is_multinode]:
            self.recall(ids)
        for task_id, attempt in list(self.running.items()):
            if attempt.is_multinode:
                self.end(attempt, failure(task_id, attempt.number, Outcome.EVICTED, "it was cut off"))

    def stand_by(self, on):
        self.is_on_standby = on
        wait_s = max(0, *(one.stops_at - self.sim.now for one in self.running.values()), 0)
        self.tell(self.sim.tell, events.WorkerAnswered(self.name), after_s=self.delay_s + wait_s)

    def _end_pooled_if_still_away(self, link):
        if link is self._last_link:
            self.end_pooled()

    def end_pooled(self):
        for task_id, attempt in list(self.running.items()):
            if attempt.pooled:
                self.end(attempt, failure(task_id, attempt.number, Outcome.EVICTED, "it was cut off"))

    def __repr__(self):
        return self.name

    def tell(self, call, *arguments, after_s=None):
        """Send a message either way. It is lost if the connection ends first."""
        self.sim.after(self.delay_s if after_s is None else after_s, self._arrive, self.link, call, arguments)

    def _arrive(self, link, call, arguments):
        if link and link is self.link:
            call(*arguments)

    def receive(self, attempts):
        for attempt in attempts:
            if attempt.leader:
                self.staging[attempt.plan.id] = attempt
            elif attempt.plan.staging_s or attempt.reads:
                self.staging[attempt.plan.id] = attempt
                self.sim.after(attempt.plan.staging_s, self._stage, attempt)
            else:
                self.queue.append(attempt)
        self._start()

    def _stage(self, attempt):
        if self.staging.get(attempt.plan.id) is attempt:
            del self.staging[attempt.plan.id]
            if self.link and self.sim.temporaries.supply(self, attempt):
                self.queue.append(attempt)
                self._start()
            else:
                self.send([failure(attempt.plan.id, attempt.number, Outcome.STAGING, "no input")])

    def _part_from(self, leader, *, runs_next=False):
        """Its follower runs next, or else is handed back."""
        for follower in [one for one in self.staging.values() if one.leader is leader]:
            if runs_next:
                self.sim.seen["followed"] += 1
                self.queue.appendleft(self.staging.pop(follower.plan.id))
            else:
                self.recall([follower.plan.id])

    def _start(self):
        sim, queue = self.sim, self.queue
        while queue:
            allocation = queue[0].allocation
            is_stalled = queue[0].plan.path and all(one.is_lending for one in self.running.values())
            if not (is_stalled or self.free.count(allocation)):
                return
            place = 0 if is_stalled else sim.random.randrange(min(len(queue), self.offer.resources.cores))
            attempt = queue[place if queue[place].allocation == allocation else 0]
            if attempt.pooled and not self.link:
                return
            queue.remove(attempt)
            if allocation.gpus % 1:
                attempt.allocation = allocation = self.free.on_one_gpu(allocation)[0]
            self.free.take(allocation, 1)
            attempt.began_at = sim.now
            attempt.plan.starts.append((sim.now, self, allocation))
            self.running[attempt.plan.id] = attempt
            if attempt.pooled:
                invariants.check_really_running(sim)
            result = self._outcome(attempt.plan, attempt.number, allocation, attempt.from_s or 0.0)
            if attempt.is_temporary and not result.outcome:
                result.detail = Detail(parts=[Blob(b"digest", 10**6, b"path")], usage=attempt.plan.uses)
            if attempt.plan.children and self.fails_in_s is None:
                attempt.parent = SimulatedParent(self, attempt, result)
                sim.after(result.run_s / 2, attempt.parent.begin)
            else:
                sim.after(result.run_s, self.end, attempt, result)
            if attempt.from_s is not None and attempt.plan.saves_every_s < result.run_s:
                sim.after(attempt.plan.saves_every_s, self._keep_saving, attempt)
            if result.run_s > 0.1 and sim.reports_running:
                sim.after(0.1, self._announce, attempt)

    def _keep_saving(self, attempt):
        if self.running.get(attempt.plan.id) is attempt and not attempt.stops_at:
            self._save(attempt)
            self.sim.after(attempt.plan.saves_every_s, self._keep_saving, attempt)

    def _save(self, attempt):
        done_s = attempt.from_s + (self.sim.now - attempt.began_at) / self.slowness
        self.tell(self.sim.save, self, attempt, min(done_s, attempt.plan.seconds))

    def interrupt(self, ids, outcome=Outcome.CANCELLED):
        """Gives the time until the last of them has stopped."""
        slow = [one for one in self.running.values() if one.plan.id in ids and one.plan.stops_in_s]
        self.kill([key for key in ids if key not in {one.plan.id for one in slow}])
        for attempt in slow:
            if not attempt.stops_at:
                wait_s = min(attempt.plan.stops_in_s, attempt.grace_s)
                attempt.stops_at = self.sim.now + wait_s + 1e-9
                self.sim.after(wait_s, self._end_grace, attempt, outcome)
        return max((one.stops_at - self.sim.now for one in slow), default=0)

    def _end_grace(self, attempt, outcome):
        plan = attempt.plan
        if self.running.get(plan.id) is attempt:
            if attempt.from_s is not None and plan.stops_in_s < attempt.grace_s:
                self._save(attempt)
            run_s = self.sim.now - attempt.began_at
            self.end(attempt, failure(plan.id, attempt.number, outcome, "it was interrupted", run_s))

    def _outcome(self, plan, attempt, allocation, from_s):
        if self.fails_in_s is not None:
            return failure(plan.id, attempt, self.fails_with, "libcuda.so: not found", self.fails_in_s)
        run_s = (plan.seconds - from_s) * self.slowness
        if plan.uses and (most_mb := self._memory_for(plan, allocation)) < plan.uses.memory_mb:
            result = failure(plan.id, attempt, Outcome.MEMORY, f"it took {most_mb + 1} MB", run_s / 2)
            result.detail.usage = Usage(memory_mb=most_mb + 1)
            return result
        if plan.fails:
            return failure(plan.id, attempt, plan.fails, plan.summary, run_s)
        return Result(
            plan.id, attempt, run_s, value_of(plan.id, attempt), plan.uses and Detail(usage=plan.uses)
        )

    def _memory_for(self, plan, allocation):
        """A task may use more than it was allocated, unless that is a limit or the worker runs short."""
        others = (other.plan for other in self.running.values() if other.plan is not plan)
        spare_mb = self.offer.resources.memory_mb - sum(one.uses.memory_mb for one in others if one.uses)
        return allocation.memory_limit_mb or max(allocation.memory_mb, spare_mb)

    def _announce(self, attempt):
        if self.running.get(attempt.plan.id) is attempt:
            self._part_from(attempt)
            attempt.is_announced = True
            elapsed_s = {attempt.plan.id: self.sim.now - attempt.began_at}
            self.tell(self.sim.tell, events.AttemptsRunning(self.name, elapsed_s))

    def lend(self, attempt, is_lending):
        self.free.take(Allocation(attempt.allocation.cores), attempt.is_lending - is_lending)
        attempt.is_lending = is_lending
        if is_lending:
            self._start()

    def _stop(self, task_id):
        self.lend(attempt := self.running.pop(task_id), False)
        self.free.take(attempt.allocation, -1)
        self.busy_core_s += (self.sim.now - attempt.began_at) * attempt.allocation.cores

    def end(self, attempt, result):
        if self.running.get(result.id) is not attempt or (attempt.stops_at and not result.outcome):
            return
        self._stop(result.id)
        if result.outcome and (young := [i for i, one in self.running.items() if not one.is_announced]):
            self.tell(self.sim.tell, events.AttemptsRunning(self.name, dict.fromkeys(young, 0.0)))
        if attempt.plan.unconfirmed and not result.outcome:
            self.unconfirmed[result.id] = result
            self.tell(self._arrive_unconfirmed, result)
            self.sim.after(0.25, self._confirm, result)
        else:
            self.send([result])
        self._part_from(attempt, runs_next=not result.outcome)
        self._start()

    def _arrive_unconfirmed(self, result):
        self.sim.tell(events.AttemptsUnconfirmed(self.name, [result]))
        if self.sim.scheduler.is_awaited(self.name, result):
            self.tell(self.sim.tell, events.AttemptsTentative(self.name, [result]), after_s=self.sim.output_s)

    def _confirm(self, result):
        if self.unconfirmed.get(result.id) is result:
            self.send([self.unconfirmed.pop(result.id)])

    def send(self, results):
        self.unacknowledged.update((result.id, result) for result in results)
        self.tell(self.sim.receive, self, results)

    def hand_in(self, sent):
        sim, results = self.sim, sent
        if sim.scheduler.has_temporaries():
            results = [replace(one, detail=one.detail and replace(one.detail)) for one in sent]
            sim.temporaries.keep(self, results)
        if sim.output_s and len(results) == 1 and results[0].outcome is Outcome.SUCCESS:
            sim.tell(events.AttemptReturning(self.name, results[0].id, results[0].attempt))
            self.tell(self._accept, sent, results, after_s=sim.output_s)
        else:
            self._accept(sent, results)

    def _accept(self, sent, results):
        for result in sent:
            if self.unacknowledged.get(result.id) is result:
                del self.unacknowledged[result.id]
        self.sim.tell(events.AttemptsEnded(self.name, results))

    def kill(self, ids):
        killed = self._take_unstarted(ids) + [one for one in self.running.values() if one.plan.id in ids]
        for task_id in ids:
            self.unacknowledged.pop(task_id, None)
            self.unconfirmed.pop(task_id, None)
            if task_id in self.running:
                self._stop(task_id)
        for attempt in killed:
            self._part_from(attempt)
        self._start()

    def recall(self, ids):
        taken = self._take_unstarted(ids)
        self.send([failure(one.plan.id, one.number, Outcome.RETURNED, "") for one in taken])
        for attempt in taken:
            self._part_from(attempt)
        self._start()

    def _take_unstarted(self, ids):
        ids = set(ids)
        taken = [attempt for attempt in (*self.queue, *self.staging.values()) if attempt.plan.id in ids]
        self.queue = deque(attempt for attempt in self.queue if attempt.plan.id not in ids)
        self.staging = {key: attempt for key, attempt in self.staging.items() if key not in ids}
        return taken

    def attempts(self):
        unfinished = (*self.running.values(), *self.queue, *self.staging.values())
        ended = {result.id: result.attempt for result in (self.unacknowledged | self.unconfirmed).values()}
        return {attempt.plan.id: attempt.number for attempt in unfinished} | ended

    def join(self):
        sim, held, self.link = self.sim, self.attempts(), object()
        kept = sim.welcome(self, held)
        self.kill([key for key in held if key not in kept])
        if self.unacknowledged:
            self.send(list(self.unacknowledged.values()))
        for attempt in list(self.running.values()):
            if attempt.is_announced:
                self._announce(attempt)
            if attempt.parent:
                attempt.parent.ask(attempt.parent.request)
