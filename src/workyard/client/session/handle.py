"""A task as its client knows it."""

from typing import Any

from msgspec import Struct

from workyard.model.result import Outcome, Result, failure, why_parent_failed
from workyard.model.task import Spec, Task, show_id


class TaskHandle(Struct, gc=False, eq=False):
    """The collector does not see it, so whoever makes `tag` lead back here must clear it."""

    id: int
    spec: Spec
    task: Task | None
    tag: Any = None
    """The submitter's own."""
    parents: "list[TaskHandle] | tuple[()]" = ()
    """In the order of `task.extra.parents`."""
    result: Result | None = None

    @property
    def name(self) -> str:
        return f"task {show_id(self.id)} ({self.spec.category})"

    def inherit(self) -> Result | None:
        """Pass on the results of the parents that have ended. Gives this task's own if one has failed."""
        assert self.task and self.task.extra
        for parent, link in zip(self.parents, self.task.extra.parents, strict=True):
            result = parent.result
            if result and result.detail and result.outcome is not Outcome.SUCCESS:
                outcome = Outcome.HALTED if result.outcome is Outcome.HALTED else Outcome.PARENT_FAILED
                return failure(self.id, 0, outcome, why_parent_failed(result, parent.name))
            link.result = result if link.uses_value or not result else Result(result.id, result.attempt)
        return None
