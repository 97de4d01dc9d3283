"""The methods of a WorkQueue that apply a function over sequences, and block until they are done."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from workyard.model.errors import BadInput, WorkyardError
from workyard.workqueue.api import constants as wq
from workyard.workqueue.api.core import QueueCore
from workyard.workqueue.api.function_tasks import PythonTask, RemoteTask
from workyard.workqueue.api.task import Task

Apply = Callable[[list[list[Any]]], list[Any]]
"""Runs one task for each chunk, and gives their values in order."""


def _chunks(items: Iterable[Any], size: int, least: int = 1) -> list[list[Any]]:
    if not isinstance(size, int) or size < least:
        raise BadInput(f"chunksize must be {least} or more, not {size!r}")
    rest = iter(items)
    return list(iter(lambda: list(itertools.islice(rest, size)), []))


def _over_chunk(function: Callable[[Any], Any]) -> Callable[[list[Any]], list[Any]]:
    """A closure, since a packed environment could not import a function of this module."""
    return lambda chunk: [function(item) for item in chunk]


def _run(engine: QueueCore, tasks: Iterable[Task], value_of: Callable[[Any], Any]) -> list[Any]:
    """The first error is raised, and cancels the rest. The program's other tasks stay in the queue."""
    values: dict[int, Any] = {}
    left: set[int] = set()
    try:
        for task in tasks:
            left.add(task_id := engine.submit(task))
            values[task_id] = None
        while left:
            if (ended := engine.wait(None, None, left)) is not None:
                left.remove(ended.id)
                values[ended.id] = value_of(ended)
    finally:
        engine.cancel(left)
    return list(values.values())


def _returned(task: PythonTask) -> Any:
    if task._task.report.outcome:
        raise task.output
    return task.output


def _replied(task: RemoteTask) -> Any:
    reply = json.loads(task.output) if task.result == wq.WORK_QUEUE_RESULT_SUCCESS else {}
    if reply.get("StatusCode") != 200:
        raise WorkyardError(f"{task.command} failed in its coprocess: {reply.get('Result', task.result_str)}")
    return reply["Result"]


def _in_python(engine: QueueCore, function: Callable[..., Any], env: str | None = None) -> Apply:
    def tasks(chunks: list[list[Any]]) -> Iterator[Task]:
        for chunk in chunks:
            task = PythonTask(function, chunk)
            task.specify_environment(env)
            yield task

    return lambda chunks: _run(engine, tasks(chunks), _returned)


def _in_coprocess(engine: QueueCore, fn: str, coprocess: str, name: str) -> Apply:
    return lambda chunks: _run(
        engine, (RemoteTask(fn, coprocess, **{name: each}) for each in chunks), _replied
    )


def _mapped(apply: Apply, items: Iterable[Any], size: int) -> list[Any]:
    return list(itertools.chain.from_iterable(apply(_chunks(items, size))))


def _reduced(apply: Apply, items: Iterable[Any], size: int) -> Any:
    values = list(items)
    if not values:
        raise BadInput("there is nothing to reduce")
    while len(values) > 1:
        values = apply(_chunks(values, size, least=2))
    return values[0]


class QueueMaps:
    _work_queue: QueueCore

    def map(self, fn: Callable[[Any], Any], seq: Iterable[Any], chunksize: int = 1) -> list[Any]:
        return _mapped(_in_python(self._work_queue, _over_chunk(fn)), seq, chunksize)

    def pair(
        self,
        fn: Callable[[Any], Any],
        seq1: Iterable[Any],
        seq2: Iterable[Any],
        chunksize: int = 1,
        env: str | None = None,
    ) -> list[Any]:
        apply = _in_python(self._work_queue, _over_chunk(fn), env)
        return _mapped(apply, itertools.product(seq1, seq2), chunksize)

    def tree_reduce(self, fn: Callable[[list[Any]], Any], seq: Iterable[Any], chunksize: int = 2) -> Any:
        return _reduced(_in_python(self._work_queue, fn), seq, chunksize)

    def remote_map(
        self, fn: str, seq: Iterable[Any], coprocess: str, name: str, chunksize: int = 1
    ) -> list[Any]:
        """The coprocess's `fn` takes a list as its argument `name`, and returns a list."""
        return _mapped(_in_coprocess(self._work_queue, fn, coprocess, name), seq, chunksize)

    def remote_pair(
        self, fn: str, seq1: Iterable[Any], seq2: Iterable[Any], coprocess: str, name: str, chunksize: int = 1
    ) -> list[Any]:
        apply = _in_coprocess(self._work_queue, fn, coprocess, name)
        return _mapped(apply, itertools.product(seq1, seq2), chunksize)

    def remote_tree_reduce(
        self, fn: str, seq: Iterable[Any], coprocess: str, name: str, chunksize: int = 2
    ) -> Any:
        return _reduced(_in_coprocess(self._work_queue, fn, coprocess, name), seq, chunksize)
