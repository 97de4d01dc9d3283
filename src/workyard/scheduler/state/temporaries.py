"""The book of temporary results: where each is, who needs it, and how to make it again.

A temporary result stays on the worker that made it. Its *data* is needed while its future lives or an
unfinished task uses it. Its *task* is needed for longer: until no result that was made from it could have to
be computed again.

For example, `b` is made from `a`, and the program then drops `a`'s future. `a`'s data is discarded, but its
task is remembered. If `b`'s worker is lost and something needs `b`, then `a` runs again, and `b` after it.
"""

from collections.abc import Iterable

from msgspec import Struct

from workyard.model.result import Result
from workyard.model.task import Parent, Spec, Task, used_parents
from workyard.scheduler.actions import Actions


class Temporary(Struct, eq=False):
    spec: Spec
    task: Task
    result: Result | None = None
    """The latest. None until the task has first finished."""
    worker: str = ""
    """The connected worker that has the data."""
    copy: Result | None = None
    """The result with its data at the manager."""
    has_future: bool = True
    users: set[int] = set()
    """The unfinished tasks that take it as an argument."""
    heirs: int = 0
    """How many temporary results were made from it."""
    is_recomputing: bool = False

    @property
    def is_at_hand(self) -> bool:
        return not self.is_recomputing and bool(self.copy or self.worker)


class TemporaryTable:
    def __init__(self) -> None:
        self.known: dict[int, Temporary] = {}
        self.kept_on: dict[str, dict[int, Temporary]] = {}
        """By worker."""
        self._uses: dict[int, list[Temporary]] = {}
        """What each unfinished task reads."""

    def add(self, spec: Spec, tasks: list[Task]) -> None:
        if spec.temporary and spec.function and spec.retry_on_loss:
            self.known.update((task.id, Temporary(spec, task)) for task in tasks)

    def note_uses(self, task: Task) -> None:
        if parents := [kept for parent in used_parents(task) if (kept := self.known.get(parent.id))]:
            self._uses[task.id] = parents
            for kept in parents:
                kept.users.add(task.id)

    def preserved(self, spec: Spec, task: Task, result: Result | None) -> None:
        kept = self.known.setdefault(task.id, Temporary(spec, task))
        kept.spec, kept.task = spec, task
        if result:
            self._first_result(kept, result)

    def deliver(self, actions: Actions, result: Result) -> None:
        """Put a task's result among the actions, and let go of what only that task needed."""
        kept, worker = self.known.get(result.id), result.detail.kept_on if result.detail else ""
        if kept and kept.is_recomputing:
            actions.recomputed.append(result)
            kept.is_recomputing, kept.result = False, result
            kept.copy = None if worker or result.outcome else result
        else:
            actions.finished.append(result)
            if kept and worker:
                self._first_result(kept, result)
            elif kept and not kept.result:
                del self.known[result.id]
                actions.forget.append(result.id)
        if kept and worker:
            kept.worker = worker
            kept.task.attempt = result.attempt
            self.kept_on.setdefault(worker, {})[result.id] = kept
        parents = self._uses.pop(result.id, [])
        for parent in parents:
            parent.users.discard(result.id)
        self._release(actions, [*parents, kept] if kept else parents)

    def copied(self, actions: Actions, copy: Result) -> None:
        kept = self.known.get(copy.id)
        if kept and kept.result and kept.result.attempt == copy.attempt and not kept.is_recomputing:
            kept.copy = copy
            self._release(actions, [kept])
        else:
            actions.discard.append(copy)

    def forget(self, actions: Actions, ids: Iterable[int]) -> None:
        forgotten = [self.known[task_id] for task_id in ids if task_id in self.known]
        for kept in forgotten:
            kept.has_future = False
        self._release(actions, forgotten)

    def take_off_worker(self, kept: Temporary) -> None:
        if kept.worker:
            del self.kept_on[kept.worker][kept.task.id]
            if not self.kept_on[kept.worker]:
                del self.kept_on[kept.worker]
            kept.worker = ""

    def lost_parents(self, task: Task) -> list[Parent]:
        """The task's other parents are given their latest results."""
        lost = []
        for parent in used_parents(task):
            if (kept := self.known.get(parent.id)) and kept.result:
                if kept.is_at_hand:
                    parent.result = kept.result
                else:
                    lost.append(parent)
        return lost

    def begin_recomputing(self, ids: Iterable[int]) -> list[Temporary]:
        """What must run to get these results back, parents first. Not what already runs."""
        again, pending = [], list(ids)
        while pending:
            kept = self.known[pending.pop()]
            if not kept.is_recomputing:
                kept.is_recomputing = True
                again.append(kept)
                self.note_uses(kept.task)
                pending += [parent.id for parent in self.lost_parents(kept.task)]
        # A parent was submitted before its dependants, so its id is lower.
        return sorted(again, key=lambda kept: kept.task.id)

    def _first_result(self, kept: Temporary, result: Result) -> None:
        kept.result = result
        for parent in self._parents_of(kept):
            parent.heirs += 1

    def _parents_of(self, heir: Temporary) -> list[Temporary]:
        parents = (self.known.get(parent.id) for parent in used_parents(heir.task))
        return [kept for kept in parents if kept and kept.result]

    def _release(self, actions: Actions, pending: list[Temporary]) -> None:
        while pending:
            kept = pending.pop()
            if kept.has_future or kept.users or kept.is_recomputing or not kept.result:
                continue
            if kept.is_at_hand:
                actions.discard.append(kept.copy or kept.result)
                self.take_off_worker(kept)
                kept.copy = None
            if not kept.heirs and self.known.get(kept.task.id) is kept:
                del self.known[kept.task.id]
                actions.forget.append(kept.task.id)
                for parent in self._parents_of(kept):
                    parent.heirs -= 1
                    pending.append(parent)
