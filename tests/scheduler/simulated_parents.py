"""Make-believe tasks that submit tasks, and the manager's real tree of children."""

import itertools

import msgspec

from workyard.manager.children.tree import Tree
from workyard.model.children import Call
from workyard.model.result import Outcome, failure
from workyard.model.task import CHILD
from workyard.wire.task_requests import Exchange


class SimulatedChildren:
    """The manager's side. A child's body says which of its parent's `children` it is."""

    def __init__(self, sim, first_number=1):
        self.sim, self.last_number = sim, first_number
        self.tree = Tree(sim.scheduler, sim.tell, self, first_number)
        self._latest = {}
        """The last plan that was made for each child, by its root and the way down from that."""

    def restarted(self):
        return SimulatedChildren(self.sim, self.last_number + 1)

    def record(self, spec, tasks):
        for task in tasks:
            parent_id, place = msgspec.msgpack.decode(task.body)
            parent = self.sim.plans[parent_id]
            seconds, behaviour, _ = parent.children[place]
            plan = self.sim.plans[task.id] = type(parent)(task.id, seconds, **behaviour)
            plan.path = (*(parent.path or [parent.id]), place)
            if earlier := self._latest.get(plan.path):
                result = earlier.result or self.sim.scheduler.unreported_result(earlier.id)
                assert not result or result.outcome, f"{plan.path} had succeeded, and is run again"
            self._latest[plan.path] = plan
            self.last_number = max(self.last_number, task.id % CHILD, task.spec % CHILD)

    def name_of(self, root_id):
        return b""

    def drop(self, node):
        pass

    def ended(self, parent_id):
        pass


class SimulatedParent:
    """One attempt. It submits all of its children, waits for them, and raises if one fails."""

    _tokens = itertools.count()

    def __init__(self, worker, attempt, result):
        self.worker, self.attempt, self.result = worker, attempt, result
        plan, encode = attempt.plan, msgspec.msgpack.encode
        self.unfinished = {
            b"%d" % place: Call(b"%d" % place, encode(spec), spec.category, False, encode((plan.id, place)))
            for place, (_, _, spec) in enumerate(plan.children)
        }
        self.request = None

    def begin(self):
        self.ask(Exchange(next(self._tokens), 0, list(self.unfinished.values()), 0))

    def ask(self, request):
        """Also when the worker has joined again."""
        if request and self._is_running():
            self.request = request
            self.worker.lend(self.attempt, True)
            self.worker.tell(self._arrive, request)

    def _is_running(self):
        return self.worker.running.get(self.attempt.plan.id) is self.attempt

    def _arrive(self, request):
        worker, link, sim = self.worker, self.worker.link, self.worker.sim
        if sim.scheduler.holds(worker.name, self.attempt.plan.id, self.attempt.number):
            sim.children.tree.exchange(
                self.attempt.plan.id,
                request,
                lambda outcomes: link is worker.link and worker.tell(self._hear, request, outcomes),
            )

    def _hear(self, request, outcomes):
        if request is not self.request or not self._is_running():
            return
        self.request, result, sim = None, self.result, self.worker.sim
        if outcomes.is_forgotten:
            sim.seen["forgotten"] += 1
            self.begin()
            return
        for key, child in ((news.key, news.result) for news in outcomes.news):
            assert self.unfinished.pop(key) and sim.plans[child.id].path[-1] == int(key)
            sim.seen["child reused"] += bool(child.detail and child.detail.reused)
            if child.outcome:
                self.worker.end(self.attempt, failure(result.id, result.attempt, Outcome.EXCEPTION, "below"))
                return
        if not outcomes.has_unfinished:
            self.worker.lend(self.attempt, False)
        if self.unfinished:
            seen = request.seen + len(outcomes.news)
            self.ask(Exchange(request.token, request.first + len(request.steps), [], seen))
        else:
            sim.after(result.run_s / 2, self.worker.end, self.attempt, result)
