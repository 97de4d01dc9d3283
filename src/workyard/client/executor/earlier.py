"""What earlier runs finished, for a program that chooses its tasks from their results."""

import functools
import os
from collections.abc import Iterator
from typing import Any

from workyard.blobs.store import BlobStore
from workyard.client.failures import MAP_FROM_BYTES
from workyard.client.session.session import Session
from workyard.journal.checksums import check
from workyard.model.errors import WorkyardError
from workyard.model.result import Result, blobs_of
from workyard.model.task import Extra, Spec, Task, show_id
from workyard.pickling import loading
from workyard.wire.requests import EarlierResults


class EarlierResult:
    """One success. `command` is None for a function, and `args` and `kwargs` are empty for a command."""

    def __init__(self, spec: Spec, task: Task, result: Result, store: BlobStore) -> None:
        self._store = store
        self._task, self._extra, self._result = task, task.extra or Extra(), result
        self.task = show_id(task.id)
        self.category = spec.category
        self.key = self._extra.key
        self.command = None if spec.python else os.fsdecode(task.body)
        self.run_s = result.run_s

    @functools.cached_property
    def value(self) -> Any:
        check(self._store, blobs_of(self._result))
        return loading.load_result(self._result, self._store.path, map_from=MAP_FROM_BYTES)

    @property
    def args(self) -> tuple[Any, ...]:
        return self._call[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._call[1]

    @functools.cached_property
    def _call(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.command is not None:
            return (), {}
        try:
            check(self._store, self._extra.parts)
            return loading.load_arguments(self._task, self._store.path)
        except Exception as error:
            raise WorkyardError(
                f"the arguments of task {self.task} cannot be read back: {error}",
                hint="large arguments and futures are not kept; tell such tasks apart by `key`",
            ) from error

    def __repr__(self) -> str:
        return f"<EarlierResult of task {self.task} ({self.category})>"


def earlier_results(session: Session) -> Iterator[EarlierResult]:
    offset = 0
    while page := session.ask(EarlierResults(offset), list[tuple[Spec, Task, Result]]):
        offset += len(page)
        yield from (EarlierResult(spec, task, it, session.store) for spec, task, it in page if not it.outcome)
