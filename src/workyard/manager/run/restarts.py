"""Count the tasks that start again in the submitter's directory, where an earlier attempt's files lie."""

from collections.abc import Callable

from workyard.blobs.sandbox_rules import needs_sandbox
from workyard.journal.run_state import RunState
from workyard.model.records import Record, Retried, Started, Submitted
from workyard.model.result import Outcome
from workyard.model.status import Restarts
from workyard.model.task import Spec, Task

_CUT_SHORT = (Outcome.CANCELLED, Outcome.LOST, Outcome.EVICTED)
_NEVER_RAN = (Outcome.STAGING, Outcome.RETURNED)


class RestartCounter:
    """`see` hears the manager's records. `find` gives an unfinished task, and `session_of` its client."""

    def __init__(
        self,
        earlier: RunState,
        find: Callable[[int], tuple[Spec, Task] | None],
        session_of: Callable[[int], int],
    ) -> None:
        self.restarts = Restarts()
        self.by_session: dict[int, Restarts] = {}
        self._find, self._session_of = find, session_of
        self._counted: set[int] = set()
        self._due: dict[int, bool] = {}
        """Tasks whose next start counts, and whether the last attempt surely began. It may have only
        been queued at its worker when an earlier manager ended."""
        for entry in earlier.entries.in_memory.values():
            if entry.worker and (not entry.result or entry.result.outcome in _CUT_SHORT):
                self._due[entry.first] = self._due[entry.task.id] = False

    def see(self, record: Record) -> None:
        if type(record) is Retried:
            self._due.update((it.id, True) for it in record.results if it.outcome not in _NEVER_RAN)
        elif self._due and type(record) is Submitted:
            self._due.update({new: False for new, first in record.replaces.items() if first in self._due})
        elif self._due and type(record) is Started:
            for task_id in record.ids:
                if task_id in self._due:
                    self._count(task_id, self._due.pop(task_id))

    def _count(self, task_id: int, is_sure: bool) -> None:
        if task_id not in self._counted and (found := self._find(task_id)) and _runs_in_place(*found):
            self._counted.add(task_id)
            if (extra := found[1].extra) and extra.starts_early:
                is_sure = False  # It may have been taken back while it still waited in a chain.
            session = self._session_of(task_id)
            self.restarts = _one_more(self.restarts, task_id, is_sure)
            self.by_session[session] = _one_more(self.by_session.get(session, Restarts()), task_id, is_sure)


def _one_more(so_far: Restarts, task_id: int, is_sure: bool) -> Restarts:
    return Restarts(so_far.tasks + 1, so_far.example or task_id, so_far.is_exact and is_sure)


def _runs_in_place(spec: Spec, task: Task) -> bool:
    """One that keeps checkpoints is written to be started again."""
    return not spec.checkpoint and not needs_sandbox(spec, task, sees_origin=spec.origin is not None)
