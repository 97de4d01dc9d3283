"""The manager's part in temporary results, and the truth about where their data is."""

from msgspec.structs import replace

from workyard.model.data import Blob
from workyard.scheduler import events


def copy_of(task):
    """The scheduler changes a task and its parents, but not their results."""
    extra = task.extra and replace(task.extra, parents=[replace(parent) for parent in task.extra.parents])
    return replace(task, extra=extra)


class SimulatedTemporaries:
    def __init__(self, sim):
        self.sim = sim
        self.pinned = {}
        """The worker and its connection, by task and attempt."""
        self.copies = set()
        self.preserved = set()

    def keep(self, worker, results):
        scheduler = self.sim.scheduler
        for result in results:
            is_current = scheduler.holds(worker.name, result.id, result.attempt)
            if not (is_current and scheduler.is_temporary(result.id)) or result.outcome:
                continue
            if self.sim.random.random() < self.sim.disk_full_chance:
                continue
            if result.id not in self.preserved:
                self.preserve(*scheduler.find(result.id))
            result.detail.kept_on, result.detail.parts = worker.name, [Blob(b"digest", 10**6)]
            self.pinned[result.id, result.attempt] = worker, worker.link

    def preserve(self, spec, task, result=None):
        self.preserved.add(task.id)
        self.sim.tell(events.TemporaryPreserved(spec, copy_of(task), result))

    def exists(self, result):
        worker, link = self.pinned.get((result.id, result.attempt), (None, None))
        return (result.id, result.attempt) in self.copies or bool(worker and link is worker.link)

    def supply(self, worker, attempt):
        """Whether the attempt gets its parents' data."""
        lost = [result for result in attempt.reads if not self.exists(result)]
        if lost and self.sim.scheduler.holds(worker.name, attempt.plan.id, attempt.number):
            self.sim.tell(events.TemporaryNeeded(lost[0].id, attempt.plan.id))
        return not lost

    def fetch(self, task_id, fails=False):
        """A client asks for the result."""
        result = self.sim.scheduler.temporary_result(task_id)
        if result is None:
            self.sim.tell(events.TemporaryNeeded(task_id))
        elif fails:
            self.sim.tell(events.TemporaryLost(task_id, result.attempt))
        elif not result.detail.parts[0].key:
            assert self.exists(result), f"task {task_id}'s result is said to be at hand"
            self.copies.add((task_id, result.attempt))
            detail = replace(result.detail, parts=[Blob(b"digest", 10**6, b"key")])
            self.sim.tell(events.TemporaryCopied(replace(result, detail=detail)))

    def carry_out(self, actions):
        for result in actions.discard:
            self.pinned.pop((result.id, result.attempt), None)
            self.copies.discard((result.id, result.attempt))
        for task_id in actions.forget:
            self.preserved.discard(task_id)
            self.pinned = {key: where for key, where in self.pinned.items() if key[0] != task_id}
