"""How each task of a run has ended, and which task has which key, folded from the run's records.

It takes 8 bytes a task, and holds results only for the tasks that have a key. So a manager can keep one up to
date, where a `RunState` would be too large.
"""

import difflib
from collections.abc import Iterable

from msgspec import Struct

from workyard.journal.directory import RunDirectory
from workyard.journal.ids import IdTable
from workyard.journal.search import of_kind
from workyard.model.errors import BadInput, say
from workyard.model.records import Began, Finished, Record, Reused, SessionOpened, Submitted
from workyard.model.result import Outcome, Result
from workyard.model.status import Ending, KeyedTask, TaskTally
from workyard.model.task import CHILD, SESSION_SHIFT, show_id

_UNFINISHED = 255
_ENDINGS: dict[int, Ending] = {
    _UNFINISHED: "unfinished",
    Outcome.SUCCESS: "succeeded",
    Outcome.CANCELLED: "cancelled",
}
_EXAMPLES = 3
_KEYS_SUGGESTED_FROM = 2000


class _Kind(Struct):
    category: str
    is_function: bool


class Outcomes:
    """A task that a resume reused, or ran again, goes by the task that then stood for it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._is_damaged = False
        self._outcomes = IdTable()
        self._reused = IdTable()
        self._first = IdTable()
        self._latest = IdTable()
        """By the id under which the work was first submitted, which `_first` gives."""
        self._kinds: dict[int, _Kind] = {}
        self._keys: dict[str, KeyedTask] = {}
        self._results: dict[int, Result | None] = {}
        self._first_session: int | None = 0
        """Tasks of earlier sessions are no part of the latest program's run, unless it reused them."""

    def read(self, directory: RunDirectory, until: int | None = None) -> "Outcomes":
        """Blocks on the disk."""
        reader = directory.reader()
        for record in reader.read(until, sieve=of_kind(Began, SessionOpened, Submitted, Reused, Finished)):
            self.update(record)
        if reader.damage:
            say(reader.describe_damage())
        self._is_damaged = bool(reader.damage)
        return self

    def update(self, record: Record) -> None:
        if isinstance(record, Submitted):
            self._submitted(record)
        elif isinstance(record, Finished):
            self._outcomes.update((result.id, result.outcome) for result in record.results)
            if self._results:
                self._results.update((it.id, it) for it in record.results if it.id in self._results)
        elif isinstance(record, Reused):
            self._reused.update(record.earlier.items())
        elif isinstance(record, Began) and record.run.lifetime == "program":
            self._first_session = None
        elif isinstance(record, SessionOpened) and self._first_session is None:
            self._first_session = record.session

    def current(self, task_id: int) -> int:
        """The task that now stands for this one."""
        if (latest := self._latest_of(self._reused.get(task_id, task_id))) not in self._outcomes:
            raise BadInput(
                f"{self._name} has no task {show_id(task_id)}", f"workyard status {self._name} --tasks"
            )
        return latest

    def endings(self, ids: Iterable[int]) -> list[tuple[int, Ending]]:
        return [(now, self._ending(now)) for now in map(self.current, ids)]

    def tally(self) -> TaskTally:
        since = (self._first_session or 0) << SESSION_SHIFT
        reused = IdTable((earlier, 1) for new, earlier in self._reused.items() if new >= since)
        tally = TaskTally(is_damaged=self._is_damaged)
        for task_id, outcome in self._outcomes.items():
            if task_id & CHILD:
                continue  # Its parent decides what its failure means.
            if (task_id >= since or task_id in reused) and self._latest_of(task_id) == task_id:
                ending = _ENDINGS.get(outcome, "failed")
                tally.counts[ending] = tally.counts.get(ending, 0) + 1
                if ending == "failed" and len(tally.failed) < _EXAMPLES:
                    tally.failed.append(task_id)
        return tally

    def find(self, key: str) -> KeyedTask:
        """The latest that was given this key, by a program rather than by a task if any was."""
        if found := self._keys.get(key):
            return found
        close = difflib.get_close_matches(key, list(self._keys)[:_KEYS_SUGGESTED_FROM], 1)
        raise BadInput(
            f"{self._name} has no task with the key {key!r}",
            hint=f"did you mean {close[0]!r}?" if close else "a task gets its key from options(key=...)",
        )

    def result(self, task_id: int) -> Result | None:
        """Of a task that `find` gave. None while it is unfinished."""
        return self._results.get(task_id)

    def _latest_of(self, task_id: int) -> int:
        return self._latest.get(self._first.get(task_id, task_id), task_id)

    def _ending(self, task_id: int) -> Ending:
        return _ENDINGS.get(self._outcomes.get(task_id, _UNFINISHED), "failed")

    def _submitted(self, record: Submitted) -> None:
        self._kinds.update((spec.id, _Kind(spec.category, bool(spec.function))) for spec in record.specs)
        self._outcomes.update((task.id, _UNFINISHED) for task in record.tasks)
        for new, first in record.replaces.items():
            self._first[new], self._latest[first] = first, new
        for task in record.tasks:
            if task.extra and task.extra.key is not None and (kind := self._kinds.get(task.spec)):
                known = self._keys.get(task.extra.key)
                if known and task.id & CHILD and not known.id & CHILD:
                    continue
                self._keys[task.extra.key] = KeyedTask(task.id, kind.category, kind.is_function)
                self._results[task.id] = None
